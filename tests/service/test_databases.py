"""A Postgres that is down, read-only or set up in an unusual way."""

import json
import time

import pytest
from playwright.sync_api import expect
from support.browser import look, press, visit
from support.processes import eventually
from support.program import bash_agent

pytestmark = pytest.mark.usefixtures("plain_loop")


def test_every_worker_while_the_database_is_down(launch, postgres, page):
    server = launch("serve", "--database", postgres.new_database(), "--approve", "reads")
    postgres.crash()
    visit(page, server)
    page.get_by_label("Request").fill("echo kept")
    page.get_by_label("Run on").select_option("Every worker")
    press(page, "Submit")
    expect(page.locator("#submit .problem")).to_contain_text("The database is down")
    expect(page.get_by_role("alert")).to_contain_text("The database is down")
    expect(page.get_by_label("Request")).to_have_value("echo kept")
    expect(page.get_by_text("Nothing is waiting")).to_be_hidden()
    look(page, "database-down")
    postgres.start()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    press(page, "Submit")
    expect(page.locator(".output")).to_have_text("kept")


@pytest.mark.usefixtures("short_previews")
def test_a_read_only_database_is_an_outage_like_any_other(launch, postgres, work):
    server = launch("serve", "--database", postgres.new_database(), "--approve", "reads")
    server.question(waiting := server.submit("echo 1 >> asked"))
    server.answer(
        across := server.submit("echo begun; until [ -e go ]; do sleep 0.1; done; echo 1 >> across")
    )
    next(each for each in server.stream(across, live=True) if each["type"] == "output")

    postgres.sql("ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
    eventually(lambda: "database is down" in server.output)
    (work / "go").touch()
    assert server.http.get("/health").status_code == server.post("/tasks", request="ls").status_code == 503
    time.sleep(7)
    postgres.sql("ALTER SYSTEM RESET default_transaction_read_only", "SELECT pg_reload_conf()")

    server.until(across, "done"), server.approve(waiting), server.until(server.submit("ls"), "done")
    assert (work / "across").read_text() == (work / "asked").read_text() == "1\n"
    assert "Traceback" not in server.output


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_another_encoding_works(launch, postgres, encoding):
    url = postgres.new_database("--template=template0", f"--encoding={encoding}", "--locale=C")
    server = launch("serve", "--database", url, "--approve", "reads")
    task = server.until(server.submit("echo Été 日本"), "done")
    assert json.loads(task["answer"])["stdout"] == "Été 日本\n"
    assert [each["id"] for each in server.get("/requests", q="éTÉ 本")] == [task["id"]]


@pytest.mark.parametrize("rights", ["USAGE", "ALL"])
def test_no_right_to_create_is_one_line(postgres, endpoint, rights):
    url = postgres.new_database()
    role = f"CREATE ROLE guest LOGIN PASSWORD '{postgres.PASSWORD}'"
    postgres.sql(role, f"GRANT {rights} ON SCHEMA public TO guest", database=url.rpartition("/")[2])
    done = bash_agent(
        "serve",
        "--port",
        0,
        "--database",
        url.replace("agent:", "guest:"),
        env={"BASH_AGENT_SERVE_TOKEN": "t"},
    )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "permission denied" in done.stderr
