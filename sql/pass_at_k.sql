-- One row per run and k.
create or replace view pass_at_k as
select * exclude (slice) from pass_at_k_by('all');
