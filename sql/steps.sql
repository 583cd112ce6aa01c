-- One row per step of a sample: what the user said, a reply, or a tool call with its result.
-- Hold-out cases are left out.
create or replace view steps as
select * exclude (holdout) from raw.steps where not holdout;
