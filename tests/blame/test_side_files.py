from pathlib import Path

from backslide.store.blame import Blame, read_blame, write_blame
from backslide.store.compaction import compact
from backslide.store.files import Store
from backslide.store.pruning import clear_side_files

SUITE = """
from backslide import Case, Suite, graders
cases = [Case(inputs={"text": "a"}, expect={"output": "a"})]
suite = Suite(name="echo", cases=cases, task=lambda text: text, graders=[graders.exact_match()])
"""


def test_pruning_clears_what_only_pruned_runs_needed(project, cli):
    runs = []
    for name in ("old", "new"):
        Path("suite.py").write_text(f"{SUITE}# {name}\n")
        runs.append(cli("run", "suite.py", "--direct", "--json").json["run_id"])
        assert cli("accept", "suite.py", "--no-probes").code == 0
        write_blame(Store(), Blame(runs[-1]))
    compact(store := Store(), wait=0, prune=runs[:1])
    clear_side_files(store, runs[:1])
    assert [read_blame(store, run) is not None for run in runs] == [False, True]
    kept = "".join(path.read_text() for path in Path(".backslide/kept").iterdir())
    assert ("# old\n" in kept, "# new\n" in kept) == (False, True)
