"""Writing the starter project."""

from pathlib import Path

from backslide.errors import InputError

_STARTER = Path(__file__).parent / "data" / "starter"


def write_starter(folder: Path) -> list[Path]:
    """Nothing is written if any of its files is already there."""
    files = {
        folder / path.name: path.read_text(encoding="utf-8") for path in _STARTER.iterdir() if path.is_file()
    }
    if taken := sorted(str(path) for path in files if path.exists()):
        raise InputError(
            f"These files are in the way: {', '.join(taken)}. Name a new folder: backslide init evals"
        )
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return sorted(files)
