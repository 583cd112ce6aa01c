from contextlib import contextmanager

import app

from backslide import Gate, Grade, Suite, graders


@contextmanager
def sandbox(case):
    """Wraps each sample. Samples run side by side, so swap tools through a context variable, not a global."""
    pages = []
    token = app.pager.set(pages.append)
    try:
        yield pages
    finally:
        app.pager.reset(token)


def pages_only_for_outages(case, output, sample):
    paged = bool(sample.sandbox)
    return Grade(paged == (case.expect["output"] == "outage"), reason="paged" if paged else "did not page")


suite = Suite(
    name="tickets",
    cases="cases.csv",
    task=app.route,
    graders=[graders.exact_match(), pages_only_for_outages],
    sandbox=sandbox,
    gate=Gate(max_drop=5),
)
