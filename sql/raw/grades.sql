-- One row per sample and check, hold-out cases included.
create or replace view raw.grades as
with listed as (
    select run_id, case_id, category, holdout, sample, phase, unnest(grades) as grade
    from raw.results
)
select
    run_id, case_id, category, holdout, sample, phase,
    grade.grader, grade.source, grade.passed, grade.score, grade.reason, grade.error,
    grade.error_kind, grade.preference, grade.order_bias
from listed;
