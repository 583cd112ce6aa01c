-- One row per run and sampled case, hold-out cases included. Second-look samples are left out.
create or replace view raw.case_metrics as
select
    run_id, case_id, category, holdout,
    count(*) as sample_count,
    count(sample_passed(outcome)) as scored,
    count(*) filter (outcome = 'pass') as passes,
    passes / nullif(scored, 0) as pass_rate
from raw.results
where phase = 'first'
group by run_id, case_id, category, holdout;
