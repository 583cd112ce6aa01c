"""A grader counts as edited when what it decides could change, and not otherwise."""

import pytest

from backslide.provenance.functions import grader_fingerprint
from backslide.suite_file import load_suite

SUITE = """
import functools, os, re
import helpers
from backslide import Case, Suite

BANNED, PATTERN, URL, seen = ["sorry"], re.compile("a+"), os.environ["SERVICE"], []

def tidy(text):
    return text.strip()

def plain(case, output):
    seen.append(URL)
    return helpers.fold(tidy(output)) not in BANNED and not PATTERN.match(output)

def at_most(limit):
    return lambda case, output: len(output) < limit

def longer(case, output, least):
    return len(output) > least

class Counted:
    def __init__(self, word):
        self.word, self.calls = word, 0

    def __call__(self, case, output):
        self.calls += 1
        return self.word in output

checks = [plain, at_most(10), functools.partial(longer, least=2), Counted("yes")]
suite = Suite("s", [Case("a")], lambda: "text", checks, samples=1)
"""


def fingerprints(suite):
    return [grader_fingerprint(grader) for grader in suite.named_graders()]


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ('"sorry"', '"alas"', [0]),
        ('"a+"', '"b+"', [0]),
        ("text.strip()", "text.lstrip()", [0]),
        ("text.lower()", "text.upper()", [0]),
        ("at_most(10)", "at_most(11)", [1]),
        ("least=2", "least=3", [2]),
        ('"yes"', '"no"', [3]),
        ("self.word in", "self.word not in", [3]),
        ("def tidy(text):", "\n\ndef tidy(text: str):  # A comment.", []),
        ("samples=1", "samples=2", []),
    ],
)
def test_which_edits_count(project, monkeypatch, old, new, edited):
    helpers = "def fold(text):\n    return text.lower()\n"
    monkeypatch.setenv("SERVICE", "https://staging.example.com")
    project(suite__py=SUITE, helpers__py=helpers)
    before = fingerprints(load_suite("suite.py"))
    monkeypatch.setenv("SERVICE", "https://production.example.com")
    project(suite__py=SUITE.replace(old, new), helpers__py=helpers.replace(old, new))
    suite = load_suite("suite.py")
    suite.run(direct=True)
    assert [n for n, (a, b) in enumerate(zip(before, fingerprints(suite), strict=True)) if a != b] == edited
