-- One row per run and category.
create or replace view category_metrics as
select * rename (slice as category) from metrics_by('category');
