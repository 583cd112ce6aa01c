"""The function under test, the same for each Python tool."""

import json
import os
from pathlib import Path

CONCURRENCY = int(os.environ["CONCURRENCY"])

if os.environ.get("OPENAI_BASE_URL"):
    from openai import AsyncOpenAI

    client = AsyncOpenAI()

    async def answer(question: str) -> str:
        messages = [{"role": "user", "content": question}]
        reply = await client.chat.completions.create(model="gpt-4o-mini", messages=messages)
        return reply.choices[0].message.content

elif os.environ["SYNC"]:

    def answer(question: str) -> str:
        return question.upper()

else:

    async def answer(question: str) -> str:
        return question.upper()


def rows() -> list[dict[str, str]]:
    return [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
