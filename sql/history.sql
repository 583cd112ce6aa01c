-- One row per complete run and category, with the commit that it ran on.
create or replace view history as
select
    suite, git_commit, git_dirty, started_at, run_id, trigger, verdict, variant, is_full, category,
    "cases", pass_rate, pass_low, pass_high, cost_mean_usd, latency_p50_ms, latency_p95_ms
from runs
join category_metrics using (run_id)
where status = 'complete';
