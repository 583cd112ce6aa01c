-- One row per run, role, grader, model and the version that was served.
create or replace view models as
select run_id, role, grader, model, served_model, count(*) as "calls"
from raw.calls
where role <> 'version_check' and error is null and phase <> 'abandoned'
group by run_id, role, grader, model, served_model;
