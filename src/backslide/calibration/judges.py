"""Which of a suite's graders are judges, and what each one asks."""

from collections.abc import Sequence

from backslide.errors import InputError
from backslide.grade import Grader
from backslide.suite import Suite


def judges_of(suite: Suite, names: Sequence[str] = ()) -> list[Grader]:
    """The graders named, or else all that call a model."""
    judges = {grader.name: grader for grader in suite.named_graders() if grader.model}
    if not judges:
        raise InputError(
            f'The suite "{suite.name}" has no judge. Add one, such as graders.judge(rubric, model=...).'
        )
    if unknown := [name for name in names if name not in judges]:
        raise InputError(f'The suite has no judge "{unknown[0]}". It has: {", ".join(judges)}.')
    return [judge for name, judge in judges.items() if name in names or not names]


def question_of(judges: Sequence[Grader]) -> str:
    """What a label answers: the judge's rubric, or the docstring of a judge of the user's own."""
    return (judges[0].function.__doc__ or "It is a good answer.").strip()
