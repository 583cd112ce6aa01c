-- One row per run and category: the steps, turns and tool calls of a task, over first samples.
-- Samples are averaged within a case first, so each case weighs the same. Hold-out cases are left out.
create or replace view step_metrics as
with by_case as (
    select
        run_id, category, case_id,
        count(*) as "samples",
        avg("steps") as mean_steps,
        max("steps") as most_steps,
        avg(turns) as mean_turns,
        avg(tool_calls) as mean_tool_calls
    from sample_steps
    where phase = 'first'
    group by run_id, category, case_id
)
select
    run_id, category,
    count(*) as "cases",
    sum("samples")::bigint as "samples",
    avg(mean_steps) as mean_steps,
    max(most_steps) as most_steps,
    avg(mean_turns) as mean_turns,
    avg(mean_tool_calls) as mean_tool_calls
from by_case
group by run_id, category;
