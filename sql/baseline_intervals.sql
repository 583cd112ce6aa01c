-- One row per comparison and category: the 95% interval of the baseline's rate over the paired cases.
-- The row with a null category is the total.
create or replace view baseline_intervals as
with rates as (
    select run_id, baseline_run_id, category, baseline_scored, baseline_passes / baseline_scored as rate
    from raw.tallies
    where comparison_id in (select comparison_id from comparisons)
        and pairing = 'paired' and baseline_scored > 0 and scored > 0
),
sized as (
    select
        run_id, baseline_run_id, category,
        avg(rate) as baseline_rate,
        effective_size(avg(rate), var_pop(rate), count(*), sum(baseline_scored)) as size
    from rates
    group by grouping sets ((run_id, baseline_run_id, category), (run_id, baseline_run_id))
)
select
    run_id, baseline_run_id, category, baseline_rate,
    wilson(baseline_rate, size, -1) as baseline_low,
    wilson(baseline_rate, size, 1) as baseline_high
from sized;
