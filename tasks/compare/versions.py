"""Whether one version of each model answered a run."""

from backslide.text.phrases import listed

ServedVersions = dict[str, set[str]]


def changed_since(before: ServedVersions, now: ServedVersions) -> str | None:
    """The message for a continued run whose provider has changed a model since it began, else None."""
    changes = [
        f"{model} ({listed(sorted(old))}, then {listed(sorted(now[model] - old))})"
        for model, old in before.items()
        if old and now.get(model, old) - old
    ]
    if not changes:
        return None
    return (
        f"The provider changed {listed(changes)} since this run began, and old and new results must not mix. "
        "Start a new run: the new version's calls are replayed."
    )


def mixed_note(now: ServedVersions) -> list[str]:
    mixed = sorted(model for model, versions in now.items() if len(versions) > 1)
    return [f"More than one version of {listed(mixed)} answered in this run."] if mixed else []
