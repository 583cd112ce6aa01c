-- The start of a text, with a note of how much is left out.
create or replace macro shortened(content, most) as
case
    when length(content) > most
        then left(content, most) || format(' [… shortened by {:,} characters]', length(content) - most)
    else content
end;
