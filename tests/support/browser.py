"""The task page in a real Chromium. Set SCREENSHOTS to a folder to keep pictures of each view."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from .service import TOKEN

_TOO_SMALL = """() => [...document.querySelectorAll("a, button, summary, select, textarea, input, .tick")]
    .filter((each) => each.checkVisibility() && !each.matches(".markdown a, [type=checkbox]"))
    .filter((each) => Math.min(each.offsetWidth, each.offsetHeight) < 44).map((each) => each.outerHTML)"""


@pytest.fixture
def page(request, need):
    """At a phone's size, unless the test gives another. No tab may fail, or load from a second origin."""
    need("chromium", "bwrap")
    width, height = getattr(request, "param", (390, 844))
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        context = browser.new_context(viewport={"width": width, "height": height}, ignore_https_errors=True)
        context.set_default_timeout(60_000)
        errors, loaded = [], []
        context.on("weberror", lambda each: errors.append(each.error))
        context.on("request", lambda each: loaded.append(each.url))
        yield context.new_page()
        browser.close()
    assert errors == [] and len({url.split("/")[2] for url in loaded}) <= 1 and TOKEN not in "".join(loaded)


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def visit(page, server, task=""):
    page.goto(f"{server.url}/#{task}")
    sign_in(page)


def press(page, name):
    page.get_by_role("button", name=name).click()


def look(page, name):
    """It fits the screen, has no picture, and a thumb can hit every target."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.locator("img").count() == 0 and page.evaluate(_TOO_SMALL) == []
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{page.viewport_size['width']}.png", full_page=True)
