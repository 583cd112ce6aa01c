import json
from collections import Counter

import pytest

from backslide import Case, InputError
from backslide.cases.holdout import freeze
from backslide.cases.load import load_cases
from backslide.cases.select import select
from backslide.options import Selection


def chosen(cases, tmp_path, **selection):
    frame = load_cases(cases, base=tmp_path).frame
    return frame["case_id"].gather(select(frame, Selection(**selection))).to_list()


FEW = [
    Case("a", "refunds", difficulty="hard"),
    Case("b", "refunds"),
    Case("c", "tone"),
    Case("h", "tone", holdout=True),
]


def test_filters_combine_and_leave_the_holdout_out(tmp_path):
    assert chosen(FEW, tmp_path) == ["a", "b", "c"]
    assert chosen(FEW, tmp_path, categories=("tone",), holdout=True) == ["c", "h"]
    assert chosen(FEW, tmp_path, categories=("refunds",), difficulties=("hard",)) == ["a"]


@pytest.mark.parametrize(
    ("selection", "words"),
    [
        ({"categories": ("tone", "refund")}, "Did you mean refunds"),
        ({"ids": ("z",)}, 'No case has the id "z". The suite has: a, b, c\\.'),
        ({"ids": ("a", "h")}, "Add --holdout"),
        ({"ids": ("a",), "categories": ("tone",)}, "No case matches"),
    ],
)
def test_a_selection_that_misses_is_an_error(tmp_path, selection, words):
    with pytest.raises(InputError, match=words):
        chosen(FEW, tmp_path, **selection)


def test_smoke_covers_categories_bugs_and_must_pass_and_is_stable(tmp_path):
    cases = [Case(f"c{n}", f"k{n % 8}") for n in range(400)]
    cases += [
        Case("rare", "rare"),
        Case("bug", "k0", metadata={"bug": True}),
        Case("vital", "k1", must_pass=True),
    ]
    smoke = set(chosen(cases, tmp_path, smoke=True))
    assert 30 <= len(smoke) <= 60
    assert {"rare", "bug", "vital"} <= smoke
    assert len({case.category for case in cases if case.id in smoke}) == 9
    assert set(chosen(cases[::-1], tmp_path, smoke=True)) == smoke
    grown = cases + [Case(f"new{n}", f"k{n}") for n in range(4)]
    assert len(smoke - set(chosen(grown, tmp_path, smoke=True))) <= 4
    assert len(chosen([Case(f"c{n}", f"k{n % 70}") for n in range(400)], tmp_path, smoke=True)) == 70


@pytest.fixture
def suite(write, tmp_path):
    def suite(records, task=lambda question: question, **options):
        write("c.jsonl", "\n".join(map(json.dumps, records)))
        return load_cases("c.jsonl", base=tmp_path, task=task, **options)

    return suite


def records(start, stop):
    return [
        {"id": f"case-{n}", "category": "ab"[n % 3 == 0], "input": f"q{n}", "expected": "x"}
        for n in range(start, stop)
    ]


def held(dataset):
    return dict(dataset.frame.filter("holdout").select("case_id", "category").iter_rows())


def test_a_freeze_is_stratified_and_stable_as_cases_are_added(suite, tmp_path):
    assert freeze(suite(records(0, 60))).newly_frozen == 12
    first = held(suite(records(0, 60)))
    assert Counter(first.values()) == {"a": 8, "b": 4}
    assert "case-" not in (tmp_path / "c.jsonl.holdout").read_text()
    assert held(suite(records(0, 90)[::-1])) == first
    freeze(suite(records(0, 90)))
    second = held(suite(records(0, 90)))
    assert Counter(second.values()) == {"a": 12, "b": 6}
    assert {name for name in second if int(name[5:]) < 60} == set(first)


def test_bugs_and_must_pass_cases_are_never_frozen(suite):
    pinned = [record | {("bug", "must_pass")[n % 2]: True} for n, record in enumerate(records(0, 30))]
    with pytest.raises(InputError, match="No category"):
        freeze(suite(pinned))


def test_an_edited_or_removed_frozen_case_is_noticed_until_accepted(suite):
    cases = records(0, 30)
    freeze(suite(cases))
    edited, removed = (int(name[5:]) for name in list(held(suite(cases)))[:2])
    cases[edited]["note"] = "reviewed"
    assert len(held(suite(cases, task=lambda renamed: renamed))) == 6
    cases[edited]["expected"] = "y"
    del cases[removed]
    with pytest.raises(
        InputError, match=rf"(?s)line {edited + 1}: this frozen .* was edited.*removed or changed: 1"
    ):
        suite(cases)
    assert freeze(suite(cases, check_frozen=False)).accepted_edits == 2
    assert f"case-{edited}" in held(suite(cases))


def test_renaming_the_case_file_does_not_thaw_the_holdout(suite, tmp_path):
    freeze(suite(records(0, 30)))
    (tmp_path / "c.jsonl").rename(tmp_path / "d.jsonl")
    with pytest.raises(InputError, match="its case file is gone"):
        load_cases("d.jsonl", base=tmp_path)
