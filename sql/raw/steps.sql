-- One row per step of a sample, hold-out cases included. Steps and turns count from 0.
-- A stored step may point to the message or the reply that has its text.
create or replace view raw.steps as
with stored as (
    select
        run_id, case_id, category, holdout, sample, phase,
        generate_subscripts(steps, 1) - 1 as step,
        unnest(steps, max_depth := 2),
        texts,
        [made.reply for made in calls] as replies
    from raw.results
),
worded as (
    select
        run_id, case_id, category, holdout, sample, phase, step, turn, kind, name, arguments, is_error,
        coalesce(text, texts[in_message] ->> 'content', replies[in_reply]) as words
    from stored
)
select
    run_id, case_id, category, holdout, sample, phase, step, turn, kind,
    case when kind <> 'tool' then words end as text,
    name,
    arguments,
    case when kind = 'tool' then words end as result,
    coalesce(is_error, false) as is_error
from worded;
