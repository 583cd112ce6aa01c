-- One row per comparison and case that has probes in the baseline, hold-out cases included.
-- A firm case passed at least 9 in 10 of them, a failing one at most 1 in 10, and the others are fragile.
create or replace view raw.firmness as
select
    run_id, baseline_run_id, case_id, category, holdout,
    baseline_probes,
    baseline_probe_passes / baseline_probes as baseline_probe_rate,
    case
        when 10 * baseline_probe_passes >= 9 * baseline_probes then 'firm'
        when 10 * baseline_probe_passes <= baseline_probes and baseline_rate = 0 then 'failing'
        else 'fragile'
    end as firmness,
    baseline_rate, pass_rate, probes,
    probe_passes / nullif(probes, 0) as probe_rate
from raw.pairs
where baseline_probes > 0;
