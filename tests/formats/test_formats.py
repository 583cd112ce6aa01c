"""What a release stored must open in every later one. Add an archive for a new format, and never remake one.

Each is a project of 16 sums, 2 of them held out, with its baseline, labels, calibration and store. The store has
the accepted run (packed), a run in which the model gave up on every product, and the calibration's run.
"""

import shutil
from pathlib import Path

import pytest

from backslide.calibration.labels import read_items
from backslide.store.compaction import compact
from backslide.store.files import Store


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("format-*.zip")), ids=lambda path: path.stem, autouse=True
)
def unpacked(request, project, monkeypatch):
    shutil.unpack_archive(request.param, project())
    monkeypatch.setenv("OPENAI_BASE_URL", Path("endpoint.txt").read_text())
    monkeypatch.setenv("OPENAI_API_KEY", "none")


def test_the_runs_open_whole(cli, sql):
    first, second = sql("from runs join run_metrics using (run_id) where suite = 'sums' order by started_at")
    assert [(run["verdict"], run["samples"], run["pass_rate"]) for run in (first, second)] == [
        ("pass", 32, 1),
        ("regression", 32, 0.5),
    ]
    assert sql("select category from regressions where regressed") == [{"category": "times"}]
    assert sql(f"select count(*) as n from grades where run_id = '{first['run_id']}'") == [{"n": 14 * 2 * 4}]
    assert "I am unsure" in cli("show", second["run_id"], "--case", "times3").out
    assert cli("report", second["run_id"], "--html", "run.html").code == cli("history", "suite.py").code == 0
    assert cli("compare", first["run_id"], second["run_id"]).code == 1


def test_the_baseline_and_recordings_still_fit_the_suite(cli):
    """This also holds the hashes of cases, graders and requests steady."""
    result = cli("run", "suite.py", "--direct", "--offline", "--holdout", "--json").json
    assert (result["verdict"], result["paired_cases"], result["changes"]) == ("pass", 16, []), result[
        "findings"
    ]
    assert [(row["calls"], row["replayed_calls"]) for row in result["spend"]] == [(32, 32), (32, 32)]
    assert result["judges"][0]["kappa"] == 1


def test_the_labels_are_all_there():
    items = read_items(Path("sums.labels.jsonl"))
    assert [item.truth for item in items] == [item.output.isdigit() for item in items]
    assert len(items) == 10


def test_old_and_new_runs_are_read_and_packed_together(cli, sql):
    counts = "select count(*) as samples, count(distinct run_id) as runs from raw.results where probe is null"
    [before] = sql(counts)
    cli("run", "suite.py", "--direct", "--offline", "--holdout")
    [after] = sql(counts)
    assert after["runs"] > before["runs"] and after["samples"] >= before["samples"] + 32
    assert compact(Store(), wait=0).problems == []
    assert (sql(counts), cli("store", "check").code) == ([after], 0)
