-- One row per run and grader (`source`). A sample passes when all of that grader's checks pass.
-- This is the rate that a judge's calibration corrects. Each case weighs the same.
create or replace view judge_metrics as
with sample_verdicts as (
    select run_id, source, case_id, bool_and(passed) as passed
    from raw.grades
    where phase = 'first' and passed is not null
    group by run_id, source, case_id, sample
),
case_rates as (
    select run_id, source, avg(passed::int) as pass_rate
    from sample_verdicts
    group by run_id, source, case_id
)
select run_id, source, count(*) as "cases", avg(pass_rate) as pass_rate
from case_rates
group by run_id, source;
