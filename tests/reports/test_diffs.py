from os.path import commonprefix

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backslide.baseline.changes import _first_departure, _samples
from backslide.text.diff import excerpts, first_difference, first_lines, line_diff


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text("ab", max_size=9), st.text("ab", max_size=9))
def test_the_first_difference_ends_the_common_prefix(one, other):
    assert first_difference(one, other) == len(commonprefix([one, other]))  # noqa: RUF071


@pytest.mark.parametrize("filler", ["Some words. ", "字", "x"])
def test_each_edit_in_a_long_line_is_shown(filler):
    part = filler * (900 // len(filler))
    diff = line_diff(f"{part} 30 days {part} always {part}", f"{part} 14 days {part} never {part}")
    _, old, new = diff.text.splitlines()
    assert "30 days" in old and "always" in old and "14 days" in new and "never" in new
    assert max(len(old), len(new)) < 410


def test_a_rewritten_prompt_shows_both_sides_and_counts_every_line():
    diff = line_diff("\n".join(f"old {n}" for n in range(80)), "\n".join(f"new {n}" for n in range(81)))
    assert (diff.added, diff.removed) == (81, 80)
    assert first_lines(diff.text.splitlines(), 4) == [
        "@@ line 1 @@",
        "-old 0",
        "-old 1",
        "+new 0",
        "+new 1",
        "...",
    ]


def test_text_added_at_the_end_is_shown():
    old, new = excerpts("word " * 800, "word " * 800 + "Sorry.", 180)
    assert new.endswith("word Sorry.") and old.endswith("word ")


@pytest.mark.parametrize(
    ("before", "now", "changed"),
    [
        (" ".join(f"p{n}...r" for n in range(9)), " ".join(f"p{n}...r" for n in (*range(8), 99)), "p99"),
        ("a...r1 b...r | a...r2 c...r", "a...r1 b...r | a...r2 d...r", "d"),
        ("a...r1 b...r | a...r2 c...r", "a...r2 c...r | a...r1 b...r", None),
        ("a...r1 b...r", "a...r2 c...r", None),  # after another reply
        ("a...r b...r", "b...r a...r", None),  # concurrent calls
    ],
)
def test_a_request_has_changed_if_the_same_replies_led_to_another(before, now, changed):
    found = _first_departure(_samples(before), _samples(now))
    assert (found and found[1].prompt) == changed
