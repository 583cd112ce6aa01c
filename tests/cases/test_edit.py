import pytest

from backslide import InputError, Suite, graders
from backslide.commands.edit_case import edit_case

FILES = {
    "c.csv": (
        'id;input;Expected\r\na;"x\ny";old\r\nb;q;old\r\nc;z;old\r\n',
        'id;input;Expected;category\r\na;"x\ny";old;\r\nb;q;no;late\r\nc;z;old;\r\n',
    ),
    "c.jsonl": (
        '{"id":"a","input":"x"}\n\n{"id":"b","input":"q","expect":{"output":"old"}}\n',
        '{"id":"a","input":"x"}\n\n{"id": "b", "input": "q", "expect": {"output": "no"}, "category": "late"}\n',
    ),
    "c.json": (
        '{"cases": [\n  {"id":"a","input":"x"},\n  {\n    "id": "b",\n    "input": "q"\n  }\n]}',
        '{"cases": [\n  {"id":"a","input":"x"},\n  {\n    "id": "b",\n    "input": "q",\n    "expected": "no",\n'
        '    "category": "late"\n  }\n]}',
    ),
    "c.yaml": (
        "# Mine\n- id: b  # why\n  expect:\n    output: |\n      old\n  # kept\n  input: q\n- {id: a, input: x}\n",
        "# Mine\n- id: b  # why\n  expect: {output: 'no'}\n  # kept\n  input: q\n  category: late\n"
        "- {id: a, input: x}\n",
    ),
    "c.yml": (
        "cases:\n  - {id: a, input: x}\n  - {id: b, input: q, expected: old}  # why\n",
        "cases:\n  - {id: a, input: x}\n  - {id: b, input: q, expected: 'no', category: late}  # why\n",
    ),
}


def suite_of(path):
    return Suite(name="s", cases=path, task=lambda question: "", graders=[graders.exact_match()])


@pytest.mark.parametrize("name", FILES)
def test_only_that_case_changes(write, name):
    before, after = FILES[name]
    path = write(name, before)
    changes = {"expect": {"output": "no"}, "category": "late"}
    assert edit_case(suite_of(path), "b", dry_run=True, **changes).after == after
    assert path.read_bytes().decode() == before
    edit_case(suite_of(path), "b", **changes)
    assert path.read_bytes().decode() == after


def test_a_removed_value_goes_and_a_formula_stays_text(write):
    path = write("c.csv", "id,input,expected,expect.contains\na,q,old,x\n")
    edit_case(suite_of(path), "a", expect={"output": "=1+1"})
    assert path.read_text() == 'id,input,expected,expect.contains,expect\na,q,,,"{""output"":""=1+1""}"\n'


def test_a_holdout_case_and_a_bad_value_are_refused(write):
    path = write("c.jsonl", text := '{"id": "a", "input": "q", "holdout": true}\n{"id": "b", "input": "r"}\n')
    with pytest.raises(InputError, match="no visible case"):
        edit_case(suite_of(path), "a", expect={"output": "x"})
    with pytest.raises(InputError, match="is not a check"):
        edit_case(suite_of(path), "b", expect={"checks": [3]})
    assert path.read_text() == text
