"""What belongs to one sample: its notes, its whole prompts and its pictures."""

import orjson
from starlette.responses import FileResponse

from backslide.errors import InputError
from backslide.provenance.git import project_root
from backslide.reports.location import suite_file_here
from backslide.store import notes
from backslide.store.runs import StoredRun
from backslide.store.views import Views
from backslide.text.json import to_json, to_text
from backslide.viewer.web import Ask, get, post

# No SVG, which can hold scripts.
_PICTURES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}
_NAMED = """
    select 1 from cases where case_id = $1 and contains(inputs::varchar || expect::varchar, $3)
    union all
    select 1 from samples where case_id = $1 and (output = $2 or contains(output, $3))
"""
_PROMPT = """
    select prompt from calls where case_id = ? and sample = ? and position = ? and phase in ('first', 'second_look')
"""


def list_notes(ask: Ask) -> list[notes.Note]:
    run, _, case_id = _visible_case(ask)
    return [note for note in notes.read_notes(ask.site.store, run.run_id) if note.case_id == case_id]


def add_note(ask: Ask) -> notes.Note:
    run, views, case_id = _visible_case(ask)
    sample = ask.number("sample")
    if not views.column("select 1 from samples where case_id = ? and sample = ?", case_id, sample):
        raise InputError(f'The case "{case_id}" has no sample {sample} in run {run.run_id}.')
    return notes.add_note(ask.site.store, run.run_id, case_id, sample, ask.text("text"))


def remove_note(ask: Ask) -> None:
    notes.remove_note(ask.site.store, ask.site.catalog.run(ask.text("run")).run_id, ask.text("note"))


def prompt(ask: Ask) -> list[tuple[str, str]]:
    """Every turn of one call's prompt, as its role and its text."""
    _, views, case_id = _visible_case(ask)
    found = views.column(_PROMPT, case_id, ask.number("sample"), ask.number("position"))
    turns = orjson.loads(next(iter(found), None) or "[]")
    return [(turn.get("role"), to_text(turn.get("content") or turn)) for turn in turns]


def picture(ask: Ask) -> FileResponse:
    """An image file of the project's that the case or one of its outputs names."""
    run, views, case_id = _visible_case(ask)
    name = ask.text("name")
    file = suite_file_here(run)
    if file and "\0" not in name and views.column(_NAMED, case_id, name, to_json(name).decode()):
        home = file.parent
        path = (home / name).resolve()
        kind = _PICTURES.get(path.suffix.lower())
        if kind and path.is_relative_to(project_root(home).resolve()) and path.is_file():
            return FileResponse(path, media_type=f"image/{kind}")
    raise InputError(f'The case "{case_id}" has no picture "{name}" in the project.')


def _visible_case(ask: Ask) -> tuple[StoredRun, Views, str]:
    """The run and the case that a request names. The views themselves leave out that run's hold-out."""
    run, case_id = ask.site.catalog.run(ask.text("run")), ask.text("case")
    if case_id in ask.site.hidden(run.suite):
        raise InputError(f'Run {run.run_id} has no visible case "{case_id}".')
    return run, Views(ask.site.store, [run.run_id]), case_id


ROUTES = [
    get("/api/notes", list_notes),
    post("/api/notes/add", add_note),
    post("/api/notes/remove", remove_note),
    get("/api/prompt", prompt),
    get("/api/picture", picture),
]
