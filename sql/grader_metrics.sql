-- One row per run and check. A mean score has its bootstrap interval once the run is complete.
create or replace view grader_metrics as
with intervals as (
    select run_id, unnest(score_intervals, max_depth := 2) from raw.ends where status = 'complete'
    qualify ended_at = max(ended_at) over (partition by run_id)
)
select * exclude (slice)
from grader_metrics_by('all')
left join intervals using (run_id, grader);
