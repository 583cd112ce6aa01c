-- One row per run, less the internal ones (see raw/runs.sql).
create or replace view runs as
select * exclude (internal) from raw.runs where not internal;
