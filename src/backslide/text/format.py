"""Figures as reports and messages print them. An unknown figure is never printed as zero."""

from datetime import datetime


def one_line(text: str, most: int = 200) -> str:
    """Join the lines of a text, and cut it to `most` characters."""
    text = " ".join(text[: 4 * most].split())
    return text if len(text) <= most else f"{text[: most - 3]}..."


def percent(rate: float | None) -> str:
    """A whole percentage, as in "83%". A rate is never rounded to 0% or 100%."""
    if rate is None:
        return "-"
    whole = f"{rate:.0%}"
    if whole in ("0%", "100%") and 1e-9 < rate < 1 - 1e-9:
        return "<1%" if rate < 0.5 else ">99%"
    return whole


def fine_percent(rate: float) -> str:
    """A percentage with up to one decimal, as in "83.3%"."""
    return f"{round(rate * 100, 1):g}%"


def points(difference: float) -> str:
    """The size of a difference between two rates, as in "12.5 points"."""
    size = round(difference * 100, 1)
    return f"{size:g} point{'' if size == 1 else 's'}"


def p_value(p: float | None) -> str:
    """Two significant digits. Sentences and tables both use this, so that they agree."""
    return "-" if p is None else f"{p:.2g}" if p else "<1e-300"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if amount < 1e-5:
        return "<$0.00001" if amount else "$0"
    return f"${amount:,.{2 if amount >= 1 else 4 if amount >= 1e-3 else 5}f}"


def duration(ms: float | None) -> str:
    return (
        "-" if ms is None else f"{ms / 1000:.1f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 1 else "<1 ms"
    )


def iso_time(utc: datetime) -> str:
    return utc.isoformat(timespec="seconds") + "Z"
