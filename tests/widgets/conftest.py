"""The JupyterLab that `daovi-lab lab` starts, and a notebook in it, once for each file of browser tests."""

import pytest
from jupyter_lab import CHROMIUM, Notebook, chromium, server, watched_page
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("course")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def lab(folder):
    with server(folder, ("daovi_lab", "lab", ".")) as lab:
        yield lab


@pytest.fixture(scope="module")
def open_notebook(folder, browser, lab):
    with watched_page(browser) as page:
        page.goto(f"{lab[0]}?token={lab[1]}")
        expect(page.get_by_role("heading", name="00 · Quickstart")).to_be_visible(timeout=300_000)  # on a busy machine
        yield Notebook.empty(page, lab, folder)


@pytest.fixture
def notebook(open_notebook):
    open_notebook.page.faults.clear()
    open_notebook.page.evaluate("localStorage.clear()")  # of unsaved drawings
    yield open_notebook
    assert open_notebook.page.faults == []
