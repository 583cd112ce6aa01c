-- One row per run and difficulty.
create or replace view difficulty_metrics as
select * rename (slice as difficulty) from metrics_by('difficulty');
