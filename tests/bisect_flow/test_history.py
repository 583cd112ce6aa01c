"""Bisect on real repositories: the shapes of history, and what it must leave alone."""

import json
import os
import signal
import subprocess
import sys
import time

import httpx
import pytest

from backslide.flows.runtime.local_server import local_server


def verdicts(result, **wanted):
    steps = [step for step in result["steps"] if wanted.items() <= step.items()]
    return {step["commit"]: step["verdict"] for step in steps}


def contents(root):
    files = (path for path in root.rglob("*") if path.is_file() and ".backslide" not in path.parts)
    return {path: path.read_bytes() for path in files}


def test_defaults_come_from_the_baseline_and_the_blocked_run(repo, cli, sql, monkeypatch):
    repo.start({"prompt.txt": "late torn"})
    repo.write({"prompt.txt": ""})  # Accepted before it is committed, so the baseline names a bad commit.
    cli("run", "suite.py", "--direct", "--samples", 10)
    assert cli("accept", "suite.py").code == 0
    good = repo.commit()
    repo.commit()
    planted = repo.commit({"prompt.txt": "late torn"}, "Shorten the prompt")
    repo.commit()
    blocked = cli("run", "suite.py", "--direct", "--json")
    assert blocked.code == 1
    runs = sql("from runs order by run_id")

    repo.commit({"notes.txt": "one"})
    repo.write({"notes.txt": "staged"})
    repo.git("add", "notes.txt")
    repo.write({"notes.txt": "edited", "draft.txt": "untracked"})
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        repo.write({f".git/hooks/{hook}": f"#!/bin/sh\ntouch {repo.root}/hooked\n"})
        (repo.root / ".git/hooks" / hook).chmod(0o755)
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo.root / ".git/index"))  # as within a hook
    before = contents(repo.root)

    result = cli("bisect", "suite.py", "--direct")

    assert result.code == 0, result.err
    assert result.out.startswith(
        f'Commit {planted[:8]} broke "refunds".\n  {planted[:8]}  Shorten the prompt'
    )
    assert "Files:\n  prompt.txt\nCases:\n  late: passed 4 of 4 before, 0 of 4 after." in result.out
    assert result.err.startswith(f"{good[:8]}  good")
    assert contents(repo.root) == before
    assert sql("from runs order by run_id") == runs
    assert cli("show", "--json").json["run_id"] == blocked.json["run_id"]


def test_stored_runs_settle_commits_only_if_they_are_clean_and_alike(repo, cli, bisect):
    good = repo.start()
    clean = repo.commit()
    cli("run", "suite.py", "--direct")
    dirty = repo.commit()
    repo.write({"prompt.txt": "late"})
    cli("run", "suite.py", "--direct")
    starter = dict(repo.starter)
    other_case = repo.commit(
        {"prompt.txt": "", "cases.csv": starter["cases.csv"].replace("late,yes", "late,no")}
    )
    cli("run", "suite.py", "--direct")
    lenient = starter["suite.py"].replace("graders.exact_match()", "lambda case, output: True")
    planted = repo.commit({"prompt.txt": "late", "cases.csv": starter["cases.csv"], "suite.py": lenient})
    cli("run", "suite.py", "--direct")
    after = repo.commit({"suite.py": starter["suite.py"]})
    cli("run", "suite.py", "--direct")
    repo.commit()

    result = bisect("--good", good, "--case", "late")

    assert result["commit"] == planted
    assert verdicts(result, stored=True) == {clean: "good", after: "bad"}
    assert verdicts(result, stored=False)[other_case] == "good"
    assert verdicts(result).get(dirty) != "bad"


def test_a_stored_run_that_misleads_is_overruled(repo, cli, bisect, monkeypatch):
    app = dict(repo.starter)["app.py"].replace('"no" if', '"no" if __import__("os").getenv("OUTAGE") or')
    good = repo.start({"app.py": app})
    innocent = repo.commit()
    monkeypatch.setenv("OUTAGE", "1")
    cli("run", "suite.py", "--direct")
    monkeypatch.delenv("OUTAGE")
    planted = repo.commit({"prompt.txt": "late"})

    result = bisect("--good", good, "--case", "late")

    assert verdicts(result, stored=True) == {innocent: "bad"}
    assert result["commit"] == planted


def test_commits_that_do_not_run_are_skipped_and_leave_a_range(repo, bisect):
    good = repo.start()
    range_ = [
        repo.commit({"app.py": "def answer(:"}),
        repo.commit({"app.py": "def answer(question): raise KeyError('typo')", "prompt.txt": "late"}),
        repo.commit({"app.py": "import os\ndef answer(question): os.kill(os.getpid(), 9)"}),
        repo.commit({"app.py": dict(repo.starter)["app.py"]}),
    ]

    result = bisect("--good", good, "--category", "refunds")

    assert (result["outcome"], result["commit"]) == ("ambiguous", None)
    assert [each["commit"] for each in result["candidates"]] == range_
    reasons = {step["commit"]: step["reason"] for step in result["steps"]}
    for commit, cause in zip(range_, ("SyntaxError", "only crashes: KeyError", "code -9"), strict=False):
        assert cause in reasons[commit]
    assert "--good" in bisect("--good", range_[0], "--case", "late")["message"]


