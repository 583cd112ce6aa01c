"""The application of the live trial, which names the topic of a shop's messages, and its suite."""

import os
from pathlib import Path

import httpx

from backslide import Models, Price, Suite

MODEL, URL = "SmolLM2-1.7B-Instruct", os.environ["TRIAL_URL"]
client = httpx.Client(base_url=URL, timeout=600, trust_env=False)


def topic(message: str) -> str:
    messages = [
        {"role": "system", "content": (Path(__file__).parent / "prompt.txt").read_text(encoding="utf-8")},
        {"role": "user", "content": f"Message: {message}\nTopic:"},
    ]
    body = {"model": MODEL, "messages": messages, "temperature": 0, "max_tokens": 1}  # A topic is one token.
    return (
        client.post("chat/completions", json=body)
        .raise_for_status()
        .json()["choices"][0]["message"]["content"]
    )


def right_topic(case, output):
    return output.strip().lower() == case.expect["topic"]


suite = Suite(
    name="topics",
    cases="cases.csv",
    task=topic,
    graders=[right_topic],
    concurrency=1,
    timeout=600,
    models=Models(endpoints=[URL], prices={MODEL: Price(input=0, output=0)}),
)
