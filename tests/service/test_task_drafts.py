"""Tasks under `--approve draft`."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect
from support.browser import look, press, visit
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


def test_a_reply_adds_to_the_draft(server, work):
    first = server.until(server.submit("touch one"), "done")["id"]
    second = server.until(server.reply(first, "touch two"), "done")["id"]
    drafts = [server.get(f"/tasks/{each}")["draft"] for each in (first, second)]
    assert drafts[0] == drafts[1] | {"is_continued": True} and drafts[1]["rows"][0]["items"] == ["one", "two"]
    assert server.post(f"/tasks/{first}/apply").json()["draft"]["status"] == "applied"
    tasks = server.get("/tasks", thread=first)
    assert [(each["outcome"], each["draft"]["status"], each["can_undo"]) for each in tasks] == [
        ("done", "applied", True),
        ("done", "applied", False),
    ]
    assert server.post(f"/tasks/{second}/undo").json()["outcome"] == "undone"
    assert os.listdir(work) == ["app.conf"]


def test_the_page_shows_applies_undoes_and_discards(server, work, page):
    (work / "old.log").write_text("x\n")
    visit(page, server)
    page.get_by_label("Request").fill("sed -i s/80/8080/ app.conf\nrm old.log; echo : >> ~/.bashrc")
    press(page, "Submit")
    draft = page.locator(".draft").first
    told = re.compile(r"not applied yet.*DELETES 1 file.*will run later.*\+port = 8080", re.DOTALL)
    expect(draft).to_contain_text(told)
    expect(page.get_by_role("button", name="Undo")).to_be_hidden()
    expect(page.locator(".log .card").last).to_contain_text("in the draft")
    look(page, "draft")
    assert (work / "old.log").exists()
    press(page, "Apply the draft")
    expect(draft).to_contain_text("Applied")
    assert os.listdir(work) == ["app.conf"]
    press(page, "Undo"), press(page, "Undo it")
    expect(page.locator(".reversal")).to_contain_text("Undid")
    assert (work / "old.log").exists() and (work / "app.conf").read_text() == "port = 80\n"

    page.get_by_label("Reply").fill("rm app.conf")
    press(page, "Send"), press(page, "Discard the draft")
    expect(page.locator(".facts").last).to_contain_text("draft discarded")
    assert (work / "app.conf").exists()
