import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared" / "data"

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
for name in ("CI", "BACKSLIDE_STORE", "PREFECT_API_URL", "GITHUB_STEP_SUMMARY", "GITHUB_ACTIONS"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shared():
    """The folder of public reference data."""
    if not SHARED.is_dir():
        pytest.skip("the public reference data is not beside this checkout")
    return SHARED
