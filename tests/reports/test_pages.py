import contextlib
import re
from dataclasses import replace

import httpx
import pytest
from provider import Provider

from backslide import Case, Suite, graders
from backslide.reports import explorer, history, html


@pytest.fixture(scope="module")
def report_page(story):
    return html.render(story.after)


@pytest.fixture(scope="module")
def history_page(story):
    return history.render(story.after.store, history.gather(story.after.store))


def listed(page):
    return page.locator(".case > summary > b").all_inner_texts()


def test_the_first_screen_has_the_verdict_the_category_and_the_cause(visit, report_page):
    page = visit(report_page, viewport={"width": 1280, "height": 720})
    for selector, words in {
        "h1": "Regression in billing",
        "tr.regressed": "100% → 0%",
        "#changes": "gpt-4o-mini-old -> gpt-4o-mini-new",
        "#changes ins": "private-desk",
        "#why .reasons": "routed: said Send it to sales",
        "#why .old": "Send it to billing",
        "#why .new": "Send it to sales",
    }.items():
        assert words in "".join(page.locator(selector).all_inner_texts())
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] <= 720
    # The Wilson interval of 7 passes in 7 starts at 64.57%.
    assert page.get_attribute("tr.regressed .was line", "x1") == "64.57%"
    assert page.get_attribute("tr.regressed .now line", "x2") == "35.43%"
    assert page.locator("#latency canvas").count() == 1


def test_a_flipped_case_shows_both_sides_and_their_calls(visit, report_page):
    page = visit(report_page)
    before, now = page.locator(".case[open] .side").all()
    assert before.locator("del").inner_text() == "billing"
    assert now.locator("ins").inner_text() == "sales"
    assert now.locator(".picks button").count() == 3
    now.locator(".picks button").last.click()
    assert now.locator("[aria-pressed=true]").get_attribute("title") == "This run, sample 2: fail"
    now.locator(".call summary").click()
    for words in ("✗ routed", "Billing goes to private-desk.", "forward", "gpt-4o-mini-new"):
        assert words in now.inner_text()


def test_filters_and_search_work_by_keyboard(visit, report_page):
    page = visit(report_page)
    assert listed(page) == [f"billing-{n}" for n in range(5)]
    page.keyboard.press("/")
    page.keyboard.type("TO SALES, private-input-3")
    assert listed(page) == ["billing-3"]
    page.fill("#search", "")
    page.focus("[data-category=outage]")
    page.keyboard.press("Enter")
    assert listed(page) == [f"outage-{n}" for n in range(5)]
    page.locator(".case > summary").last.press("Enter")
    assert (
        "Send it to outage, private-input-4" in page.locator(".case").last.locator(".side").last.inner_text()
    )
    page.select_option("#check", "routed")
    assert page.inner_text("#count") == "0 of 10 cases"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_pages_fit_a_phone_and_keep_their_contrast(visit, report_page, history_page, scheme):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    colours = """nodes => nodes.map(node => {
        let under = node;
        while (getComputedStyle(under).backgroundColor === 'rgba(0, 0, 0, 0)') under = under.parentElement;
        return [getComputedStyle(node).color, getComputedStyle(under).backgroundColor];
    })"""
    for text in (report_page, history_page):
        page = visit(text, viewport={"width": 360, "height": 700}, color_scheme=scheme)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        ground = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (ground < 0.2) == (scheme == "dark")
        for pair in page.locator("main :is(p, b, a, span, td, th, dd, ins, del, button)").evaluate_all(
            colours
        ):
            low, high = sorted(map(luminance, pair))
            assert high / low >= 4.5, pair


def test_the_address_opens_a_case_and_keeps_the_filters(visit, report_page):
    page = visit(report_page)
    address = page.url
    page.goto(f"{address}#case=outage-3")
    page.locator("[data-case=outage-3][open]").wait_for()
    assert page.locator(".case[open] > summary > b").all_inner_texts() == ["outage-3"]
    page.wait_for_function(
        "() => document.querySelector('.case[open]').getBoundingClientRect().top < innerHeight / 2"
    )
    page.select_option("#category", "billing")
    page.fill("#search", 'forward "private-input-2"')
    page.reload()
    assert (listed(page), page.input_value("#category")) == (["billing-2"], "billing")
    page.locator(".call mark").first.wait_for(state="attached")
    assert set(page.locator(".case mark").all_text_contents()) == {"forward", "private-input-2"}
    assert "Call by task → forward" in page.inner_text(".case")
    page.click("text=Read all 5")
    page.wait_for_function("() => !document.getElementById('search').value")
    assert len(listed(page)) == 5
    page.locator(".case > summary").last.click()
    assert page.url == f"{address}#case=billing-4"
    page.goto(f"{address}#case=sealed-0")
    page.locator("#missing").wait_for()


def test_long_outputs_show_their_difference_and_objects_are_indented(visit, tmp_path):
    word, name = ["kept"], "a+b & c/" + "long-" * 12

    def task(order):
        return "Filler text. " * 1500 + f"The promise is {word[0]}."

    order = {"note": 'Say "hi"\nthen stop', "number": 2**63 + 1, "items": ["tent"] * 9}
    suite = Suite("s", [Case(name, "c", {"order": order})], task, [lambda case, output: "kept" in output])
    before = suite.run(store=tmp_path, direct=True)
    word[0] = "broken"
    page = visit(html.render(suite.run(store=tmp_path, direct=True, baseline=before)))
    assert "promise is kept" in page.inner_text("#why .old") and "is broken" in page.inner_text("#why .new")
    page.click(".to-case")
    page.locator(".case[open] ins").wait_for()
    assert (page.inner_text(".case del"), page.inner_text(".case ins")) == ("kept", "broken")
    assert page.is_hidden("#missing")
    assert '"note": "Say "hi"\n  then stop",\n  "number": 9223372036854775809' in page.inner_text(".fields")
    assert page.locator(".case > summary > b").evaluate("name => name.scrollWidth <= name.clientWidth")


