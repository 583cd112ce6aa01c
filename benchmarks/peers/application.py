"""The function under test, the same for each Python tool."""

import json
import os
from pathlib import Path

CONCURRENCY, SAMPLES, CALLS = (int(os.environ[name]) for name in ("CONCURRENCY", "SAMPLES", "CALLS"))


def turns(question: str) -> list[str]:
    """What is sent, call by call. Each call also carries the conversation so far, as an agent's does."""
    return [*(f"Step {n} of {question}" for n in range(1, CALLS)), question]


if os.environ.get("OPENAI_BASE_URL"):
    from openai import AsyncOpenAI

    client = AsyncOpenAI()

    async def answer(question: str) -> str:
        messages = []
        for turn in turns(question):
            messages.append({"role": "user", "content": turn})
            reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
        return messages[-1]["content"]

elif os.environ["SYNC"]:

    def answer(question: str) -> str:
        return question.upper()

else:

    async def answer(question: str) -> str:
        return question.upper()


def rows() -> list[dict[str, str]]:
    return [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
