"""A grader counts as edited when what it decides could change, and not otherwise."""

import pytest

from backslide.grade import Grader
from backslide.provenance.functions import grader_fingerprint
from backslide.suite_file import load_suite

SUITE = """
import decimal, functools, os, re, types
import pydantic
import helpers
from backslide import Case, Suite, graders

BANNED, PATTERN, URL, seen = ["sorry"], re.compile("a+"), os.environ["SERVICE"], []

sent = []

def task():
    sent.append("mail")
    return "text"

def tidy(text):
    return text.strip()

def plain(case, output):
    seen.append((URL, len(sent)))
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

class MaxLength:
    def __init__(self, most):
        self._most = most

    def __call__(self, case, output):
        from helpers import weigh

        return weigh(output) < self._most + MARGIN

class Reply(pydantic.BaseModel):
    text: str

    @pydantic.field_validator("text")
    @classmethod
    def is_calm(cls, text):
        assert "!" not in text

WORDS = ["refund"]
LIMITS, UNUSED = types.SimpleNamespace(most=100), None

def mentions(case, output):
    found = {}
    found[WORDS[0]] = WORDS[0] in output[: LIMITS.most]
    return found

MARGIN = decimal.Decimal("0.5")
checks = [plain, at_most(10), functools.partial(longer, least=2), Counted("yes")]
checks += [MaxLength(5), graders.json_schema(Reply), mentions, graders.forbids("a-rather-long-model-name")]
suite = Suite("s", [Case("a")], task, checks, samples=1)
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
        ("MaxLength(5)", "MaxLength(500)", [4]),
        ('"0.5"', '"0.7"', [4]),
        ("len(text)", "len(text.split())", [4]),
        ('"!" not in', '"?" not in', [5]),
        ('"refund"', '"return"', [6]),
        ("most=100", "most=200", [6]),
        ("samples=1", "samples=2", []),
    ],
)
def test_which_edits_count(project, monkeypatch, old, new, edited):
    helpers = "def fold(text):\n    return text.lower()\ndef weigh(text):\n    return len(text)\n"
    monkeypatch.setenv("SERVICE", "https://staging.example.com")
    project(suite__py=SUITE, helpers__py=helpers)
    before = fingerprints(load_suite("suite.py"))
    monkeypatch.setenv("SERVICE", "https://production.example.com")
    monkeypatch.setenv("APP_MODEL", "a-rather-long-model-name")
    project(suite__py=SUITE.replace(old, new), helpers__py=helpers.replace(old, new))
    suite = load_suite("suite.py")
    suite.run(direct=True)
    assert [n for n, (a, b) in enumerate(zip(before, fingerprints(suite), strict=True)) if a != b] == edited


word, limit = "left over from a loop", 3


def shadowing(case, output):
    return [word.lower() for word in output] and [limit.lower() for limit in output] and limit


def test_a_comprehensions_variable_is_not_taken_for_a_global(monkeypatch):
    """Python 3.11 and 3.12 compile comprehensions differently, and must agree on these."""
    before = grader_fingerprint(Grader(shadowing, "g"))
    monkeypatch.setitem(globals(), "word", "another")
    assert grader_fingerprint(Grader(shadowing, "g")) == before
    monkeypatch.setitem(globals(), "limit", 4)
    assert grader_fingerprint(Grader(shadowing, "g")) != before
