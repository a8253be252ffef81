"""A task whose command waits for a host."""

import os
import signal

import pytest
from playwright.sync_api import expect
from support.browser import look, press, visit
from support.service import Server, obedient


@pytest.fixture
def server(endpoint, work, need):
    need("bwrap", "curl")
    endpoint.play(obedient)
    server = Server("--approve", "auto", "--loop", "plain", cwd=work, env=dict(os.environ)).start()
    yield server
    server.stop()


def test_it_is_answered_cancelled_and_outlived(server, work, site, scratch_home):
    fetch = f"echo once >> log; curl -s {site.url}"
    task = server.submit(f"{fetch}\ntouch ~/o\n{fetch}")
    question = server.answer(task, "always")
    assert (question["held"], question["offers"]) == (True, f"the host {site.host}")
    assert not server.answer(task)["held"]
    server.until(task, "done")
    assert (work / "log").read_text() == "once\n" * 2 and [*server.stream(task)][-1]["hosts"] == [site.host]

    server.question(task := server.submit(fetch))
    assert server.post(f"/tasks/{task}/cancel").json()["status"] == "cancelled"

    server.question(task := server.submit(fetch))
    server.stop(signal.SIGTERM)
    assert (work / "log").read_text() == "once\n" * 3
    assert "rolled back" in server.start().answer(task)["warnings"][0]
    server.until(task, "done")

    server.question(task := server.submit(fetch))
    server.stop()
    assert server.start().until(task, "done")["question"] is None
    assert [each["status"] for each in server.results(task)] == ["unknown"]
    assert (work / "log").read_text() == "once\n" * 5 and len(site.requests) == 3


def test_the_page_asks_and_lists_the_hosts(server, site, page):
    visit(page, server)
    page.get_by_label("Request").fill(f"curl -s {site.url}")
    press(page, "Submit")
    expect(page.locator(".question")).to_contain_text(f"waits to reach {site.host}")
    look(page, "host")
    press(page, "Always in this project")
    expect(page.locator(".outcome")).to_contain_text(f"from the sandbox: {site.host}")
    server.until(server.submit(f"curl -s {site.url}"), "done")
    assert len(site.requests) == 2
