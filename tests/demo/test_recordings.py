import csv
import json
import runpy

import httpx
import pytest

from backslide.demo import PROMPTS, RECORDINGS, SHOP
from backslide.demo.folder import copy_shop
from backslide.demo.recordings import request_key
from backslide.demo.server import recorded_model

ABOUT, *REQUESTS = map(json.loads, RECORDINGS.read_text().splitlines())
CASES = {row["id"]: row for row in csv.DictReader((SHOP / "cases.csv").read_text().splitlines())}


@pytest.fixture(scope="module")
def bot():
    return runpy.run_path(str(SHOP / "bot.py"))


@pytest.fixture
def post():
    with recorded_model() as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        yield lambda body: client.post("chat/completions", json=body)


def request(bot, prompt, case):
    messages = bot["conversation"](PROMPTS[prompt].read_text(), CASES[case]["question"])
    return {"model": ABOUT["model"], "messages": messages, **bot["SAMPLING"]}


def test_the_recordings_are_of_what_the_bot_sends_today(bot):
    sent = {(prompt, case): request_key(request(bot, prompt, case)) for prompt in PROMPTS for case in CASES}
    assert {(line["prompt"], line["case"]): line["key"] for line in REQUESTS} == sent
    assert len(set(sent.values())) == 120
    assert {len(line["replies"]) for line in REQUESTS} == {ABOUT["replies"]}


def test_replies_come_in_turn_and_cycle(bot, post):
    line = next(line for line in REQUESTS if (line["prompt"], line["case"]) == ("after", "escalate-05"))
    got = [post(request(bot, "after", "escalate-05")).json() for _ in range(32)]
    assert [(one["choices"][0]["message"]["content"], one["usage"]["completion_tokens"]) for one in got] == [
        (reply["text"], reply["tokens"]) for reply in line["replies"] * 2
    ]
    assert got[0]["usage"]["prompt_tokens"] == line["prompt_tokens"]


@pytest.mark.parametrize("change", [{"temperature": 1}, {"max_tokens": 5}, {"messages": []}])
def test_no_recording_stands_in_for_another_request(bot, post, change):
    response = post(request(bot, "before", "figure-01") | change)
    assert response.status_code == 403
    assert "SUPPORT_MODEL" in response.json()["error"]["message"]


def test_a_version_check_learns_the_model(post):
    body = {"model": "x", "messages": [{"role": "user", "content": "Reply with OK."}], "max_tokens": 16}
    assert post(body).json()["model"] == "SmolLM2-1.7B-Instruct"


def test_a_copy_overwrites_nothing(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "prompt.txt").write_text("mine")
    (tmp_path / "shop-2").write_text("mine too")
    assert copy_shop(tmp_path / "shop") == tmp_path / "shop-3"
    assert (tmp_path / "shop-3" / "help" / "returns.md").is_file()
    assert [path.read_text() for path in (tmp_path / "shop").iterdir()] == ["mine"]
    assert (tmp_path / "shop-2").read_text() == "mine too"
