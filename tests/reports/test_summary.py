import json

from backslide.gate.decision import FindingStatus
from backslide.states import Verdict


def columns(report, view):
    return set(report.frame(view).columns) - {"run_id"}


def test_the_summary_is_typed(story):
    summary = story.after.summary
    assert summary.verdict is Verdict.REGRESSION
    worst = summary.categories_worst_first[0]
    assert (worst.mark, [worst.category]) == (FindingStatus.REGRESSED, summary.blocked_categories)
    assert worst.change == worst.paired_rate - worst.baseline_rate < 0
    assert summary.worse[0].category == worst.category


def test_the_dict_is_plain_and_has_every_column_of_its_views(story):
    found = story.after.to_dict()
    assert repr(json.loads(json.dumps(found))) == repr(found)
    assert columns(story.after, "run_metrics") <= found.keys()
    assert columns(story.after, "category_metrics") <= found["categories"][0].keys()
    assert columns(story.after, "grader_metrics") <= found["checks"][0].keys()
    assert columns(story.after, "spend") == found["spend"][0].keys()
