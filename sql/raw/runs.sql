-- One row per run. A run that is still going, or was killed, is 'unfinished'. Times are UTC.
-- An internal run is a baseline's outputs, graded again by a changed judge, or the probes that `accept` drew.
create or replace view raw.runs as
with endings as (
    select run_id, max(ended_at) as ended_at, arg_max(status, ended_at) as status,
        arg_max_null(message, ended_at) as message
    from raw.ends
    group by run_id
),
verdicts as (
    select run_id, arg_max(verdict, compared_at) as verdict,
        arg_max_null(baseline_run_id, compared_at) as baseline_run_id
    from raw.comparisons
    where own
    group by run_id
)
select
    run_id, suite,
    coalesce(status, 'unfinished') as status,
    trigger, git_commit, git_dirty,
    coalesce(verdict, 'inconclusive') as verdict,
    baseline_run_id, started_at, ended_at, message, variant, parent_run_id,
    samples_per_case, is_full, with_holdout, cases_hash, graders_hash, backslide_version,
    (options::json ->> 'regrade') is not null and not (options::json ->> 'compare')::boolean
        or trigger = 'probes' as internal
from raw.starts
left join endings using (run_id)
left join verdicts using (run_id);
