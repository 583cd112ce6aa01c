"""Judges for retrieval-augmented answers."""

from collections.abc import Callable
from typing import Any

from backslide.case import Case
from backslide.grade import Grade, Grader, Sample
from backslide.graders.judging.ask import Judge, reason_of, request_of, shown
from backslide.graders.judging.attachments import with_files
from backslide.graders.judging.prompts import CLAIMS, FAITHFULNESS, RELEVANCE, checklist
from backslide.graders.judging.transcript import conversation_of, transcript
from backslide.graders.judging.verdict import truth
from backslide.graders.reading import MISSING, answer_of, as_data, as_list, as_text, listed, pick
from backslide.graders.repairs import messages
from backslide.steps import StepKind

Context = str | Callable[[Case, Any], Any]


def faithfulness(
    *, model: str, context: Context = "context", threshold: float = 1.0, **params: Any
) -> Grader:
    """The share of the output's claims that the context supports. The reason lists the others.

    `context` names a field of the output or of the case, or is a function of `(case, output)`. Where there is
    no field called "context", it is all that the task sent in its last model call. It is never cut.
    """
    asked = Judge(model, params)

    def grade(case: Case, output: Any, sample: Sample | None = None) -> Grade:
        passages, answer = _split(case, output, context, sample)
        prompts = [call for call in (sample.calls if sample else ()) if call.prompt and call.reply]
        if from_prompt := passages is MISSING and context == "context" and prompts:
            passages = [text for role, text in messages(prompts[-1]) if role != "assistant"]
        if steps := conversation_of(sample):
            answer = transcript([step for step in steps if step.kind == StepKind.ASSISTANT])
            if from_prompt:  # The last prompt may no longer hold what tools gave on earlier turns.
                passages += [step.result for step in steps if step.result and step.result not in passages]
        sections = {
            "input": transcript([s for s in steps if s.kind == StepKind.USER])
            or request_of(case, leave_out=context),
            "context": "\n\n".join(map(as_text, _passages(passages, context))),
            "output": shown(answer),
        }
        verdict = asked.ask(FAITHFULNESS, sections, CLAIMS)
        claims, unsupported = len(verdict["claims"]), CLAIMS.decide(verdict)
        if not unsupported:
            return Grade(score=1.0, reason=f"{claims} claims, none unsupported")
        reason = f"{len(unsupported)} of {claims} claims unsupported: " + "; ".join(map(as_text, unsupported))
        return Grade(score=(claims - len(unsupported)) / claims, reason=reason)

    share = "Everything" if threshold >= 1 else f"At least {threshold:.0%} of what"
    grade.__doc__ = (
        f"{share} the output states as fact is backed by the documents or the prompt shown with it. "
        "Do not count what you know yourself."
    )
    identity = (FAITHFULNESS, CLAIMS.example, context)
    return asked.grader(grade, "faithfulness", identity, threshold, reads_prompt=True)


def context_relevance(
    *, model: str, context: Context = "context", threshold: float = 0.5, **params: Any
) -> Grader:
    """The share of the context's passages that help to answer the input."""
    asked = Judge(model, params)

    def grade(case: Case, output: Any, sample: Sample | None = None) -> Grade:
        if not (passages := _passages(_split(case, output, context, sample)[0], context)):
            return Grade(score=0.0, reason="the context is empty")
        form = checklist(len(passages))
        sections = {f"passage_{key}": text for key, text in zip(form.keys, passages, strict=True)}
        verdict = asked.ask(RELEVANCE, {"input": request_of(case, leave_out=context), **sections}, form)
        idle = [
            f"passage {key}: {reason_of(verdict[key])}"
            for key in form.keys
            if not truth(verdict[key], "pass")
        ]
        reason = f"not relevant: {listed(idle)}" if idle else None
        return Grade(score=(len(passages) - len(idle)) / len(passages), reason=reason)

    grade.__doc__ = f"At least {threshold:.0%} of the retrieved passages help to answer the input."
    return asked.grader(grade, "context_relevance", (RELEVANCE, context), threshold)


def _split(case: Case, output: Any, context: Context, sample: Sample | None) -> tuple[Any, Any]:
    """The context, and the output without it. Under `customize(field=...)`, it may lie beside that field."""
    whole = output if sample is None or sample.whole_output is None else sample.whole_output
    if callable(context):
        return with_files(context(case, whole if isinstance(output, str) else output)), output
    if isinstance(data := as_data(answer_of(output)), dict) and context in data:
        return data[context], {key: value for key, value in data.items() if key != context}
    for place in (data, whole, case.inputs, case.expect, case.metadata):
        if (found := pick(place, context)) is not MISSING:
            return with_files(found, paths=place is not whole), output
    return MISSING, output


def _passages(found: Any, context: Context) -> list[Any]:
    if found is MISSING:
        raise LookupError(f'neither the output nor the case has a field "{context}": name it with context=')
    return (
        [f"{key}: {as_text(text)}" for key, text in found.items()]
        if isinstance(found, dict)
        else as_list(found)
    )
