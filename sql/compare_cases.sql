-- One row per case that any two runs share by id and content. Hold-out cases are left out.
create or replace macro compare_cases(baseline_run, new_run) as table
select case_id, category, baseline_rate, pass_rate
from raw.case_changes(baseline_run, new_run)
where not holdout;
