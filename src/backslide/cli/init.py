"""`backslide init`."""

import shlex
from pathlib import Path

from backslide.cli.output import Json, StoreDir, emit, say
from backslide.starter import write_starter


def init(folder: Path = Path(), /, *, json: Json = False, store: StoreDir = None) -> None:
    """Write a starter project that runs as it is, with no key."""
    files = write_starter(folder)
    if json:
        emit({"files": files})
        return
    suite = shlex.quote(str(folder / "suite.py"))
    say(f"Wrote {', '.join(map(str, files))}.\n\nNext")
    say(f"  backslide run {suite}\n  backslide accept {suite}")
    say("Then delete the billing line from prompt.txt, and run it again.")
