"""The cases of the HTML report, packed so that a large run still opens at once.

The cases that matter most come first and get the most room. Equal texts are stored once.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from backslide.gate.decision import FindingStatus
from backslide.reports.baseline_text import BaselineText, case_fields, flip_examples
from backslide.reports.reader import RunReader
from backslide.reports.transcripts import HAS_TRANSCRIPT, Divergence, has_transcripts
from backslide.states import Phase
from backslide.text.diff import first_difference

MOST_CASES, MOST_SAMPLES = 20_000, 80_000
DETAILED_CASES = 300
_CHARACTERS = 6_000_000  # for the outputs of the detailed cases, and as many again for the others'
_ALL_CHARACTERS = 20_000_000
_SHORTEST = 120
_STEP_CHARACTERS = 2000

_CASES = """
    select
        case_id, cases.category, difficulty, case_hash, must_pass, inputs, expect, metadata, pairing, firmness,
        coalesce(case when compared then pairs.pass_rate end, measured.pass_rate) as pass_rate,
        case when compared then baseline_rate end as baseline_rate
    from cases
    left join case_metrics as measured using (case_id)
    left join (from raw.pairs where baseline_run_id is not null) as pairs using (case_id)
    left join (select case_id, firmness from firmness) using (case_id)
"""
# Parameters: the cases, the run, the longest text, whether to give prompts, the most calls a sample, the run
# of each case's baseline, and how many characters to skip at the start of each case's long outputs.
# The system prompt and the latest turns say most of a long conversation.
_SAMPLES = """
    with chosen as (
        select unnest($1::varchar[]) as case_id, unnest($6::varchar[]) as source, unnest($7::bigint[]) as skipped
    )
    select
        run_id, case_id, case_hash, sample, phase, outcome, latency_ms, cost_usd,
        case when skipped > 0 and length(output) > greatest($3, skipped)
            then format('[{:,} characters left out …] ', skipped) || shortened(output[skipped + 1:], $3)
            else shortened(output, $3)
        end as output,
        shortened(error, $3) as error,
        [(grade.grader, grade.passed, grade.score, shortened(coalesce(grade.error, grade.reason), $3))
            for grade in grades] as grades,
        len(results.calls) as call_count, ended, coalesce(len(steps), 0) as step_count,
        [{
            'role': made.role, 'grader': made.grader, 'model': coalesce(made.served_model, made.model),
            'tokens': made.input_tokens + made.output_tokens, 'replayed': made.replayed,
            'error': shortened(made.error, $3), 'tools': shortened(nullif(made.tool_calls, '[]'), $3),
            'tool_names': array_to_string(made.tool_calls::json ->> '$[*].name', ', '),
            'reply': case when $4 then shortened(made.reply, $3) end,
            'turns': len(made.messages),
            'prompt': case when $4 then [
                (turn ->> 'role', shortened(coalesce(turn ->> 'content', turn), $3))
                for turn, place in made.messages
                if place = 1 or place > len(made.messages) - 4
            ] end
        } for made in [
            struct_insert(one, messages := case when $4 then coalesce(
                one.prompt::json::json[]::varchar[],
                list_select(texts, flatten([generate_series(span[1], span[2]) for span in requests[n].prompt]))
            ) end)
            for one, n in results.calls[:$5]
        ]] as calls
    from raw.results as results
    join chosen using (case_id)
    join cases using (run_id, case_id)
    where (run_id = $2 and phase <> 'probe') or (run_id = source and phase = 'first')
    order by sample
"""
# The steps of cases in which some sample has a transcript. Parameters as above, with the most steps a sample last.
_STEPS = f"""
    with chosen as (
        select unnest($1::varchar[]) as case_id, unnest($4::varchar[]) as source
    )
    select run_id, case_id, phase, sample, kind, name, is_error,
        shortened(arguments, $3) as arguments, shortened(coalesce(text, result), $3) as text
    from steps join chosen using (case_id)
    where ((run_id = $2 and phase <> 'probe') or (run_id = source and phase = 'first')) and step < $5
        and case_id in (select case_id from raw.results where {HAS_TRANSCRIPT})
    order by step
"""


class _Texts:
    """Gives each text a number. Once the page is full, new texts are cut to their start."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.room = _ALL_CHARACTERS

    def __call__(self, text: str | None, most: int | None = None) -> int | None:
        if text is None:
            return None
        if text not in self.numbers:
            most = _SHORTEST if self.room < 0 else most
            if most and len(text) > most + 40:
                text = f"{text[:most]} [… shortened]"
            self.room -= len(text) * (text not in self.numbers)
        return self.numbers.setdefault(text, len(self.numbers))


