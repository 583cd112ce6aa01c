-- One row per comparison and case that has probes in the baseline (see raw/firmness.sql).
-- Hold-out cases are left out. `probes` and `probe_rate` are the run's, where the gate drew some.
create or replace view firmness as
select * exclude (holdout) from raw.firmness where not holdout;
