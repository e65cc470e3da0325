import shutil
import subprocess

import pytest


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def browser_page(browser):
    """A Playwright page, offline. An error, a dialog or a failed request on it fails the test."""
    page = browser.new_page(offline=True, viewport={"width": 1200, "height": 900})
    errors = []
    page.on("pageerror", errors.append)
    page.on("requestfailed", errors.append)
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def print_page(browser_page):
    """A function that prints the page as PDF, and returns the text inside the margins."""
    if shutil.which("pdftotext") is None:
        pytest.skip("pdftotext is not on the PATH")

    def extract_text(paper):
        # Chromium shrinks a page that is too wide, which would hide an overflow.
        browser_page.add_style_tag(content="@media print { main { overflow-x: clip; } }")
        command = ["pdftotext", "-raw", "-", "-"]
        pdf = browser_page.pdf(format=paper)
        return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()

    return extract_text
