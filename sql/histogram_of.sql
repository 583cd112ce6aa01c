-- One row per run and bin of 'latency_ms' or 'cost_usd', over the first samples outside the hold-out.
-- Bin n starts at 10^(n / per_decade). Zeros have the null bin, and unknown amounts none.
create or replace macro histogram_of(measure, per_decade) as table
with amounts as (
    select run_id, case measure when 'latency_ms' then latency_ms when 'cost_usd' then cost_usd end as amount
    from samples
    where phase = 'first' and outcome <> 'provider_error'
)
select
    run_id,
    floor(log10(case when amount > 0 then amount end) * per_decade)::int as bin,
    count(*) as "samples"
from amounts
where amount is not null
group by run_id, bin;
