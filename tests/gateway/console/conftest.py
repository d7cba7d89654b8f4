import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support.needs import need
from tests.support.service import GATED, Served

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
NAMES = "--host-resolver-rules=MAP console.test 127.0.0.1"


@pytest.fixture(scope="session")
def service(new_site):
    with Served(new_site({"gated.rego": GATED})) as served:
        yield served
        assert served.log == ""


# Not for the session: Playwright keeps an event loop running in this thread, which other tests could not live with.
@pytest.fixture(scope="module")
def browser():
    names = filter(None, [os.environ.get("KERNOS_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"])
    program = next(filter(None, map(shutil.which, names)), None)
    need(program, "Chromium; install it, or name it in KERNOS_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*QUIET, NAMES])


@pytest.fixture
def visit(browser, service):
    """Opens a path, and signs in with the token on the way."""
    context = browser.new_context(viewport={"width": 1180, "height": 800})
    context.set_default_timeout(60_000)
    violations = []

    def visit(token, path="/console"):
        page = context.new_page()
        page.on("console", lambda message: "Content Security" in message.text and violations.append(message.text))
        page.goto(service.url + path)
        page.fill("#token", token)
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in").click()
        return page

    yield visit
    context.close()
    assert violations == []
