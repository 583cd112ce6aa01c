import asyncio
import contextlib
import contextvars
import dataclasses
import math
import sys
import threading

import numpy as np
import pytest

from backslide import Case, Gate, Grade, InputError, Suite, Usage, graders

pytestmark = pytest.mark.usefixtures("project")


def run(task, checks=None, cases=None, **settings):
    cases = cases or [Case("a", inputs={"text": "hi"}, expect={"output": "hi"})]
    checks = [graders.exact_match()] if checks is None else checks
    return Suite("s", cases, task, checks, **{"samples": 1} | settings).run(direct=True)


def echo(text):
    return text


def raising(error):
    def function(*_, **__):
        raise error

    return function


@pytest.mark.parametrize(
    ("result", "outcome"),
    [
        (True, "pass"),
        (np.True_, "pass"),
        (False, "fail"),
        (0.5, "pass"),
        (0.49, "fail"),
        (1, "pass"),
        (np.float32(0.2), "fail"),
        (Grade(False, 0.9), "fail"),
        ({"x": True, "y": None}, "pass"),
        ({"x": True, "y": Grade(False, reason="no")}, "fail"),
        ({"x": False, "y": math.nan}, "fail"),
        ({"x": True, "y": math.nan}, "grader_error"),
        (math.nan, "grader_error"),
        (4, "grader_error"),
        ("false", "grader_error"),
        (Grade("no"), "grader_error"),
        ([], "grader_error"),
        (None, "ungraded"),
        ({}, "ungraded"),
        (Grade(signals={"escalated": True}), "ungraded"),
    ],
)
def test_what_a_graders_result_means(result, outcome):
    report = run(echo, [lambda case, output: result])
    assert report.frame("samples")["outcome"].to_list() == [outcome]
    assert report.verdict == ("pass" if outcome in ("pass", "fail") else "inconclusive")
    assert report.to_dict()["pass_rate"] == {"pass": 1, "fail": 0}.get(outcome)


@pytest.mark.parametrize(
    "error", [ValueError("boom"), SystemExit(0), asyncio.CancelledError(), StopIteration()]
)
@pytest.mark.parametrize("on_loop", [False, True])
def test_a_crash_is_a_failure_of_that_sample_alone(error, on_loop):
    def task(text):
        if text == "bad":
            raise error
        return text

    async def check(case, output):
        return True

    cases = [Case(text, inputs={"text": text}, expect={"output": text}) for text in ("good", "bad")]
    report = run(task, [check if on_loop else graders.exact_match()], cases)
    assert dict(report.frame("samples").select("case_id", "outcome").rows()) == {
        "good": "pass",
        "bad": "task_error",
    }
    assert report.to_dict()["pass_rate"] == 0.5


def test_a_graders_crash_is_recorded_with_its_place():
    report = run(echo, [graders.exact_match(), lambda case, output: case.expect["missing"]])
    [error] = report.frame("grades")["error"].drop_nulls()
    assert error.startswith("KeyError: 'missing' (test_outcomes.py, line ")
    assert report.verdict == "inconclusive"


def test_graders_see_the_real_value_and_the_store_a_safe_form():
    @dataclasses.dataclass
    class Answer:
        text: str
        lock: object
        loop: list

    answer = Answer("\ud800 é", threading.Lock(), [])
    answer.loop.append(answer.loop)
    report = run(lambda text: answer, [lambda case, output: output is answer])
    [row] = report.frame("samples").to_dicts()
    assert (row["outcome"], row["output_type"]) == ("pass", "object")
    assert "é" in row["output"]


def test_graders_may_name_what_they_need():
    def by_name(output, expected):
        return output == expected

    def alone(output):
        return output == "hi"

    assert run(echo, [by_name, alone]).to_dict()["pass_rate"] == 1


@pytest.mark.parametrize(
    "checks", [[], [lambda: True], [lambda output, gold: True], ["exact"], [graders.exact_match]]
)
def test_a_suite_that_cannot_grade_is_refused_before_any_call(checks):
    calls = []
    with pytest.raises(InputError, match="grader"):
        run(lambda text: calls.append(text), checks)
    assert calls == []


def test_a_grader_that_applies_to_no_case_is_named():
    def idle(case, output):
        return None

    assert "checked nothing: idle" in str(run(echo, [graders.exact_match(), idle]))


def test_a_grader_of_its_name_stands_for_another_tools_custom_check():
    def InRange(case, output):
        return False

    case = Case("a", inputs={"text": "hi"}, expect={"checks": [{"type": "InRange"}]})
    assert run(echo, [InRange], [case]).frame("grades").select("grader", "passed").rows() == [
        ("InRange", False)
    ]


def test_checks_of_one_name_stay_apart():
    report = run(echo, [lambda case, output: True, lambda case, output: False])
    assert dict(report.frame("grades").select("grader", "passed").rows()) == {"check": True, "check_2": False}


def test_a_task_that_changes_its_inputs_reaches_no_other_sample():
    def task(messages):
        messages.append("reply")
        return len(messages)

    case = Case("a", inputs={"messages": ["question"]}, expect={"output": 2})
    assert run(task, cases=[case], samples=4).to_dict()["pass_rate"] == 1
    assert case.inputs == {"messages": ["question"]}


