import pytest

SUITE = """
    from backslide import Case, Suite, Usage, graders

    def task(n, model="large"):
        return "wrong" if model == "small" and n < 10 else "right", Usage(cost_usd=0.01 if model == "small" else 0.04)

    cases = [Case(str(n), "hard" if n < 10 else "easy", {"n": n}, {"output": "right"}) for n in range(20)]
    suite = Suite("s", cases, task, [graders.exact_match()], variants={"large": {}, "small": {"model": "small"}})
"""


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SUITE, ["--category", "hardd"], "Did you mean hard"),
        (SUITE, ["--samples", "0"], "samples must be"),
        (SUITE, ["--threshold", "80"], "write 0.8"),
        (SUITE, ["--baseline", "missing.jsonl"], "no baseline file"),
        (SUITE, ["--baseline", "2020"], "No run matches"),
        (SUITE, ["--variant", "tiny"], "large, small"),
        (SUITE, ["--nonsense"], "nonsense"),
        ("x = 1", [], "makes no suite"),
        ("import sys\nsys.exit(0)", [], "suite.py, line 2"),
        ("def broken(:", [], "SyntaxError"),
        (SUITE + "    other = Suite('o', cases, task, [bool])", [], "suite.py:other"),
        (SUITE.replace("variants=", "timeout=None, variants="), [], "suite.py, line 7: timeout"),
    ],
)
def test_bad_input_exits_2_and_says_why(project, cli, text, options, message):
    project(suite__py=text)
    result = cli("run", "suite.py", "--direct", "--json", *options)
    assert result.code == 2
    assert message in result.err
    assert message in result.json["error"]


def test_a_task_that_always_crashes_is_no_pass_and_no_baseline(project, cli):
    project(suite__py=SUITE.replace("Usage(cost_usd=", "Usage(1 / 0, cost_usd="))
    result = cli("run", "suite.py", "--direct")
    assert (result.code, "ZeroDivisionError" in result.out) == (3, True)
    assert cli("accept", "suite.py").code == 2


def test_variants_are_paired_with_the_first(project, cli):
    project(suite__py=SUITE)
    large, small = cli("variants", "suite.py", "--direct", "--json").json
    assert (large["pass_rate"], small["change"], small["worse"], small["cost_ratio"]) == (
        1,
        -0.5,
        10,
        pytest.approx(0.25),
    )
    assert "hard" in small["regressed"]
    text = cli("variants", "suite.py", "--direct", "--vary", "model=small", "--vary", "model=large").out
    assert "model=large is better than model=small" in text
    assert cli("variants", "suite.py", "--direct", "--vary", "size=1", "--vary", "size=2").code == 2
    assert cli("accept", "suite.py").code == 2


def test_hostile_output_stays_text_in_the_terminal(project, cli):
    hostile = "\x1b[2J[bold]x[/bold]\n::error::boom ##[error]boom"
    suite = SUITE.replace(
        "[graders.exact_match()]", "[lambda case, output: Grade(output == 'right', reason=output)]"
    )
    project(suite__py=suite.replace('"wrong"', repr(hostile)).replace("Case, ", "Case, Grade, "))
    cli("run", "suite.py", "--direct"), cli("accept", "suite.py")
    shown = cli("run", "suite.py", "--direct", "--variant", "small").out + cli("show", "--case", "1").out
    assert "[bold]x[/bold]" in shown
    assert not any(part in shown for part in ("\x1b", "::error", "##["))
