"""The HTML templates, and pages that carry their own styles and scripts."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import orjson
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from backslide.reports import wording
from backslide.text.format import dollars, duration, one_line, percent
from backslide.text.phrases import plural

_HERE = Path(__file__).parent


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def page(template: str, scripts: Sequence[str], data: Any, **values: Any) -> str:
    """Fill a page, giving `data` to its scripts as JSON. Its security policy lets nothing else run or load."""
    style = "\n".join(map(_asset, ["vendor/uPlot.min.css", "page.css"]))
    script = "\n".join(map(_asset, ["vendor/uPlot.iife.min.js", "page.js", *scripts]))
    policy = (
        f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}'; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    json = orjson.dumps(data).decode().replace("<", "\\u003c")
    return fill(
        template, style=Markup(style), script=Markup(script), json=Markup(json), policy=policy, **values
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["wording"] = wording
    filters = (percent, dollars, duration, one_line, plural, wording.interval)
    environment.filters |= {function.__name__: function for function in filters}
    return environment


def _asset(name: str) -> str:
    """A library's licence goes wherever its code does."""
    path = _HERE / "assets" / name
    text = path.read_text(encoding="utf-8")
    if path.parent.name == "vendor" and path.suffix == ".js":
        licence = path.with_name(f"{path.name.partition('.')[0]}.LICENSE").read_text(encoding="utf-8")
        return f"/*\n{licence}*/\n{text};"
    return text


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
