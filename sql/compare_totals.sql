-- One row, for any two runs: the paired change in pass rate, with its 95% margin, and in cost and latency.
-- Cost is the ratio of the totals, and unknown if any price is. Latency is the median of the cases' ratios.
create or replace macro compare_totals(baseline_run, new_run) as table
with amounts as (
    select
        run_id, case_id,
        case when count(cost_usd) = count(*) then avg(cost_usd) end as cost,
        avg(latency_ms) as latency
    from raw.results
    where run_id in (baseline_run, new_run) and phase = 'first' and outcome <> 'provider_error'
    group by run_id, case_id
)
select
    avg(pass_rate - baseline_rate) as change,
    1.96 * stddev_samp(pass_rate - baseline_rate) / sqrt(count(*)) as change_margin,
    count(*) filter (pass_rate < baseline_rate) as worse,
    count(*) filter (pass_rate > baseline_rate) as better,
    case when count(later.cost + earlier.cost) = count(*) then sum(later.cost) / nullif(sum(earlier.cost), 0) end
        as cost_ratio,
    median(later.latency / nullif(earlier.latency, 0)) as latency_ratio
from raw.case_changes(baseline_run, new_run)
join (from amounts where run_id = baseline_run) as earlier using (case_id)
join (from amounts where run_id = new_run) as later using (case_id);
