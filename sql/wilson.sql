-- One bound of the 95% Wilson (1927) interval of a rate: side is -1 for the lower, 1 for the upper.
create or replace macro wilson(rate, n, side) as
case when rate is not null then least(1, greatest(0,
    (rate + 3.841458820694124 / (2 * n)
        + side * 1.959963984540054 * sqrt(rate * (1 - rate) / n + 3.841458820694124 / (4 * n * n)))
    / (1 + 3.841458820694124 / n)
)) end;