def pack(
    report: RunReader,
    baseline: BaselineText,
    diverged: dict[str, dict[int, Divergence]],
    only: Collection[str] | None = None,
) -> dict[str, Any]:
    """The data for cases.js: a list of `texts`, and `cases` that refer to them by position."""
    cases = [case for case in _ranked(report) if only is None or case["case_id"] in only]
    counts = {
        row["case_id"]: row["drawn"]
        for row in baseline.views.rows(
            "select case_id, count(*) as drawn from samples where phase <> 'probe' group by case_id"
        )
    }
    listed, room = [], MOST_SAMPLES
    for case in cases[:MOST_CASES]:
        if (room := room - counts.get(case["case_id"], 0)) < 0:
            break
        listed.append(case)
    text = _Texts()
    packed, limits = [], []
    for part, detailed in ((listed[:DETAILED_CASES], True), (listed[DETAILED_CASES:], False)):
        ids = [case["case_id"] for case in part]
        drawn = sum(counts.get(case_id, 0) for case_id in ids)
        most = min(10_000, max(_SHORTEST, _CHARACTERS // max(1, drawn) // 10 * 10))
        limits.append(most)
        samples = defaultdict(list)
        starts = _differences(report, baseline, ids, most)
        sources, skipped = [baseline.sources.get(name) for name in ids], [starts.get(name, 0) for name in ids]
        parameters = ids, report.run_id, most, detailed, 20 if detailed else 3, sources, skipped
        for sample in baseline.views.rows(_SAMPLES, *parameters) if ids else ():
            samples[sample["run_id"], sample["case_id"], sample["case_hash"]].append(sample)
        steps = defaultdict(list)
        wanted = ids, report.run_id, min(most, _STEP_CHARACTERS), sources, 500 if detailed else 30
        for step in baseline.views.rows(_STEPS, *wanted) if ids and has_transcripts(baseline.views) else ():
            steps[_key(step)].append(
                (
                    step["kind"],
                    text(step["text"]),
                    text(step["name"]),
                    text(step["arguments"]),
                    int(step["is_error"]),
                )
            )
        for case in part:
            now, before = (
                [
                    _sample(sample, steps[_key(sample)], text)
                    for sample in samples[run_id, case["case_id"], case["case_hash"]]
                ]
                for run_id in (report.run_id, baseline.sources.get(case["case_id"]))
            )
            packed.append(_case(case, text, most) | {"now": now, "before": before})
            if case["case_id"] in diverged:
                packed[-1]["diverged"] = {str(n): one for n, one in diverged[case["case_id"]].items()}
    return {
        "texts": list(text.numbers),
        "cases": packed,
        "unlisted": len(cases) - len(listed),
        "most": limits,
    }


def _differences(report: RunReader, baseline: BaselineText, ids: list[str], most: int) -> dict[str, int]:
    """Where to start the outputs of flipped cases whose two sides are the same for most of `most` characters."""
    wanted, starts = set(ids), {}
    flips = [
        flip for flip in report.summary.flips if flip.case_id in wanted and flip.case_id in baseline.sources
    ]
    for example in flip_examples(report, baseline, flips):
        before, now = example.before or "", example.now or ""
        if before != now and max(len(before), len(now)) > most:
            shared = first_difference(before, now)
            starts[example.case_id] = shared - most // 4 if shared > most // 2 else 0
    return starts


def _ranked(report: RunReader) -> list[dict[str, Any]]:
    summary = report.summary
    blocked = set(summary.blocked_categories)
    named = {finding.case_id for finding in summary.findings_with(FindingStatus.REGRESSED)}

    def rank(case: dict[str, Any]) -> tuple[Any, ...]:
        rate = case["pass_rate"] or 0
        change = 0 if case["baseline_rate"] is None else rate - case["baseline_rate"]
        group = 0 if change < 0 or case["case_id"] in named else 1 if change else 2
        blocks = case["case_id"] in named or (change < 0 and case["category"] in blocked)
        return (
            group,
            not blocks,
            case["firmness"] == "fragile",
            -abs(change),
            rate,
            case["category"],
            case["case_id"],
        )

    return sorted(report.views.rows(_CASES), key=rank)


def _case(case: dict[str, Any], text: _Texts, most: int) -> dict[str, Any]:
    labels = [
        case["difficulty"],
        case["must_pass"] and "must pass",
        case["pairing"] != "paired" and case["pairing"],
    ]
    return {
        "id": case["case_id"],
        "category": case["category"],
        "labels": list(filter(None, labels)),
        "rate": case["pass_rate"],
        "was": case["baseline_rate"],
        "firmness": case["firmness"],
        **{
            name: [(key, text(value, most)) for key, value in case_fields(case[name]).items()]
            for name in ("inputs", "expect", "metadata")
        },
    }


def _key(row: dict[str, Any]) -> tuple[object, ...]:
    return row["run_id"], row["case_id"], row["phase"], row["sample"]


def _sample(sample: dict[str, Any], steps: list[Any], text: _Texts) -> tuple[Any, ...]:
    calls = [
        (
            text(call["grader"] or call["role"]),
            text(call["model"]),
            call["tokens"],
            int(bool(call["replayed"])),
            text(call["error"]),
            text(call["tools"]),
            text(call["tool_names"] or None, _SHORTEST),
            *_exchange(call, text),
        )
        for call in sample["calls"] or ()
    ]
    return (
        sample["sample"],
        int(sample["phase"] == Phase.SECOND_LOOK),
        sample["outcome"],
        text(sample["output"]),
        text(sample["error"]),
        sample["latency_ms"] and round(sample["latency_ms"], 1),
        sample["cost_usd"] and round(sample["cost_usd"], 8),
        [(text(name), passed, score, text(why)) for name, passed, score, why in sample["grades"] or ()],
        calls,
        sample["call_count"] or 0,
        *((steps, sample["step_count"], sample["ended"]) if steps else ()),
    )


def _exchange(call: dict[str, Any], text: _Texts) -> tuple[Any, ...]:
    if call["prompt"] is None:
        return ()
    return text(call["reply"]), [(text(role), text(said)) for role, said in call["prompt"]], call["turns"]
