"""A real browser, for the tests of pages."""

import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=path, args=["--disable-quic"])
        yield chromium
        chromium.close()