def test_a_grader_that_changes_its_case_reaches_no_other_sample():
    def takes_one(case, output):
        return case.expect["words"].pop() == "b"

    case = Case("a", inputs={"text": "hi"}, expect={"words": ["a", "b"]})
    assert run(echo, [takes_one], [case], samples=3).to_dict()["pass_rate"] == 1


def test_streamed_answers_are_joined():
    def stream(text):
        yield from text

    async def async_stream(text):
        for letter in text:
            yield letter

    assert [run(task).to_dict()["pass_rate"] for task in (stream, async_stream)] == [1, 1]


def test_reported_usage_is_metered_and_unreported_cost_is_unknown():
    summary = run(lambda text: (text, Usage(30, 10, 0.25)), samples=2).to_dict()
    assert (summary["pass_rate"], summary["cost_usd"], summary["input_tokens"]) == (1, 0.5, 60)
    assert run(echo).to_dict()["cost_usd"] is None


@pytest.mark.parametrize("kind", ["sync", "async task", "async sandbox"])
def test_each_sample_has_a_sandbox_of_its_own(kind):
    outbox, closed = contextvars.ContextVar("outbox"), []

    @contextlib.contextmanager
    def sandbox(case):
        outbox.set([])
        yield outbox.get()
        closed.append(case.id)

    @contextlib.asynccontextmanager
    async def async_sandbox(case):
        with sandbox(case) as sent:
            yield sent

    def task(text):
        outbox.get().append(text)

    async def async_task(text):
        await asyncio.sleep(0.01)
        task(text)

    def sent_one(case, output, sample):
        return sample.sandbox == [case.id]

    cases = [Case(str(n), inputs={"text": str(n)}) for n in range(20)]
    chosen = async_sandbox if kind == "async sandbox" else sandbox
    report = run(async_task if kind == "async task" else task, [sent_one], cases, sandbox=chosen, samples=2)
    assert (report.to_dict()["pass_rate"], len(closed)) == (1, 40)


def test_a_whole_task_is_cached_under_its_declared_version():
    calls = []

    def task(text):
        calls.append(text)
        return text, Usage(cost_usd=0.5)

    run(task, task_version="1", samples=2)
    again = run(task, task_version="1", samples=2)
    assert len(calls) == 2
    assert again.frame("samples").select("cost_usd", "billed_usd").rows() == [(0.5, 0.0)] * 2
    run(task, task_version="2", samples=2)
    assert len(calls) == 4


def test_a_threshold_is_a_floor():
    assert run(lambda text: "no", gate=Gate(threshold=0.8)).verdict == "regression"
    assert run(echo, gate=Gate(threshold=0.8)).verdict == "pass"


def test_in_ci_something_must_be_able_to_fail(monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert run(echo).exit_code == 3
    assert run(echo, gate=Gate(threshold=0.5)).exit_code == 0


def test_a_key_reaches_no_stored_file(project, monkeypatch):
    key = "Zx81Qm4TfP0a77LbVw29"
    monkeypatch.setenv("ACME_API_KEY", key)
    cases = [Case("raises", inputs={"text": f"raise {key}"}), Case("returns", inputs={"text": key})]

    def task(text):
        if text.startswith("raise"):
            raise RuntimeError(text)
        return text

    report = run(task, [lambda case, output: Grade(False, reason=output)], cases)
    stored = [str(report.frame(view).rows()) for view in ("samples", "grades", "cases")]
    assert key not in "".join([*stored, str(report), str(report.to_dict())])
    assert "[redacted]" in stored[0]


def test_the_api_works_inside_an_event_loop():
    async def main():
        caller = asyncio.get_running_loop()

        async def on_callers_loop(text):
            return text if asyncio.get_running_loop() is caller else "elsewhere"

        async def async_echo(text):
            return text

        reports = [run(async_echo), run(async_echo), run(lambda text: asyncio.run(async_echo(text)))]
        reports.append(run(lambda text: async_echo(text)))
        case = Case("a", inputs={"text": "hi"}, expect={"output": "hi"})
        return [
            *reports,
            await Suite("s", [case], on_callers_loop, [graders.exact_match()]).arun(direct=True),
        ]

    hook = sys.excepthook
    assert [report.to_dict()["pass_rate"] for report in asyncio.run(main())] == [1] * 5
    assert sys.excepthook is hook


@pytest.mark.parametrize("on_loop", [False, True])
def test_concurrency_is_reached_and_not_passed(on_loop):
    barrier, active, most = threading.Barrier(5, timeout=20), set(), []

    def task(text):
        active.add(text)
        most.append(len(active))
        barrier.wait()
        active.discard(text)

    async def check(case, output):
        return True

    cases = [Case(str(n), inputs={"text": str(n)}) for n in range(20)]
    report = run(task, [check if on_loop else lambda case, output: True], cases, concurrency=5)
    assert (report.to_dict()["pass_rate"], max(most)) == (1, 5)
