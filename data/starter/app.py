"""A stand-in for your application: it routes a support ticket to a team.

Set MODEL to any LiteLLM model to have a model decide. Without it the prompt's keywords do, so this runs with no key.
"""

import os
import re
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path


def page_for_real(message: str) -> None:
    raise RuntimeError(f"This would have woken someone up: {message}")


# A tool with a side effect. The suite swaps it for each sample.
pager: ContextVar[Callable[[str], None]] = ContextVar("pager", default=page_for_real)


def route(ticket: str) -> str:
    prompt = (Path(__file__).parent / "prompt.txt").read_text(encoding="utf-8")
    team = ask_model(prompt, ticket) if os.environ.get("MODEL") else match_keywords(prompt, ticket)
    if team == "outage":
        pager.get()(ticket)
    return team


def ask_model(prompt: str, ticket: str) -> str:
    import litellm

    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": ticket}]
    reply = litellm.completion(model=os.environ["MODEL"], messages=messages)
    return reply.choices[0].message.content.strip().lower()


def match_keywords(prompt: str, ticket: str) -> str:
    for team, keywords in re.findall(r"^- (\w+): (.+)$", prompt, re.MULTILINE):
        if any(keyword in ticket.lower() for keyword in keywords.split(", ")):
            return team
    return "other"
