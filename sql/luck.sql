-- One row per comparison whose baseline has probes, over the cases that have them.
-- `luck` is the part of the run's pass rate that comes from fragile cases, which a harmless edit could flip.
create or replace view luck as
select
    run_id, baseline_run_id,
    count(*) as probed_cases,
    count(*) filter (firmness = 'firm') as firm_cases,
    count(*) filter (firmness = 'fragile') as fragile_cases,
    favg(pass_rate) as pass_rate,
    favg(pass_rate * (firmness = 'fragile')::int) as luck
from raw.firmness
group by run_id, baseline_run_id;
