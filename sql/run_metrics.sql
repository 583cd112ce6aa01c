-- One row per run.
create or replace view run_metrics as
select * exclude (slice) from metrics_by('all');
