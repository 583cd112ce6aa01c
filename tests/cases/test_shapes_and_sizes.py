"""Conversations in each format, other tools' references, and small files that unpack to huge ones."""

import io
import json

import openpyxl
import polars as pl
import pytest

from backslide.cases.readers import sizes


def chat(*, turns=None, user=None): ...


chat.takes_turns = True
INPUTS = {"turns": ["Hi", "14"], "user": {"goal": "Move.", "knows": "XY12"}}
EXPECT = {"turns": [{"contains": "booking"}, None]}
WANTED = '"[{""contains"": ""booking""}, null]"'


def parquet(frame, **options):
    frame.write_parquet(file := io.BytesIO(), **options)
    return file.getvalue()


def workbook(**cells):
    book = openpyxl.Workbook()
    for name, value in cells.items():
        book.active[name] = value
    book.save(file := io.BytesIO())
    return file.getvalue()


CONVERSATIONS = {
    "c.jsonl": json.dumps({"inputs": INPUTS, "expect": EXPECT}),
    "c.yaml": "- turns: [Hi, 14]\n  user: {goal: Move., knows: XY12}\n  expect: {turns: [{contains: booking}, ~]}",
    "c.csv": f'turns,user.goal,user.knows,expect.turns\n"[""Hi"", ""14""]",Move.,XY12,{WANTED}\n',
    "c.tsv": f"Turn 1\tTurn 2\tTurn 3\tuser\tinputs.user.knows\texpect.turns\nHi\t14\t\tMove.\tXY12\t{WANTED}\n",
    "c.xlsx": workbook(
        A1="turns", A2="Hi\n14", B1="user", B2=json.dumps(INPUTS["user"]), C1="expect", C2=json.dumps(EXPECT)
    ),
    "c.parquet": parquet(pl.DataFrame([{"inputs": INPUTS, "expect": EXPECT}])),
}


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_each_format_holds_a_conversation(read, name):
    [case] = read(name, CONVERSATIONS[name], task=chat)
    assert (case.inputs, case.expect) == (INPUTS, EXPECT)


def test_a_bad_turn_is_refused_with_its_row(refusal):
    assert 'row 2: in "turns"' in refusal("c.csv", "turns\n[Hi\n", task=chat)
    assert "only what the user says" in refusal(
        "c.yaml", "- turns: [{role: assistant, content: Hi}]", task=chat
    )


def test_a_promptfoo_config_loads_the_files_that_it_names(read, refusal, write):
    write("tests/a.csv", "q,__expected\none,contains: 1\n")
    write("tests/b.yaml", "- vars: {q: 'file://text.txt'}\n")
    write("text.txt", "two")
    write("default.yaml", "assert: [{type: is-json}]\n")
    config = (
        "defaultTest: file://default.yaml\ntests: [file://tests/a.csv, file://tests/*.yaml, vars: {q: three}]"
    )
    cases = read("promptfooconfig.yaml", config, task=lambda q: q)
    assert {case.inputs["q"]: [check["type"] for check in case.expect["checks"]] for case in cases} == {
        "one": ["contains", "is-json"],
        "two": ["is-json"],
        "three": ["is-json"],
    }
    assert len(read("one.yaml", "tests: file://tests/a.csv", task=lambda q: q)) == 1
    assert "nothing is run" in refusal("c.yaml", "tests: file://make.py:tests")
    assert "loaded already" in refusal("c.yaml", "tests: file://c.yaml")
    assert "no case file" in refusal("c.yaml", "tests: file://gone.csv")


@pytest.mark.parametrize(("duration", "ms"), [("PT2S", 2000), ("{seconds: PT1M0.5S}", 60500), ("0.25", 250)])
def test_a_max_duration_may_be_in_iso_form(read, duration, ms):
    [case] = read("c.yaml", f"cases: [{{inputs: a, evaluators: [MaxDuration: {duration}]}}]")
    assert case.expect["checks"] == [{"type": "latency", "threshold": ms}]


def test_inspects_choices_reach_the_task(read):
    line = json.dumps({"input": "Which?", "choices": ["cat", "dog"], "target": "B"})
    assert read("c.jsonl", line, task=lambda question: "")[0].inputs == {
        "question": "Which?\n\nA) cat\nB) dog"
    }
    assert read("c.jsonl", line, task=lambda input, choices: "")[0].inputs["choices"] == ["cat", "dog"]


def test_a_stray_cell_far_from_the_table_is_named(read, refusal):
    assert "column XFD and row 1048576" in refusal("c.xlsx", workbook(A1="input", A2="a", XFD1048576="x"))
    assert len(read("c.xlsx", workbook(A1="input", A2="a", A900="b"))) == 2


def test_a_text_that_is_stored_once_counts_for_each_use(refusal, monkeypatch):
    monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 1_000_000)
    text = "x" * 30_000
    assert "unpacks to more" in refusal("c.xlsx", workbook(**{f"A{n}": text for n in range(1, 50)}))
    for column in (
        pl.Series([text] * 50),
        pl.Series([[{"a": text}]] * 50),
        pl.Series([text] * 50, dtype=pl.Categorical),
    ):
        assert "unpacks to more" in refusal("c.parquet", parquet(pl.DataFrame({"input": column})))


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("c.csv", "input\n", '"a\nb"\n'),
        ("c.jsonl", "", '{"input": "a"}\n\n'),
        ("c.yaml", "cases:\n", "  - input: a\n"),
    ],
)
def test_rows_are_counted_before_they_are_parsed(read, refusal, monkeypatch, name, head, row):
    monkeypatch.setattr(sizes, "MAX_CASES", 10)
    assert len(read(name, head + row * 10)) == 10
    assert "There are more than" in refusal(name, head + row * 11)
