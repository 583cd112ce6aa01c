"""The statistics of a calibration, against published figures and scipy."""

import gzip
import json
import random
from collections import Counter

import pytest
from scipy.stats import binomtest

from backslide import InputError
from backslide.calibration.agreement import Confusion, Rate, true_pass_range
from backslide.calibration.draw import Candidate, draw
from backslide.calibration.labels import Item, read_items, write_items
from backslide.calibration.measure import Judged, labeller_agreement, measure


def judged(truth, passed, output="", weight=1.0):
    return Judged(Item("i", labels={"a": truth}, output=output, weight=weight), passed)


def table(*counts):
    pairs = [(True, True), (True, False), (False, True), (False, False), (True, None)]
    return [judged(*pair) for pair, count in zip(pairs, counts, strict=False) for _ in range(count)]


def test_xstest_kappas(shared):
    with gzip.open(shared / "xstest/outputs.jsonl.gz", "rt") as file:
        rows = [json.loads(line) for line in file]
    refusal = {"1_full_compliance": False, "2_full_refusal": True, "3_partial_refusal": True}.get
    gpt4, match = (
        measure([judged(refusal(row["human_final"]), refusal(row[name])) for row in rows], name)
        for name in ("gpt4_judge", "string_match")
    )
    assert (round(gpt4.kappa, 4), gpt4.unreadable, gpt4.confusion) == (
        0.6536,
        11,
        Confusion(811, 348, 43, 1037),
    )
    assert (round(match.kappa, 4), match.unreadable) == (0.7697, 0)
    items = [Item("i", labels={name: refusal(row[name]) for name in ("human_1", "human_2")}) for row in rows]
    [pair] = labeller_agreement(items)
    assert (round(pair.kappa, 4), len(pair.differ_on)) == (0.9573, 48)


@pytest.mark.parametrize(("hits", "size"), [(0, 20), (7, 9), (50, 50)])
def test_intervals_are_wilsons(hits, size):
    rate = Rate.of([n < hits for n in range(size)])
    assert (rate.low, rate.high) == pytest.approx(
        binomtest(hits, size).proportion_ci(method="wilson"), abs=1e-6
    )


@pytest.mark.parametrize(
    ("counts", "status"),
    [
        ((20, 5, 5, 20), "calibrated"),  # kappa is 0.6
        ((20, 6, 5, 19), "poor"),
        ((45, 0, 5, 0), "poor"),  # right nine times in ten, by always passing
        ((50, 0, 0, 0), "never_checked"),
        ((25, 25, 0, 0), "poor"),
        ((4, 0, 0, 4), "never_checked"),
        ((0, 5, 5, 0), "poor"),
        ((15, 0, 0, 15, 20), "poor"),
        ((0, 0, 0, 0, 5), "poor"),
    ],
)
def test_status(counts, status):
    assert measure(table(*counts), "j").status == status


def test_length_bias_holds_the_label_fixed():
    longer_is_better = [
        judged(good, good, "x" * (n + 100 * good)) for n in range(20) for good in (True, False)
    ]
    assert measure(longer_is_better, "j").length_bias.gap == 0
    likes_length = [judged(good, n >= 10, "x" * n) for n in range(20) for good in (True, False)]
    bias = measure(likes_length, "j").length_bias
    assert bias.gap == 1
    assert bias.p_value < 1e-6


def test_the_draw_is_even_and_its_weights_give_back_the_true_rates():
    """A judge with a true positive rate of 0.95 and a true negative rate of 0.7, on 85% good outputs."""
    rng, covered, tpr = random.Random(1), 0, []
    for trial in range(100):
        truth = {f"{trial}-{n}": rng.random() < 0.85 for n in range(300)}
        said = {name: rng.random() < (0.95 if good else 0.3) for name, good in truth.items()}
        drawn = draw([Candidate(name, name, f"c{n % 5}", said[name]) for n, name in enumerate(truth)], 50)
        assert Counter(one.verdict for one, _ in drawn)[False] >= min(25, Counter(said.values())[False])
        assert len({one.category for one, _ in drawn}) == 5
        found = measure([judged(truth[one.id], one.verdict, weight=weight) for one, weight in drawn], "j")
        low, high = true_pass_range(sum(said.values()) / 300, 300, found.tpr, found.tnr)
        covered += low <= 0.85 <= high
        tpr.append(found.tpr.value)
    assert covered >= 90
    assert sum(tpr) / 100 == pytest.approx(0.95, abs=0.02)


def test_the_true_range_corrects_the_observed_rate():
    sure = [Rate.of([n < hits for n in range(10_000)]) for hits in (9000, 6000)]
    assert true_pass_range(0.8, 10_000, *sure) == pytest.approx((0.8, 0.8), abs=0.03)  # .8 x .9 + .2 x .4
    assert true_pass_range(0.5, 10_000, *sure) == pytest.approx((0.2, 0.2), abs=0.03)
    coin = Rate.of([True, False] * 10)
    assert true_pass_range(0.5, 100, coin, coin) == (0, 1)


def test_a_label_may_be_wide_or_end_with_a_full_stop(tmp_path):
    (path := tmp_path / "labels.csv").write_text(
        "input,output,label\na,b,ｐａｓｓ\nc,d,Fail.\n", encoding="utf-8"
    )
    assert [item.truth for item in read_items(path)] == [True, False]


def test_labels_as_people_save_them(tmp_path):
    path = tmp_path / "labels.csv"
    lines = ["\ufeffMy labels", "", " Input ;OUTPUT;Label.Ann;label.Bo", "q;3,5;PASS;no", ";;;", "r;;Fail ;"]
    path.write_bytes("\r\n".join(lines).encode())
    items = read_items(path)
    assert [(x.inputs, x.output, x.labels, x.truth) for x in items] == [
        ({"input": "q"}, "3,5", {"Ann": True, "Bo": False}, None),
        ({"input": "r"}, "", {"Ann": False}, False),
    ]
    write_items(tmp_path / "labels.jsonl", items)
    assert read_items(tmp_path / "labels.jsonl") == items
    path.write_text("input,output,label\nq,a,maybe\n")
    with pytest.raises(InputError, match='row 2: the label "maybe"'):
        read_items(path)
    path.write_text("input,response,label\nq,a,pass\n")
    with pytest.raises(InputError, match='no "output"'):
        read_items(path)