def test_a_crash_is_found_when_it_is_the_regression(repo, bisect):
    good = repo.start()
    planted = repo.commit({"app.py": "def answer(question): return {}[question]"})
    repo.commit({"app.py": "\n\n# Moved down.\ndef answer(question): return {}[question]"})
    assert bisect("--good", good, "--case", "late")["commit"] == planted


def test_the_first_of_two_causes_is_named_with_a_way_to_the_second(repo, bisect):
    good = repo.start()
    first = repo.commit({"prompt.txt": "late"})
    repo.commit({"prompt.txt": "late torn"})
    result = bisect("--good", good, "--category", "refunds")
    assert (result["commit"], [case["case_id"] for case in result["cases"]]) == (first, ["late"])
    assert f"torn. For a later cause, add --good {first[:8]}" in result["notes"][0]


def test_a_merge_is_followed_into_its_branch(repo, bisect):
    repo.start()
    repo.git("checkout", "-qb", "side")
    planted = repo.commit({"prompt.txt": "late"})
    repo.commit()
    repo.git("checkout", "-q", "main")
    good = repo.commit({"notes.txt": "main moved on"})
    repo.git("merge", "-q", "--no-edit", "side")
    assert bisect("--good", good, "--case", "late")["commit"] == planted


def test_two_sound_branches_that_clash_blame_their_merge(repo, bisect):
    app = "import os\ndef answer(question): return 'no' if os.path.exists('a') and os.path.exists('b') else 'yes'"
    good = repo.start({"app.py": app})
    repo.git("checkout", "-qb", "side")
    repo.commit({"a": ""})
    repo.git("checkout", "-q", "main")
    repo.commit({"b": ""})
    repo.git("merge", "-q", "--no-edit", "side")
    assert bisect("--good", good, "--case", "late")["commit"] == repo.git("rev-parse", "HEAD")


def test_an_edit_that_is_not_committed_is_not_put_on_the_provider(repo, bisect):
    good = repo.start()
    repo.commit()
    repo.write({"prompt.txt": "late"})
    result = bisect("--good", good, "--case", "late")
    assert result["outcome"] == "uncommitted"
    assert "prompt.txt" in result["message"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--good HEAD~1", "--category or --case"),
        ("--case late", "no baseline"),
        ("--good nowhere --case late", '"nowhere" names no commit'),
        ("--good=--all --case late", '"--all" names no commit'),
        ("--good HEAD --case late", "nothing to search"),
        ("--good HEAD --bad HEAD~1 --case late", "comes after"),
        ("--good HEAD~1 --category refund", "Did you mean refunds?"),
        ("--good HEAD~1 --category refunds --case late", "not both"),
        ("--good HEAD~1 --case late --budget=-1", "above 0"),
    ],
)
def test_bad_input_names_its_cause(repo, cli, options, cause):
    repo.start()
    repo.commit()
    result = cli("bisect", "suite.py", "--direct", *options.split())
    assert result.code == 2
    assert cause in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_worktree_and_no_process(repo, scratch, stop):
    mark = scratch / "pid"
    app = f"""
        import os, pathlib, time
        def answer(question):
            pathlib.Path({str(mark)!r}).symlink_to(str(os.getpid()))
            time.sleep(100)
    """
    good = repo.start({"app.py": app})
    repo.commit()
    command = ["-m", "backslide", "bisect", "suite.py", "--good", good, "--case", "late", "--direct"]
    with subprocess.Popen(
        [sys.executable, *command], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not mark.is_symlink():
            assert process.poll() is None
            time.sleep(0.05)
        assert len(repo.git("worktree", "list").splitlines()) == 2
        process.send_signal(stop)
        assert process.wait(60) == 3
    with pytest.raises(ProcessLookupError):
        os.kill(int(mark.readlink().name), 0)


def test_under_prefect_each_step_is_a_named_task(repo):
    good = repo.start()
    planted = repo.commit({"prompt.txt": "late"})
    repo.commit()
    command = ["-m", "backslide", "bisect", "suite.py", "--good", good, "--case", "late", "--json"]
    with local_server() as server:
        settings = {"PREFECT_API_URL": server.url, "PREFECT_API_AUTH_STRING": server.auth}
        done = subprocess.run([sys.executable, *command], env=os.environ | settings, capture_output=True)
        assert json.loads(done.stdout)["commit"] == planted
        query = {"sort": "EXPECTED_START_TIME_ASC"}
        for _ in range(100):  # The server records tasks a moment after their events arrive.
            tasks = httpx.post(
                f"{server.url}/task_runs/filter",
                json=query,
                auth=tuple(server.auth.split(":", 1)),
                timeout=60,
            ).json()
            if len(tasks) >= 6:
                break
            time.sleep(0.3)
    names = [task["name"].rpartition("-")[0] for task in tasks]
    assert names == [
        "frame_question",
        "compare_ends",
        "recall_stored_runs",
        "try_commit",
        "confirm",
        "blame_commits",
    ]
