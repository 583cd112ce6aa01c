-- One row per complete run and case, with the commit that it ran on. Hold-out cases are left out.
-- A case whose hash differs between two runs was edited between them.
create or replace view case_history as
select suite, git_commit, started_at, run_id, case_id, case_metrics.category, case_hash, scored, passes, pass_rate
from case_metrics
join cases using (run_id, case_id)
join runs using (run_id)
where status = 'complete';
