-- One row per comparison and case that is new, edited or removed. Hold-out cases are left out.
create or replace view unpaired_cases as
select run_id, baseline_run_id, case_id, category, pairing
from raw.pairs
where pairing <> 'paired' and baseline_run_id is not null and not holdout;
