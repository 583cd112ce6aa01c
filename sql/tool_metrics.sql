-- One row per run and tool, over first samples. Hold-out cases are left out.
-- The error rate is among the calls whose outcome is known: a result that no model was sent may not be.
create or replace view tool_metrics as
select
    run_id, name,
    count(*) as "calls",
    count(distinct case_id) as "cases",
    count(*) filter (result is not null or is_error) as "results",
    count(*) filter (is_error) as errors,
    errors / nullif("results", 0) as error_rate
from steps
where kind = 'tool' and phase = 'first'
group by run_id, name;
