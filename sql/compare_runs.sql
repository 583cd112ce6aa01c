-- One row per category, for any two runs, compared before or not. The exact test needs `backslide compare`.
create or replace macro compare_runs(baseline_run, new_run) as table
select
    category,
    count(*) as paired_cases,
    avg(baseline_rate) as baseline_rate,
    avg(pass_rate) as pass_rate,
    avg(pass_rate - baseline_rate) as change,
    stddev_samp(pass_rate - baseline_rate) / sqrt(count(*)) as standard_error,
    count(*) filter (pass_rate < baseline_rate) as worse,
    count(*) filter (pass_rate > baseline_rate) as better
from raw.case_changes(baseline_run, new_run)
group by category;
