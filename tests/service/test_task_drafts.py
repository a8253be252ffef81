"""Tasks under `--approve draft`."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect
from support.browser import new_page, sign_in
from support.service import Server, obedient


@pytest.fixture
def server(endpoint, work, need):
    need("bwrap", "curl")
    endpoint.play(obedient)
    (work / "app.conf").write_text("port = 80\n")
    server = Server("--approve", "draft", "--loop", "plain", cwd=work, env=dict(os.environ)).start()
    yield server
    server.stop()


def test_it_waits_through_a_crash_and_a_conflict(server, work):
    task, other = server.submit("sed -i s/80/8080/ app.conf\ntouch new"), server.submit("rm app.conf")
    assert [server.until(each, "done")["draft"]["status"] for each in (task, other)] == ["waiting"] * 2
    server.stop()
    assert server.start().post(f"/tasks/{other}/discard").json()["draft"]["status"] == "discarded"
    assert server.post(f"/tasks/{other}/apply").status_code == 409

    (work / "app.conf").write_text("port = 81\n")
    draft = server.post(f"/tasks/{task}/apply").json()["draft"]
    assert draft["status"] == "waiting" and "app.conf" in str(draft["last_rows"])
    assert os.listdir(work) == ["app.conf"]
    (work / "app.conf").write_text("port = 80\n")
    assert server.post(f"/tasks/{task}/apply").json()["draft"]["status"] == "applied"
    assert (work / "app.conf").read_text() == "port = 8080\n" and (work / "new").exists()


def test_a_hosts_question_outlives_the_worker_unless_the_work_would_be_done_twice(server, work, site):
    server.question(task := server.submit(f"curl -so /dev/null {site.url} && touch fetched"))
    server.stop(signal.SIGTERM)
    server.start().answer(task)
    assert "fetched" in str(server.until(task, "done")["draft"]["rows"]) and len(site.requests) == 1

    server.question(task := server.submit(f"echo once >> log; curl -s {site.url}"))
    server.stop(signal.SIGTERM)
    draft = server.start().until(task, "done")["draft"]
    assert draft["diff"].count("+once") == 1 and "has not finished" in str(draft["rows"])
    assert "waited too long" in server.results(task)[0]["note"] and len(site.requests) == 1


def test_the_page_shows_applies_and_undoes_it(server, work, need):
    need("chromium")
    (work / "old.log").write_text("x\n")
    with new_page() as page:
        page.goto(server.url)
        sign_in(page)
        page.get_by_label("Request").fill("sed -i s/80/8080/ app.conf\nrm old.log; echo : >> ~/.bashrc")
        page.get_by_role("button", name="Submit").click()
        outcome = page.locator("#task-outcome")
        told = re.compile(r"not applied yet.*DELETES 1 file.*will run later.*\+port = 8080", re.DOTALL)
        expect(outcome).to_contain_text(told, timeout=60_000)
        expect(page.get_by_role("button", name="Undo")).to_be_hidden()
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/draft.png", full_page=True)
        assert (work / "old.log").exists()
        page.get_by_role("button", name="Apply the draft").click()
        expect(outcome).to_contain_text("Applied", timeout=60_000)
        assert os.listdir(work) == ["app.conf"]
        page.get_by_role("button", name="Undo").click()
        expect(outcome).to_contain_text("Undone.", timeout=60_000)
    assert (work / "old.log").exists() and (work / "app.conf").read_text() == "port = 80\n"
