"""promptfoo's references to other files, in `tests` and `defaultTest`."""

from pathlib import Path

from backslide.cases.problems import shown
from backslide.cases.readers.files import READERS, find_files, read_file
from backslide.cases.source import Records, Source


def own_records(source: Source, included: list[Path]) -> Records:
    """Yield a file's own cases, and add the case files that it names to `included`."""
    for place, record in read_file(source):
        if isinstance(source.shared.get("defaultTest"), str):
            _read_defaults(source)
        if not isinstance(record, str) or not ("://" in record or Path(record).suffix in READERS):
            yield place, record
        elif "://" in (name := record.removeprefix("file://")) or Path(name).suffix not in (*READERS, ""):
            cause = "is not a case file here, and nothing is run or fetched. Save its tests as CSV or YAML."
            source.problem(place, f"{shown(record)} {cause}")
        else:
            included += find_files([name], source.folder, source.problems)


def _read_defaults(source: Source) -> None:
    path = source.folder / source.shared["defaultTest"].removeprefix("file://")
    defaults = Source(path.name, path, source.problems, lambda key: "metadata", source.wants_text)
    source.shared["defaultTest"] = next((record for _, record in read_file(defaults)), {})
