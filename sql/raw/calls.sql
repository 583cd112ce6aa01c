-- One row per model call, hold-out cases included.
-- Calls of samples that were cut off and later redone were paid for too: their phase is 'abandoned'.
create or replace view raw.calls as
with attempts as (
    select run_id, case_id, category, holdout, sample, phase, calls from raw.results
    union all
    select run_id, case_id, category, holdout, sample, 'abandoned', calls from raw.abandoned
)
select
    run_id, case_id, category, holdout, sample, phase,
    generate_subscripts(calls, 1) as position,
    unnest(calls, max_depth := 2)
from attempts;
