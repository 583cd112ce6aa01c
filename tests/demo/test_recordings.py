import httpx
import pytest

from backslide.demo import PROMPTS
from backslide.demo.folder import copy_shop
from backslide.demo.server import recorded_model


@pytest.fixture
def post():
    with recorded_model() as server, httpx.Client(base_url=server.url, trust_env=False) as client:
        yield lambda body: client.post("chat/completions", json=body)


def test_each_case_has_its_first_samples_under_each_prompt(recorded, questions):
    assert min(len(recorded(prompt, case)["replies"]) for prompt in PROMPTS for case in questions) >= 3


def test_replies_come_in_turn_and_cycle(body_of, recorded, post):
    line = recorded("after", "escalate-05")
    got = [post(body_of("after", "escalate-05")).json() for _ in line["replies"] * 2]
    assert [(one["choices"][0]["message"]["content"], one["usage"]["completion_tokens"]) for one in got] == [
        (reply["text"], reply["tokens"]) for reply in line["replies"] * 2
    ]
    assert got[0]["usage"]["prompt_tokens"] == line["prompt_tokens"]


@pytest.mark.parametrize("change", [{"temperature": 1}, {"max_tokens": 5}, {"messages": []}])
def test_no_recording_stands_in_for_another_request(body_of, post, change):
    response = post(body_of("before", "figure-01") | change)
    assert response.status_code == 403
    assert "SUPPORT_MODEL" in response.json()["error"]["message"]


def test_a_version_check_learns_the_model(post):
    body = {"model": "x", "messages": [{"role": "user", "content": "Reply with OK."}], "max_tokens": 16}
    assert post(body).json()["model"] == "SmolLM2-1.7B-Instruct-Q4_0"


def test_a_copy_overwrites_nothing(tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "prompt.txt").write_text("mine")
    (tmp_path / "shop-2").write_text("mine too")
    assert copy_shop(tmp_path / "shop") == tmp_path / "shop-3"
    assert (tmp_path / "shop-3" / "help" / "returns.md").is_file()
    assert [path.read_text() for path in (tmp_path / "shop").iterdir()] == ["mine"]
    assert (tmp_path / "shop-2").read_text() == "mine too"
