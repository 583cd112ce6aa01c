import csv
import runpy

import pytest

from backslide.demo import PROMPTS, SHOP
from backslide.demo.recordings import DemoReplies, request_key


@pytest.fixture(scope="session")
def questions():
    return {
        row["id"]: row["question"] for row in csv.DictReader((SHOP / "cases.csv").read_text().splitlines())
    }


@pytest.fixture(scope="session")
def body_of(questions):
    """What the bot sends for a case under one of the prompts."""
    bot = runpy.run_path(str(SHOP / "bot.py"))
    return lambda prompt, case: {
        "model": "SmolLM2-1.7B-Instruct",
        "messages": bot["conversation"](PROMPTS[prompt].read_text(), questions[case]),
        **bot["SAMPLING"],
    }


@pytest.fixture(scope="session")
def recorded(body_of):
    """The recordings' line for a case under one of the prompts."""
    requests = DemoReplies().requests
    return lambda prompt, case: requests[request_key(body_of(prompt, case))]
