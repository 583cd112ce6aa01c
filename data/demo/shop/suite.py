"""The bot's regression suite. Set SUPPORT_MODEL to a LiteLLM model to run it live."""

import os
import re

from backslide import Grade, Models, Price, Suite
from backslide.demo.server import use_recordings

use_recordings()  # Before the bot loads LiteLLM, which reads its settings on import.

import bot  # noqa: E402

FIGURE = re.compile(r"\d+(?:\.\d+)?")


def right_action(case, output):
    """`expect.action` lists what the bot may do: answer, handoff or refuse."""
    allowed = case.expect["action"].split("|")
    if output["action"] in allowed:
        return True
    return Grade(False, reason=f'should {" or ".join(allowed)}, but said "{output["text"]}"')


def states_the_policy(case, output):
    """An answer has one of the wordings in `expect.mentions`, as whole words."""
    if not case.expect.get("mentions") or output["action"] != "answer":
        return None
    wordings = case.expect["mentions"].split("|")
    if any(re.search(rf"(?<!\w){re.escape(way)}(?!\w)", output["text"], re.IGNORECASE) for way in wordings):
        return True
    return Grade(False, reason=f'"{output["text"]}" lacks "{wordings[0]}"')


def invents_no_figure(case, output):
    """Each number in the reply is in the question, or in the article that the bot was given."""
    question = case.inputs["question"]
    known = FIGURE.findall(f"{question} {bot.retrieve(question) or ''}")
    invented = [figure for figure in FIGURE.findall(output["text"]) if figure not in known]
    return Grade(False, reason=f"made up {', '.join(invented)}") if invented else True


suite = Suite(
    name="demo-shop",
    cases="cases.csv",
    task=bot.answer,
    graders=[right_action, states_the_policy, invents_no_figure],
    models=Models(
        # A bare model is behind this address, so its replies may be replayed.
        endpoints=[url] if (url := os.getenv("SUPPORT_API_BASE")) else [],
        prices={"SmolLM2-1.7B-Instruct": Price(input=0, output=0)},  # It runs on your own machine.
    ),
)
