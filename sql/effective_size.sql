-- How many independent samples a rate is worth (Kish 1965), given the variance among the cases' own rates.
-- It is the number of cases when repeats agree, and never more than the number of samples.
-- The variance among few cases is noisy, so two imagined cases whose repeats agree are added to it.
create or replace macro effective_size(rate, variance, case_count, sample_count) as
case
    when rate <= 0 or rate >= 1 then case_count
    else least(sample_count, rate * (1 - rate) * (case_count + 2) / (variance + 2 * rate * (1 - rate) / case_count))
end;
