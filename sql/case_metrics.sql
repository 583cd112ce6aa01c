-- One row per run and sampled case. Hold-out cases and second-look samples are left out.
create or replace view case_metrics as
select run_id, case_id, category, sample_count as "samples", scored, passes, pass_rate
from raw.case_metrics
where not holdout;
