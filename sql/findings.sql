-- One row per comparison and question that the gate asked. The id of a hold-out case is hidden.
create or replace view findings as
select run_id, baseline_run_id, unnest(answers, max_depth := 2)
from raw.comparisons
where comparison_id in (select comparison_id from comparisons);
