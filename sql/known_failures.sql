-- One row per comparison and open bug: a case from a bug that the baseline does not pass.
create or replace view known_failures as
select run_id, baseline_run_id, case_id, category, pass_rate
from raw.pairs
where bug and not holdout and pairing <> 'removed' and not coalesce(pairing = 'paired' and baseline_rate > 0.5, false);
