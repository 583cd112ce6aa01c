"""A model that reads an output for `choice`, `number`, `refusal` or `escalation`, where they are given one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from backslide.case import Case
from backslide.errors import InputError
from backslide.grade import Grader, UnreadableVerdict
from backslide.graders.judging import prompts
from backslide.graders.judging.ask import Judge, request_of, shown
from backslide.graders.judging.verdict import Form, record, truth
from backslide.graders.reading import as_text, listed


class ModelReader:
    """It says what an output means. It is never shown the reference answer, so it cannot lean towards a pass."""

    def __init__(self, grader: str, model: str | None, params: Mapping[str, Any]) -> None:
        if params and model is None:
            raise InputError(f'{grader}() has no setting "{next(iter(params))}", unless it is given a model.')
        self._grader = grader
        self._judge = None if model is None else Judge(model, params)

    def fit(self, grader: Grader) -> Grader:
        """The grader as one that calls this model. Without a model, it is returned as it is."""
        if self._judge is None:
            return grader
        judge = self._judge.grader(
            grader.function, grader.name, (grader.identity, prompts.READ[self._grader])
        )

        def validate(case: Case) -> None:
            for check in filter(None, (grader.validate, judge.validate)):
                check(case)

        return replace(judge, validate=validate, version=grader.version, needs=grader.needs)

    def says_yes(self, case: Case, output: Any) -> bool:
        return self._ask(case, output, "", "boolean", lambda verdict: truth(verdict, "answer"))

    def text(self, case: Case, output: Any) -> str:
        """Empty where the output gives no single answer."""
        return self._ask(case, output, "", "string", _answer)

    def label(self, case: Case, output: Any, options: Sequence[str]) -> str:
        if not options:
            return self.text(case, output)
        schema = {"type": "string", "enum": [*options, ""]}
        return self._ask(case, output, f"\n\nThe labels are: {listed(options, limit=1000)}", schema, _answer)

    def _ask(self, case: Case, output: Any, more: str, schema: Any, decide: Any) -> Any:
        assert self._judge
        example = '{"reason": "...", "answer": ' + ("true}" if schema == "boolean" else '"..."}')
        form = Form(example, record(reason="string", answer=schema), ["answer"], decide)
        sections = {"input": request_of(case), "output": shown(output)}
        return decide(self._judge.ask(prompts.READ[self._grader] + more, sections, form))


def _answer(verdict: dict[str, Any]) -> str:
    if isinstance(verdict["answer"], dict | list) or verdict["answer"] == "...":
        raise UnreadableVerdict('"answer" is not one answer')
    return as_text(verdict["answer"])
