-- One row per comparison and open bug: a case from a bug that the baseline does not pass.
create or replace view known_failures as
select run_id, baseline_run_id, case_id, category, pass_rate
from raw.pairs
where open_bug and not holdout and pairing <> 'removed';
