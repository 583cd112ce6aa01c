-- One row per sample and check. Hold-out cases are left out.
-- `grader` names the check, and `source` the grader that made it.
create or replace view grades as
select
    run_id, case_id, category, sample, phase, grader, source, passed, score, reason, error,
    error_kind, preference, order_bias
from raw.grades
where not holdout;
