-- One row per run and file of the application that it used, with the hash that the file had when first read.
-- Files that the run wrote to are its output, and are left out.
create or replace view raw.files as
with seen as (
    select run_id, 0 as stage, unnest(files, max_depth := 2) from raw.starts
    union all
    select run_id, 1 as stage, unnest(files, max_depth := 2) from raw.results
)
select run_id, path, arg_min(hash, stage) as hash
from seen
group by run_id, path
having count(hash) = count(*);
