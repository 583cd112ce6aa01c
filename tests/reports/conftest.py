import shutil
from dataclasses import dataclass

import httpx
import pytest
from browsers import browser  # noqa: F401
from provider import KEY, Provider, Reply, last_message

from backslide import Case, Gate, Grade, Suite

HOSTILE = (
    '</script><img src="http://127.0.0.1:9/x" onerror="document.title=1"><!-- @octocat #12 ![i](http://127.0.0.1:9/y) '
    "www.example.com :tada: a|b \\| `` **bold** &amp; \x1b[31m \x00 \uffff ]]>\n```\n::error::boom ##[group]x\n# title"
)


@dataclass
class Story:
    """A prompt edit that breaks billing: two runs, with two billing cases in the hold-out."""

    suite: Suite
    before: object
    after: object


def tell(store, provider, name="support"):
    prompt = ["Route tickets.\nBilling goes to billing."]

    def route(ticket):
        messages = [{"role": "system", "content": prompt[0]}, {"role": "user", "content": ticket}]
        body = {"model": "gpt-4o-mini", "messages": messages}
        reply = client.post(f"{provider.url}/chat/completions", json=body).json()
        return reply["choices"][0]["message"]["content"]

    def routed(case, output):
        return Grade(output.startswith(f"Send it to {case.category}"), reason=f"said {output[:16]}")

    cases = [
        Case(f"{category}-{n}", category, {"ticket": f"{category} private-input-{n}"})
        for category in ("billing", "outage")
        for n in range(5)
    ] + [Case(f"sealed-{n}", "billing", {"ticket": f"billing sealed-{n}"}, holdout=True) for n in range(2)]
    suite = Suite(name, cases, route, [routed], gate=Gate(second_look=False))
    with httpx.Client(headers={"Authorization": f"Bearer {KEY}"}) as client:
        before = suite.run(store=store, direct=True, holdout=True)
        prompt[0] = "Route tickets.\nBilling goes to private-desk."
        provider.served_model = "gpt-4o-mini-new"
        return Story(suite, before, suite.run(store=store, direct=True, holdout=True, baseline=before))


def answer(body):
    category, rest = last_message(body).split()
    if category == "billing" and "private-desk" in body["messages"][0]["content"]:
        return Reply(
            f"Send it to sales, {rest}", tool_calls=[{"name": "forward", "arguments": {"to": "sales"}}]
        )
    return f"Send it to {category}, {rest}"


@pytest.fixture(scope="package")
def story(tmp_path_factory):
    with Provider(answer, served_model="gpt-4o-mini-old") as provider:
        return tell(tmp_path_factory.mktemp("story"), provider)


@pytest.fixture(scope="package")
def hostile(tmp_path_factory):
    """A regression in which every name, input, output, reason and error is hostile text."""
    store, broken = tmp_path_factory.mktemp("hostile"), []

    def task(text):
        if broken and text.startswith("0"):
            raise ValueError(HOSTILE)
        return f"{'bad' if broken else 'good'} {HOSTILE}"

    def check(case, output):
        return {"<b>|@check": Grade(output.startswith("good"), reason=HOSTILE)}

    category = "<i>x</i>|@team [a](http://127.0.0.1:9/z)"
    cases = [Case(f"`{n}`|<u>@user", category, {"text": f"{n} {HOSTILE}"}) for n in range(6)]
    suite = Suite("<s>@suite", cases, task, [check], gate=Gate(second_look=False))
    before = suite.run(store=store, direct=True)
    broken.append(True)
    report = suite.run(store=store, direct=True, baseline=before)
    report.text, report.category = HOSTILE, category
    return report


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


@pytest.fixture
def actionlint():
    return program("actionlint")


@pytest.fixture
def visit(browser, tmp_path):  # noqa: F811
    """Opens a page's text from a file. An error, a broken policy or any request fails the test."""
    pages, problems = [], []

    def open_page(html, **settings):
        (file := tmp_path / f"page-{len(pages)}.html").write_text(html, encoding="utf-8")
        pages.append(page := browser.new_page(**settings))
        page.set_default_timeout(15_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == file.as_uri() or problems.append(request.url))
        page.goto(file.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []
