"""The task page in a real Chromium."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

from .service import TOKEN


@contextlib.contextmanager
def new_page(width=390, height=844):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser.new_page(viewport={"width": width, "height": height})
        browser.close()


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
