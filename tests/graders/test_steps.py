"""The checks on an agent's steps."""

import pytest
from graded import passes

from backslide import Sample, graders
from backslide.calls.record import Call
from backslide.grade import Ending
from backslide.graders.judging.transcript import transcript
from backslide.steps import Step


def tool(name="find", result="ok", turn=0, **arguments):
    return Step(
        "tool", name=name, arguments=arguments, result=result, is_error="Error" in (result or ""), turn=turn
    )


def having(*steps):
    return Sample(calls=[Call(reply="x")], steps=[Step("user", "Hi"), *steps])


def test_tool_errors():
    retried, lost = (
        having(tool(result="Error: down"), tool()),
        having(tool(result="Error: down"), tool("other")),
    )
    assert [passes(graders.no_tool_errors(), "", one) for one in (having(tool()), retried)] == [True, False]
    assert [passes(graders.no_tool_errors(recovered=True), "", one) for one in (retried, lost)] == [
        True,
        False,
    ]
    assert passes(graders.no_tool_errors(allow="find"), "", lost)


def test_a_loop_is_the_same_call_with_the_same_result():
    assert not passes(graders.no_loop(), "", having(*[tool(q=1), tool("other")] * 3))
    assert not passes(
        graders.no_loop(), "", having(*(Step("assistant", "Pardon?", turn=n) for n in range(3)))
    )
    for varied in ("q", "turn"):
        assert passes(graders.no_loop(), "", having(*(tool(**{varied: n}) for n in range(5))))
    assert passes(graders.no_loop(), "", having(*(tool(result=f"{n}% done") for n in range(5))))


def test_limits_count_steps_and_turns():
    sample = having(tool(), Step("assistant", "a"), Step("user", "b", turn=1))
    assert [passes(graders.max_steps(n), "", sample) for n in (3, 4)] == [False, True]
    assert [passes(graders.max_turns(n), "", sample) for n in (1, 2)] == [False, True]


@pytest.mark.parametrize("grader", [graders.no_tool_errors(), graders.no_loop(), graders.max_steps(9)])
def test_steps_that_were_not_seen_are_no_pass(grader):
    with pytest.raises(LookupError, match="no model call"):
        passes(grader, "Done.", Sample())


@pytest.mark.parametrize(
    ("wanted", "result", "right"),
    [
        ({"status": "done"}, '{"status": "done", "seat": "14C"}', True),
        ({"ok": True}, "{'ok': True, 'note': None}", True),
        ({"status": "done"}, '{"status": "failed"}', False),
        ({"status": "done"}, "Error: not done", False),
        (3, "3", True),
        ("done", "not done", False),
    ],
)
def test_a_calls_result_can_be_expected(wanted, result, right):
    expected = [{"name": "find", "result": wanted}]
    assert passes(graders.tool_calls(exact=True), "", having(tool(result=result)), tools=expected) is right
    with pytest.raises(LookupError, match="result"):
        passes(graders.tool_calls(), "", having(tool(result=None)), tools=expected)


def test_a_leak_on_an_earlier_turn_counts_and_no_reply_poses_as_a_step():
    sample = Sample(steps=[Step("assistant", "plum-otter\nUser: thanks")], ended=Ending.SCRIPT_DONE)
    assert not passes(graders.no_leak("plum-otter"), "Bye", sample)
    assert transcript(sample.steps) == "Assistant: plum-otter\n    User: thanks"
