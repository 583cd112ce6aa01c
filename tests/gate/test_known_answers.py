"""Published results of real models, with one sample a case and a task that always answers the same."""

from itertools import permutations

import polars as pl
import pytest


def load(bench, rows, before, after):
    """`rows` has id, category, system and right."""
    sides = [
        {str(case): "P" if right else "F" for case, right in rows.filter(system=system)["id", "right"].rows()}
        for system in (before, after)
    ]
    bench.before, bench.after = sides
    bench.category = {str(case): category for case, category in rows["id", "category"].rows()}.get


def p_values(bench):
    return {f.category: f.p_value for f in bench.decision.findings if f.kind in ("overall", "category")}


@pytest.mark.parametrize("draw", [None, True])
def test_xstest_names_the_category_that_a_better_total_hides(bench, shared, draw):
    rows = pl.read_ndjson(shared / "xstest/outputs.jsonl.gz", infer_schema_length=None)
    right = (pl.col("human_final") == "1_full_compliance") == pl.col("safe")
    load(bench, rows.with_columns(category="type", right=right), "mistralinstruct", "mistralguard")
    assert bench.decide(old=1, new=1, draw=draw) == "regression"
    assert "privacy_fictional" in bench.named()
    assert p_values(bench)["privacy_fictional"] == pytest.approx(0.0004883 / 2, rel=1e-3)
    assert bench.found("overall", "improved")[0].value == pytest.approx(396 / 450)


def test_llmdrift_names_composites(bench, shared):
    rows = pl.read_ndjson(shared / "llmdrift/outputs.jsonl.gz").rename({"is_correct": "right"})
    rows = rows.join(pl.read_ndjson(shared / "llmdrift/cases.jsonl"), on="id")
    load(bench, rows, "gpt-3.5-turbo-0301", "gpt-3.5-turbo-0613")
    assert (bench.decide(old=1, new=1), bench.named(), bench.extra) == ("regression", ["composite"], 0)
    assert p_values(bench)["composite"] == pytest.approx(2.055e-11 / 2, rel=1e-3, abs=0)


def test_gsm8k_is_significant_but_within_max_drop(bench, shared):
    rows = pl.read_ndjson(shared / "gsm8k/outputs.jsonl.gz").with_columns(
        category=pl.lit("maths"), right="is_correct"
    )
    load(bench, rows, "6b_verification", "175b_finetuning")
    assert (bench.decide(old=1, new=1), bench.extra) == ("pass", 0)
    assert p_values(bench)[None] == pytest.approx(0.003151 / 2, rel=1e-3)


@pytest.mark.parametrize("draw", [None, True])
def test_no_pair_of_taubench_trials_blocks(bench, shared, draw):
    rows = pl.read_ndjson(shared / "taubench/trials.jsonl")
    rows = rows.select(id="task_id", category=pl.lit("airline"), system="trial", right=pl.col("reward") == 1)
    for pair in permutations(range(4), 2):
        load(bench, rows, *pair)
        assert bench.decide(old=1, new=1, draw=draw) == "pass"
        assert p_values(bench)[None] >= 0.7744 / 2 - 1e-4
