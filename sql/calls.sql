-- One row per model call. Hold-out cases are left out.
create or replace view calls as
select * exclude (holdout) from raw.calls where not holdout;
