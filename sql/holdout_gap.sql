-- One row per comparison with hold-out cases: how much the visible and the hidden cases gained.
-- Tuning shows as a visible gain that is larger than the hidden one by more than noise (Welch, one-sided 5%).
create or replace view holdout_gap as
with gains as (
    select run_id, baseline_run_id, holdout, pass_rate - baseline_rate as gain from raw.pairs where compared
),
sides as (
    select
        run_id, baseline_run_id,
        count(*) filter (holdout) as holdout_cases,
        avg(gain) filter (not holdout) as visible_gain,
        avg(gain) filter (holdout) as holdout_gain,
        sqrt(
            var_samp(gain) filter (not holdout) / count(*) filter (not holdout)
            + var_samp(gain) filter (holdout) / count(*) filter (holdout)
        ) as standard_error
    from gains
    group by run_id, baseline_run_id
)
select
    run_id, baseline_run_id, holdout_cases, visible_gain, holdout_gain,
    coalesce(visible_gain > 0 and visible_gain - holdout_gain > 1.645 * standard_error, false) as overfit
from sides
where holdout_cases > 0;
