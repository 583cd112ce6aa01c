"""All that one calibration found."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from backslide.calibration.measure import Judged, Labellers, Measurement


@dataclass
class Calibration:
    """`unmeasured` has each judge that could not be measured, with the reason."""

    run_id: str
    measurements: list[Measurement]
    labellers: list[Labellers]
    unmeasured: dict[str, str]
    notes: list[str] = field(default_factory=list)
    file: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        judges = [
            one.to_dict() | {"disagreements": list(map(_disagreement, one.disagreements))}
            for one in self.measurements
        ]
        return {
            "run_id": self.run_id,
            "file": self.file,
            "judges": judges,
            "labellers": [asdict(pair) for pair in self.labellers],
            "unmeasured": self.unmeasured,
            "notes": self.notes,
        }


def _disagreement(one: Judged) -> dict[str, Any]:
    item = one.item
    about = {"id": item.id, "case_id": item.case_id, "inputs": item.inputs, "output": item.output}
    return about | {"label": item.truth, "notes": item.notes, "passed": one.passed, "reason": one.reason}
