"""A conversation as text, for a judge or a labeller to read."""

from collections.abc import Sequence

from backslide.grade import Sample
from backslide.steps import Step, StepKind
from backslide.text.json import to_text
from backslide.text.thinking import without_thinking


def conversation_of(sample: Sample | None) -> Sequence[Step]:
    """The steps that a judge should read in place of the last reply. Empty unless the task is a `Conversation`."""
    return sample.steps if sample and sample.ended and sample.whole_output is None else ()


def transcript(steps: Sequence[Step]) -> str:
    """One step a line. A step's further lines are indented, so that its text cannot pose as another step."""
    return "\n".join("\n    ".join(_told(step).splitlines()) for step in steps)


def _told(step: Step) -> str:
    if step.kind == StepKind.TOOL:
        result = "(result not seen)" if step.result is None else step.result
        return f"Tool call: {step.name}({to_text(step.arguments or '')}) -> {result}"
    return (
        f"User: {step.text}"
        if step.kind == StepKind.USER
        else f"Assistant: {without_thinking(step.text or '')}"
    )
