-- What a sample adds to a pass rate: 1, 0, or null if it is not scored.
create or replace macro sample_passed(outcome) as
case when outcome = 'pass' then 1 when outcome in ('fail', 'task_error') then 0 end;
