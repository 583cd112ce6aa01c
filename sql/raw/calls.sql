-- One row per model call, hold-out cases included.
-- Calls of samples that were cut off and later redone were paid for too: their phase is 'abandoned'.
-- A sample stores each message and tool schema once, in texts. Older rows have them in each call.
create or replace view raw.calls as
with attempts as (
    select run_id, case_id, category, holdout, sample, phase, calls, texts, requests from raw.results
    union all
    select run_id, case_id, category, holdout, sample, 'abandoned', calls, texts, requests from raw.abandoned
),
made as (
    select
        run_id, case_id, category, holdout, sample, phase,
        generate_subscripts(calls, 1) as position,
        unnest(calls, max_depth := 2),
        unnest(requests) as request,
        texts
    from attempts
),
placed as (
    select *, flatten([generate_series(span[1], span[2]) for span in request.prompt]) as places from made
)
select * exclude (request, texts, places) replace (
    coalesce(prompt, '[' || array_to_string(list_select(texts, places), ',') || ']') as prompt,
    coalesce(tools, texts[request.tools]) as tools
)
from placed;
