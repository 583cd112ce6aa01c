-- One row per run, category and check.
create or replace view category_grader_metrics as
select * rename (slice as category) from grader_metrics_by('category');
