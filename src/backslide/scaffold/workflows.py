"""The GitHub workflows that `backslide init` writes."""

import re
import sys
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

import orjson
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from backslide.errors import InputError
from backslide.provenance.git import GitError, git
from backslide.text.json import to_json

PLACEHOLDER = "https://example.invalid/REPLACE-ME/backslide.git"

_PROVIDER_KEYS = [
    *(
        f"{name}_API_KEY"
        for name in ("OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE", "AZURE_OPENAI", "AZURE", "MISTRAL")
    ),
    *(f"{name}_API_KEY" for name in ("CO", "COHERE", "GROQ", "OPENROUTER", "DEEPSEEK", "XAI", "TOGETHER")),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
]
_MOST_OTHER_KEYS = 20
_CLONE = "./.backslide-action"
# No password or token fits here, since the workflow is committed.
_GIT_URL = re.compile(
    r"(?:git\+)?(?P<url>(?P<server>(?:https?://|ssh://(?:\w+@)?)[\w.-]+(?::\d+)?/|git@[\w.-]+:)"
    r"(?P<path>[\w./~+-]+?)(?:\.git)?)/?(?:@(?P<ref>\w[\w./-]*))?"
)


@dataclass(frozen=True, slots=True)
class ActionSource:
    """Where a workflow gets the Action, and with it Backslide."""

    uses: str = _CLONE
    clone: str | None = PLACEHOLDER
    ref: str = "HEAD"
    submodule: bool = False

    @property
    def is_placeholder(self) -> bool:
        return self.clone == PLACEHOLDER


def find_source(given: str | None, root: Path) -> ActionSource:
    """Read a git URL (with or without @REF) or a folder of the repository. The default is this copy's origin."""
    if given is None:
        origin = orjson.loads(distribution("backslide").read_text("direct_url.json") or "{}")
        commit = origin.get("vcs_info", {}).get("commit_id")
        return (commit and _from_url(f"{origin['url']}@{commit}")) or ActionSource()
    if source := _from_url(given):
        return source
    folder = Path(given).expanduser().resolve()
    if (folder / "action.yml").is_file() and folder.is_relative_to(root):
        return ActionSource(
            f"./{folder.relative_to(root).as_posix()}", None, submodule=(folder / ".git").is_file()
        )
    raise InputError(
        "--source must be a git URL with no credentials in it, such as https://HOST/OWNER/backslide@REF, "
        f"or a copy of Backslide inside {root}, where the workflows can reach it. Nothing was written."
    )


def workflow_files(root: Path, suite: Path, source: ActionSource) -> dict[Path, str]:
    """Render the workflows. They are named after the suite's folder, so that one repository can hold several suites."""
    path = suite.relative_to(root)
    name = "-".join(["backslide", *re.findall("[A-Za-z0-9]+", str(path.parent))])
    templates = Environment(
        *("[%", "%]", "[[", "]]"),  # Braces belong to GitHub.
        loader=FileSystemLoader(Path(__file__).parents[1] / "data" / "workflows"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["quoted"] = lambda text: to_json(text).decode()
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    keys, branches = _keys(root), _default_branches(root)
    return {
        root / ".github" / "workflows" / f"{file}.yml": templates.get_template(template).render(
            name=name, suite=path.as_posix(), source=source, python=python, keys=keys, branches=branches
        )
        for file, template in ((name, "pull_request.yml"), (f"{name}-full", "full.yml"))
    }


def _keys(root: Path) -> list[str]:
    """Name the usual providers' keys, and any other API key that the repository's code or examples name."""
    found = _ask_git(
        root, "grep", "-IohwE", "[A-Z][A-Z0-9_]*_API_KEY", "--", "*.py", "*.js", "*.ts", "*.env*"
    )
    named = {name for name in found.split() if not name.startswith("GITHUB_")}
    return list(dict.fromkeys([*_PROVIDER_KEYS, *sorted(named)[:_MOST_OTHER_KEYS]]))


def _default_branches(root: Path) -> list[str]:
    head = _ask_git(root, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    return [head.removeprefix("origin/")] if head else ["main", "master"]


def _ask_git(root: Path, *arguments: str) -> str:
    """Give git's answer, or nothing where it has none, as outside a repository."""
    try:
        return git(root, *arguments)
    except GitError:
        return ""


def _from_url(text: str) -> ActionSource | None:
    if not (found := _GIT_URL.fullmatch(text)):
        return None
    if re.search(r"[/@]github\.com[/:]$", found["server"]) and found["ref"]:
        return ActionSource(f"{found['path']}@{found['ref']}", None)
    return ActionSource(clone=found["url"], ref=found["ref"] or "HEAD")
