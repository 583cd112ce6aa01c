"""How long the HTML report of a large run takes to write and to open in Chromium.

python benchmarks/report_page.py [CASES]
"""

import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from backslide import Case, Gate, Grade, Suite, Usage
from backslide.reports.html import render

WORDS = [f"word{number}" for number in range(2000)]
_chance = random.Random(0)


def answer(question: str) -> tuple[str, Usage]:
    """About 1,000 characters, never the same twice."""
    return " ".join(_chance.choices(WORDS, k=120)), Usage(model="m", output_tokens=120, cost_usd=0.001)


def opens_well(case: Case, output: str) -> Grade:
    return Grade(not output.startswith("word9"), reason=f"opens with {output[:8]}")


def main(count: int) -> None:
    cases = [Case(f"case-{n}", f"category-{n % 20}", {"question": f"Question {n}?"}) for n in range(count)]
    suite = Suite("large", cases, answer, [opens_well], gate=Gate(second_look=False))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        store, file = Path(folder, "store"), Path(folder, "report.html")
        report = suite.run(store=store, direct=True, baseline=suite.run(store=store, direct=True))
        wall, cpu = time.perf_counter(), time.process_time()
        file.write_text(render(report), encoding="utf-8")
        print(f"{count:,} cases x 3 samples, and as many in the baseline: {file.stat().st_size / 1e6:.1f} MB")
        print(f"write: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU")
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        wall = time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_selector(".side")
        used = {row["name"]: row["value"] for row in tools.send("Performance.getMetrics")["metrics"]}
        print(f"open: {time.perf_counter() - wall:.2f} s, {used['ProcessTime']:.2f} s of the renderer's CPU")
        wall = time.perf_counter()
        page.fill("#search", "word1999 word7")
        print(f"search: {time.perf_counter() - wall:.2f} s, {page.inner_text('#count')}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
