"""Set SCREENSHOTS to a folder to keep pictures of each view."""

import os
import re

import pytest
from playwright.sync_api import expect
from support.browser import new_page, sign_in
from support.service import TOKEN

MARKUP = "<img src=x onerror=\"document.title='hit'\">"
expect.set_options(timeout=60_000)


@pytest.fixture(params=[(390, 844), (1280, 800)], ids=["phone", "desktop"])
def page(request, server, need):
    need("chromium", "bwrap")
    with new_page(*request.param) as page:
        page.set_default_timeout(60_000)
        errors, loaded = [], []
        page.on("pageerror", errors.append)
        page.on("request", lambda each: loaded.append(each.url))
        page.goto(server.url)
        yield page
    assert errors == [] and all(url.startswith(server.url) and TOKEN not in url for url in loaded)


def look(page, name):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.locator("img").count() == 0
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}-{page.viewport_size['width']}.png", full_page=True)


def test_answering_submitting_and_undoing(server, page):
    hosts = [server.folder / name for name in ("web1", "web2", "web3")]
    for host in hosts:
        host.mkdir()
        (host / "app.conf").write_text("port = 80\nworkers = 2\n")
        (host / "old.log").touch()
    (hosts[2] / f"{MARKUP}\u202e.log").touch()
    tasks = [server.submit("sed -i s/80/8080/ app.conf && rm *.log", workspace=str(host)) for host in hosts]
    for each in tasks:
        server.question(each)

    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
    look(page, "sign-in")
    sign_in(page, TOKEN)
    expect(page.locator("#inbox .command")).to_have_count(1)
    usual, odd = page.locator(".variant").all()
    expect(usual.locator(".host")).to_have_count(2)
    expect(usual).to_contain_text("+port = 8080")
    expect(usual).to_contain_text("can be undone")
    expect(odd.get_by_text("A different effect here")).to_be_visible()
    expect(odd.locator("p.bad")).to_contain_text("DELETES 2 files")
    expect(odd).to_contain_text(f"{MARKUP}\\u{{202e}}.log (0 B)")
    expect(odd.get_by_role("button", name="Yes")).to_be_enabled()
    look(page, "inbox")

    odd.get_by_label("Reason for a no").fill("keep that log")
    usual.get_by_role("button", name="Yes to all 2").click()
    expect(page.locator(".variant")).to_have_count(1)
    page.get_by_role("button", name="No", exact=True).click()
    assert "keep that log" in [server.until(each, "done") for each in tasks][2]["answer"]
    assert [len(os.listdir(host)) for host in hosts] == [1, 1, 3]

    (server.folder / "markup.txt").write_text(MARKUP + "\n")
    page.get_by_label("Request").fill(
        "cat markup.txt; until [ -e go ]; do sleep 0.1; done\ntouch made.txt; : >markup.txt"
    )
    page.get_by_label("Folder").fill(server.folder.name)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".output").first).to_contain_text(MARKUP)
    expect(page.locator("#task-facts")).to_contain_text("running")
    (server.folder / "go").touch()
    expect(page.locator("#task-question")).to_contain_text(re.compile("creates 1 file.?made.txt"))
    expect(page.locator("#task-question p.bad")).to_have_text("OVERWRITES 1 file")
    look(page, "task-question")
    page.get_by_role("button", name="Yes").click()
    expect(page.locator("#task-outcome")).to_contain_text("exit_code")
    expect(page.locator("#task-outcome")).to_contain_text(re.compile("created 1 file.?made.txt"))
    assert (server.folder / "made.txt").exists()
    look(page, "task-done")
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#task-outcome")).to_contain_text("Undone.")
    expect(page.locator("#task-outcome")).to_contain_text(re.compile("removed 1 file.?made.txt"))
    assert not (server.folder / "made.txt").exists()
