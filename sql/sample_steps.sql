-- One row per sample that has steps: how long its task took to do. Hold-out cases are left out.
create or replace view sample_steps as
select
    run_id, case_id, category, sample, phase,
    count(*) as "steps",
    max(turn) + 1 as turns,
    count(*) filter (kind = 'tool') as tool_calls,
    count(*) filter (is_error) as tool_errors
from steps
group by run_id, case_id, category, sample, phase;
