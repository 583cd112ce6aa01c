-- One row per run and role (task, judge, version_check), second look included.
-- A total is null if any call's price is unknown; known_billed_usd is then the part that is known.
create or replace view spend as
select
    run_id, role,
    count(*) as "calls",
    count(*) filter (replayed) as replayed_calls,
    count(*) filter (cost_usd is null) as unpriced_calls,
    count(error) as failed_calls,
    sum(retries)::bigint as retries,
    sum(input_tokens)::bigint as input_tokens,
    sum(cached_tokens)::bigint as cached_tokens,
    sum(output_tokens)::bigint as output_tokens,
    sum(reasoning_tokens)::bigint as reasoning_tokens,
    case when unpriced_calls = 0 then sum(cost_usd) end as cost_usd,
    case when count(*) filter (billed_usd is null) = 0 then sum(billed_usd) end as billed_usd,
    sum(billed_usd) as known_billed_usd
from raw.calls
group by run_id, role;
