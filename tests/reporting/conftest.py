import shutil

import pytest
from browser import FLAGS, Tab
from playwright.sync_api import sync_playwright


# Playwright keeps an event loop running in this thread, which must not outlast the module.
@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium")):
        pytest.skip("`chromium` is not on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def tab(chromium):
    with chromium.new_context(viewport={"width": 1280, "height": 1000}) as context:
        yield Tab(context)
