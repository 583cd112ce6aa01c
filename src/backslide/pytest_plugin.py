"""The `run_suite` fixture. pytest loads this module at each start, so it imports nothing heavy."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

from backslide import InputError, Suite
from backslide.options import Options

if TYPE_CHECKING:
    from backslide.report import Report


@pytest.fixture
def run_suite(request: pytest.FixtureRequest) -> Callable[..., Report]:
    """Run a Backslide suite without Prefect, and fail with its summary unless the verdict is a pass.

    Takes a Suite, or the path of its file from pytest's root folder, and the keywords of `Suite.run`.
    """

    def run(suite: Suite | str | os.PathLike[str], **options: Any) -> Report:
        from backslide.suite_file import load_to_run

        root = request.config.rootpath
        defaults: dict[str, Any] = {
            "direct": True,
            "store": os.environ.get("BACKSLIDE_STORE") or root / ".backslide",
        }
        try:
            given = defaults | options
            loaded = suite if isinstance(suite, Suite) else load_to_run(root / suite, Options.of(**given))
            report = loaded.run(**given)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if report.verdict != "pass":
            pytest.fail(str(report), pytrace=False)
        return report

    return run
