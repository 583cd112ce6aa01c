-- One row per run and case whose samples disagree.
create or replace view flaky_cases as
select run_id, case_id, category, scored, passes, pass_rate
from case_metrics
where passes > 0 and passes < scored;
