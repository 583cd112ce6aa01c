"""Differences between texts, shortened so that what differs stays in sight."""

import re
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

#: How many equal characters are kept on each side of a difference.
CONTEXT = 60

_MOST_LINES, _LINE_WIDTH, _MOST_WORDS = 60, 400, 2000


@dataclass(frozen=True, slots=True)
class LineDiff:
    text: str  # as in a unified diff, shortened
    added: int  # lines, counted before the shortening
    removed: int


def first_difference(one: str, other: str) -> int:
    """The length of the start that two texts share."""
    return bisect_left(range(min(len(one), len(other))), True, key=lambda n: one[: n + 1] != other[: n + 1])


def excerpts(one: str, other: str, most: int) -> tuple[str, str]:
    """Shorten two texts to about `most` characters each, leaving out first what they share."""
    if max(len(one), len(other)) <= most or one == other:
        return _cut(one, most), _cut(other, most)
    context = min(CONTEXT, most // 4)
    if skipped := max(0, first_difference(one, other) - context):
        one, other = f"…{one[skipped:]}", f"…{other[skipped:]}"
    words = [re.findall(r"\s+|\S{1,30}", text[: 30 * _MOST_WORDS])[:_MOST_WORDS] for text in (one, other)]
    sides = ["", ""]
    for tag, *bounds in SequenceMatcher(None, words[0], words[1]).get_opcodes():
        for n, (start, end) in enumerate((bounds[:2], bounds[2:])):
            part = "".join(words[n][start:end])
            if tag == "equal" and len(part) > 3 * context:
                part = f"{part[: context * bool(start)]} … {part[-context:]}"
            sides[n] += part
    one, other = (
        side + "…" * (len("".join(read)) < len(text))
        for side, read, text in zip(sides, words, (one, other), strict=True)
    )
    return _cut(one, most), _cut(other, most)


def line_diff(before: str, now: str) -> LineDiff:
    """Compare two texts line by line. A long diff keeps the first lines of both the old and the new text."""
    old, new = before.splitlines(), now.splitlines()
    lines: list[str] = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(1):
        lines.append(f"@@ line {group[0][3] + 1} @@")
        for tag, old_start, old_end, new_start, new_end in group:
            removed, added = old[old_start:old_end], new[new_start:new_end]
            if tag == "equal":
                lines += [f" {line}" for line in removed]
                continue
            for n in range(min(len(removed), len(added), _MOST_LINES)):
                removed[n], added[n] = excerpts(removed[n], added[n], _LINE_WIDTH)
            lines += [*(f"-{line}" for line in removed), *(f"+{line}" for line in added)]
    signs = Counter(line[0] for line in lines)
    shown = [_cut(line, _LINE_WIDTH + 2) for line in first_lines(lines, _MOST_LINES)]
    return LineDiff("\n".join(shown), signs["+"], signs["-"])


def first_lines(diff: list[str], most: int) -> list[str]:
    """About `most` lines of a diff, shared between its removed and its added lines, then "..." if any is cut."""
    edits = Counter(line[:1] for line in diff)
    room = {"-": max(most // 2, most - edits["+"]), "+": max(most // 2, most - edits["-"])}
    shown = []
    for line in diff:
        if (sign := line[:1]) in room:
            room[sign] -= 1
        if room.get(sign, min(room.values())) >= 0:
            shown.append(line)
    return shown + ["..."] * (len(shown) < len(diff))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
