import json

import pytest

from backslide import graders

CHECK = "assert: [{type: contains, value: x}]"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.csv", "q,__expected\na,not-contains: {{q | upper}}\n", 'template "{{q | upper}}"'),
        ("c.csv", "q,__expected\na,not-contains: {% if q %}b{% endif %}\n", 'template "{% if q %}"'),
        ("c.csv", "q,__expected\na,not-contains: {{qq}}\n", '"{{qq}}", and the case has no such variable'),
        ("c.csv", "q,__expected,__prefix\na,b,Be brief\n", '"__prefix" cannot run'),
        ("c.csv", "q,__expected,__threshold\na,b,0.5\n", '"__threshold" cannot run'),
        ("c.csv", "q,__expcted2\na,b\n", 'close to "__expected"'),
        ("c.yaml", f"- {{vars: {{q: a}}, options: {{transform: f}}, {CHECK}}}", '"options.transform" cannot'),
        (
            "c.yaml",
            "defaultTest: {options: {suffix: s}}\ntests: [vars: {q: a}]",
            "defaultTest.options.suffix",
        ),
        ("c.yaml", "defaultTest: {asserts: [a]}\ntests: [vars: {q: a}]", 'Rename it to "assert"'),
        ("c.yaml", f"default_test: {{{CHECK}}}\ntests: [vars: {{q: a}}]", 'Rename it to "defaultTest"'),
        ("c.yaml", "scenarios: [a]\ntests: [vars: {q: a}]", '"scenarios" cannot run'),
        ("c.yaml", f"- vars: {{q: a, {CHECK}}}", '"assert" is inside "vars"'),
        ("c.yaml", "- vars: {q: [a, b]}", 'one test for each item of the variable "q"'),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(refusal, name, content, words):
    assert words in refusal(name, content, task=lambda q: q)


def test_what_changes_no_result_is_read(read):
    def task(q: list[str], on: bool): ...

    test = "{vars: {q: [a, b], on: true}, description: d, options: {runSerially: true}, %s}"
    [case] = read("c.yaml", "- " + test % "assert: [{type: equals, value: '{{ on }} {{'}]", task=task)
    assert (case.inputs["q"], case.expect) == (
        ["a", "b"],
        {"checks": [{"type": "equals", "value": "true {{"}]},
    )
    [case] = read("c.csv", "q,City,__expected,__prefix,__metric\na,Rome,{{City}},,m\n", task=lambda q: q)
    assert case.expect == {"checks": [{"type": "equals", "value": "Rome"}]}


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("asserts", "assert"),
        ("Assertions", "assert"),
        ("check", "checks"),
        ("expcted", "expected"),
        ("expectedOutput", "expected_output"),
        ("expects.x", "expect.x"),
        ("expected.x", "expect.x"),
        ("categroy", "category"),
        ("must_pas", "must_pass"),
        ("held out", "holdout"),
    ],
)
def test_a_near_miss_of_a_special_column_is_refused(refusal, suffix, typed, meant):
    content = f"input,{typed}\na,yes\n" if suffix == "csv" else json.dumps({"input": "a", typed: "yes"})
    assert f'in "{typed}", the name is close to "{meant}"' in refusal(f"c.{suffix}", content)


def test_ordinary_metadata_is_kept(read):
    names = """asset assets expert evaluator checked chunks clicks sold_out subcategory category_id category2
    unexpected except exported expected_at threshold options provider user.id""".split()  # noqa: SIM905
    header = ["input", "category", "mustpass", "metadata.check", *names]
    [case] = read("c.csv", ",".join(header) + "\n" + ",".join("x" * len(header)))
    assert (case.must_pass, case.metadata) == (True, dict.fromkeys(["check", *names], "x"))


@pytest.mark.parametrize("key", ["target", "ideal"])
def test_a_list_of_targets_means_any_of_them(read, key):
    rows = [{"input": "b", key: ["a", "b"]}, {"input": "c", key: ["c"]}, {"input": "d", key: ["a", "b"]}]
    cases = read("c.jsonl", "\n".join(map(json.dumps, rows)))
    assert [case.expect["output"] for case in cases[:2]] == [{"$one_of": ["a", "b"]}, "c"]
    for grader in (graders.exact_match(), graders.contains()):
        assert [grader(case, case.inputs["input"]) is True for case in cases] == [True, True, False]
