-- One row per comparison and paired case whose pass rate changed, either way. Hold-out cases are left out.
create or replace view flips as
select run_id, baseline_run_id, case_id, category, baseline_rate, pass_rate, pass_rate - baseline_rate as change
from raw.pairs
where compared and pass_rate <> baseline_rate and not holdout;
