"""The baseline's outputs, for the graders that compare with them."""

import threading

from backslide.store.views import quote
from backslide.tasks.run import Run


class BaselineOutputs:
    """Gives a case's first output in the baseline's run. They are read from the store when first asked for."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._outputs: dict[str, str] | None = None
        self._lock = threading.Lock()

    def __call__(self, case_id: str) -> str | None:
        """None if the store lacks that run, or the case has been edited since."""
        with self._lock:
            if self._outputs is None:
                self._outputs = self._read()
        return self._outputs.get(case_id)

    def _read(self) -> dict[str, str]:
        run = self._run
        if run.baseline is None:
            return {}
        stored = run.views.frame(
            "select run_id, case_id, arg_min(output, sample) as output from raw.results "
            f"where run_id <> {quote(run.run_id)} and phase = 'first' group by run_id, case_id"
        )
        unedited = run.baseline.cases.join(run.dataset.frame, on=["case_id", "case_hash"], how="semi")
        return dict(stored.join(unedited, on=["run_id", "case_id"]).select("case_id", "output").rows())
