-- One row per run, pairwise judge (`source`) and category, and one with a null category for the whole suite.
-- A case counts once, by its samples' mean margin: from -1, a loss in both orders, to 1.
create or replace view pairwise_wins as
with case_margins as (
    select
        run_id, source, category,
        2 * avg(preference) - 1 as case_margin,
        count(order_bias) as pairs,
        count(*) filter (order_bias = 'first') as first_twice,
        count(*) filter (order_bias = 'second') as second_twice
    from raw.grades
    where phase = 'first' and preference is not null
    group by run_id, source, category, case_id
)
select
    run_id, source, category,
    count(*) filter (case_margin > 0) as won,
    count(*) filter (case_margin < 0) as lost,
    count(*) filter (case_margin = 0) as tied,
    favg(case_margin) as margin,
    sum(pairs)::bigint as pairs,
    sum(first_twice)::bigint as first_twice,
    sum(second_twice)::bigint as second_twice
from case_margins
group by run_id, source, rollup (category);