def test_history_opens_on_the_latest_runs_and_reads_by_keyboard(visit, story):
    found = history.gather(story.after.store)
    page = visit(history.render(story.after.store, found), viewport={"width": 360, "height": 700})
    page.focus("#charts [role=slider]")
    page.keyboard.press("ArrowLeft")
    assert re.fullmatch(r"run 1 · \d{4}-\d\d-\d\d.*: 100%", page.inner_text("#charts .heading span"))
    assert found.runs[0].started_at[:10] in page.inner_text("#runs")
    assert "compare it with the last that passed" in page.inner_text("#next")
    many = replace(
        found,
        runs=[replace(found.runs[0], run_id=f"r{n}", with_holdout=False) for n in range(30)] + found.runs,
    )
    page = visit(history.render(story.after.store, many), viewport={"width": 360, "height": 700})
    name, *_, latest = (
        cell.bounding_box() for cell in page.locator("#list tr").first.locator("th, td").all()
    )
    assert 0 < name["x"] < name["x"] + name["width"] < latest["x"] < 360 - latest["width"]
    assert "a dotted line of their own" in page.inner_text("#trends")


def test_hostile_text_stays_text(visit, hostile):
    page = visit(html.render(hostile))
    page.locator(".case > summary").last.click()
    shown = page.locator(".case").last.locator(".side").last.locator(".text").text_content()
    assert shown == f"bad {hostile.text}"
    other = visit(history.render(hostile.store, history.gather(hostile.store)))
    for each in (page, other):
        assert each.locator("img, i, u, s, a[href^=http]").count() == 0
        assert hostile.category in each.inner_text("main") and "<s>@suite" in each.title()
        assert each.locator("script").count() == 2


def test_a_large_run_is_shortened_and_says_so(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MOST_CASES", 400)
    cases = [Case(f"c{n:03}", f"k{n % 12}", {"n": n}) for n in range(450)]
    suite = Suite(
        "s",
        cases,
        lambda n: "x" * (50_000 if n == 7 else 5),
        [lambda case, output: len(output) < 9],
        samples=1,
    )
    page = visit(html.render(suite.run(store=tmp_path, direct=True)))
    assert listed(page) == ["c007"]
    assert page.inner_text(".text").endswith("x [… shortened by 40,000 characters]")
    assert "The 50 cases that changed and failed least are not listed" in page.inner_text("#cases")
    page.click("#all-categories")
    assert page.locator("[data-category]:visible").count() == 12
    page.click("#show label:has([value=all])")
    page.click("#more")
    assert len(listed(page)) == 50


def test_history_shows_categories_cases_and_the_change_of_model(visit, history_page):
    page = visit(history_page)
    assert page.locator("#charts h3").all_inner_texts() == ["All cases", "billing", "outage"]
    readings = page.locator("#charts .heading span").all_inner_texts()
    assert [reading.rpartition(": ")[2] for reading in readings] == ["42%", "0%", "100%"]
    assert page.locator("#list tr").first.locator("th, td").all_inner_texts() == [
        "billing-0\nbilling",
        "3/3",
        "0/3",
    ]
    assert page.inner_text("#count") == "5 of 10 cases"
    assert "gpt-4o-mini-old → gpt-4o-mini-new" in page.inner_text("#runs")
    page.click("#measure label:has([value=latency])")
    assert page.locator("#charts canvas").first.get_attribute("aria-label") == "Latency of All cases, by run"


def test_judges_their_calls_and_pictures_in_prompts_are_shown(visit, tmp_path, monkeypatch):
    def ask(n):
        picture = [{"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/cat.png"}}]
        turns = [{"role": "user", "content": f"turn {place}"} for place in range(9)]
        body = {"model": "m", "messages": [*turns, {"role": "user", "content": picture}]}
        return httpx.post(f"{provider.url}/chat/completions", json=body).json()["choices"][0]["message"]

    with Provider(lambda body: '{"reason": "It is curt.", "pass": false}') as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        judge = graders.judge("Is it polite?", model="openai/gpt-4o-mini")
        report = Suite("s", [Case("a", "c", {"n": 1})], ask, [judge], samples=1).run(
            store=tmp_path, direct=True
        )
    page = visit(html.render(report))
    assert "never checked" in page.inner_text("#rates")
    for call in page.locator(".call summary").all():
        call.click()
    for words in ("It is curt.", "Is it polite?", "turn 0", "5 earlier turns left out", "turn 8", "cat.png"):
        assert words in page.inner_text(".side")


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_run_with_no_grade_or_no_sample_still_has_every_report(visit, cli, tmp_path, monkeypatch, error):
    def fail(*_):
        raise error("no")

    if error is KeyboardInterrupt:
        monkeypatch.setattr("backslide.flows.evaluate.sample_shard", fail)
    with contextlib.suppress(KeyboardInterrupt):
        Suite("s", [Case("a", "c", {"n": 1})], lambda n: "", [fail]).run(direct=True)
    result = cli("report", "--html", "r.html", "--markdown", "r.md", "--junit", "r.xml", "--include-text")
    assert result.code == 0, result.err
    assert visit((tmp_path / "r.html").read_text()).inner_text("h1").startswith("Could not tell")
    assert "COULD NOT TELL" in (tmp_path / "r.md").read_text()
    assert "<error " in (tmp_path / "r.xml").read_text()
