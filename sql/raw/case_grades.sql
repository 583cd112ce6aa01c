-- One row per run, case and check, hold-out cases included. Second-look samples are left out.
create or replace view raw.case_grades as
select
    run_id, case_id, category, grader, source,
    count(passed) as scored,
    count(error) as errors,
    avg(passed::int) as pass_rate,
    avg(score) as score
from raw.grades
where phase = 'first'
group by run_id, case_id, category, grader, source;
