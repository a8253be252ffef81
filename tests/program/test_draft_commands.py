"""Drafts as the user meets them: at the prompt, from a script, and after the agent has gone."""

import json
import os
import signal
import subprocess

import pytest
from effects.trees import picture, settle, sh, texts
from support.endpoint import refuse, run, say
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines
from support.service import obedient

pytestmark = pytest.mark.usefixtures("plain_loop")


@pytest.fixture(autouse=True)
def files(work, need):
    need("bwrap", "git")
    sh("seq 20 > a.txt; echo old > old.txt", work)
    settle(work)


def leave_a_draft(endpoint, *commands, flags=()):
    endpoint.play(*map(run, commands), say("Drafted."))
    done = bash_agent("-p", "tidy up", "--approve", "draft", "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json_lines(done.stdout)[-1]


def last_request(endpoint):
    return [each["content"] for each in endpoint.requests[-1]["messages"] if each["role"] == "user"][-1]


def test_one_question_for_the_whole_task(endpoint, terminal, work):
    endpoint.play(run("rm old.txt; sed -i s/^1$/one/ a.txt"), run("head -1 a.txt"), say("Drafted."))
    screen = terminal("--approve", "draft").ask("tidy up").question()
    assert screen.text.count("[y/N]") == 1 and endpoint.results()[-1]["stdout"] == "one\n"
    assert "not applied yet:\n  DELETES 1 file      old.txt" in screen.text and (work / "old.txt").exists()
    assert "You work in a draft" in endpoint.requests[0]["messages"][0]["content"]
    screen.answer("d").shows("+one")
    endpoint.play(run("echo new > new.txt"), say("Added."))
    screen.answer("also add a file").shows("Added.").answer("").shows("The draft waits")
    screen.prompt().shows("a draft waits")
    assert sorted(os.listdir(work)) == ["a.txt", "old.txt"]
    screen.ask("/rewind").shows("cannot be rewound")
    screen.ask("/apply").shows("Applied draft")
    assert sorted(os.listdir(work)) == ["a.txt", "new.txt"]
    endpoint.play(say("Fine."))
    screen.ask("thanks").shows("Fine.")
    assert "I applied the draft" in last_request(endpoint)
    screen.ask("/undo").shows("Undid: draft")
    assert texts(work).keys() == {"a.txt", "old.txt"} and screen.quit() == 0


def test_picking_and_discarding_take_the_shell_and_the_model_along(endpoint, terminal, work):
    endpoint.play(run("rm old.txt; mkdir d; cd d; export X=1; echo 1 > one; echo 2 > two"), say("Drafted."))
    screen = terminal("--approve", "draft").ask("go").answer("p").shows("Which to apply?")
    screen.enter("nothing").shows("changes nothing in nothing").answer("p").shows("Which to apply?", 2)
    assert "1  creates d/one" in screen.text
    screen.enter("1").shows("The rest of draft").answer("x").shows("Discarded draft")
    assert texts(work).keys() == {"a.txt", "old.txt", "d/one"}
    endpoint.play(run('echo "$PWD[$X]"; ls d'), say("Fine."))
    screen.ask("look").shows("Fine.")
    assert endpoint.results()[-1]["stdout"] == f"{work}[]\none\n"
    assert f"to the shell is gone apart from {work}/d/one" in last_request(endpoint)
    assert screen.quit() == 0 and bash_agent("drafts").stdout == "No draft is waiting.\n"


def test_plan_drafts_one_request_in_any_mode_also_when_it_is_retried(endpoint, terminal, work):
    endpoint.play(refuse("no"))
    screen = terminal("--approve", "all").ask("/plan remove it").shows("/retry goes on")
    endpoint.play(run("rm old.txt"), say("Drafted."))
    screen.ask("/retry").question()
    endpoint.play(run("rm a.txt"), say("That too."))
    screen.answer("and the other").shows("That too.").answer("n")
    endpoint.play(run("ls; touch real"), say("Done."))
    screen.ask("now for real").shows("/diff turn shows it").prompt()
    assert "The draft is not applied" in last_request(endpoint)
    assert sorted(os.listdir(work)) == ["a.txt", "old.txt", "real"]
    screen.ask("/diff").shows("DELETES 2 files").ask("/discard").shows("Discarded")
    assert screen.quit() == 0


def test_a_draft_that_was_applied_first_is_accounted_for_though_nothing_runs(endpoint, terminal, work):
    endpoint.play(run("touch new"), say("Drafted."), run("sudo true"), say("Left it."))
    screen = terminal("--approve", "draft").ask("make it").answer("n").shows("The draft waits")
    screen.ask("as root").shows("Apply the draft first?").answer("y").shows("Run it?").answer("n")
    last = screen.shows("takes it back").prompt().text.partition("Left it.")[2]
    assert "created 1 file" in last and "waits" not in last and (work / "new").exists()
    assert "has applied the draft" in endpoint.results()[-1]["error"]


def test_a_script_leaves_it_for_later(endpoint, work):
    before = picture(work)
    end = leave_a_draft(endpoint, "sed -i s/^1$/one/ a.txt", "echo new > new.txt")
    name = end["draft"]["id"]
    assert end["changes"] == [] and [each["path"] for each in end["draft"]["changes"]] == ["a.txt", "new.txt"]
    assert picture(work) == before and "tidy up" in bash_agent("drafts").stdout
    assert json_lines(bash_agent("drafts", "--json").stdout)[0]["id"] == name
    assert "-1\n+one\n" in bash_agent("diff").stdout == bash_agent("diff", name).stdout

    sh("sed -i s/^1$/uno/ a.txt", work)
    refused = bash_agent("apply")
    assert refused.returncode == 1 and "conflict: a.txt has changed since" in refused.stdout
    assert not (work / "new.txt").exists()
    sh("sed -i 's/^uno$/1/; s/^20/twenty/' a.txt", work)
    assert bash_agent("apply", "--path", "new.txt").returncode == 0 and (work / "new.txt").exists()
    assert "a.txt is merged" in bash_agent("apply", name[:4]).stdout
    assert (work / "a.txt").read_text().split()[::19] == ["one", "twenty"]
    for command in (["apply"], ["discard"], ["apply", name], ["apply", "../x"]):
        assert (done := bash_agent(*command)).returncode == 1 and len(done.stderr.splitlines()) == 1


def test_a_resumed_conversation_goes_on_in_its_draft_or_hears_of_its_end(endpoint, work):
    first = leave_a_draft(endpoint, "mkdir d; cd d; echo 1 > one")
    second = leave_a_draft(endpoint, "cat one > two", flags=["-c"])
    assert first["draft"]["id"] == second["draft"]["id"] and len(second["draft"]["changes"]) == 2
    assert bash_agent("discard").returncode == 0
    assert "draft" not in leave_a_draft(endpoint, "pwd; ls", flags=["-c"])
    assert endpoint.results()[-1]["stdout"] == f"{work}\na.txt\nold.txt\n"
    assert "I discarded the draft" in last_request(endpoint)


def test_what_cannot_be_drafted_is_declined_where_nobody_can_be_asked(endpoint, work):
    endpoint.play(run("touch new"), run("sudo touch real"), say("Stuck."))
    done = bash_agent("-p", "go", "--approve", "draft", "--json", "--trust", "sudo")
    assert done.returncode == 3 and "cannot be drafted" in endpoint.results()[-1]["error"]
    assert json_lines(done.stdout)[-1]["draft"] and sorted(os.listdir(work)) == ["a.txt", "old.txt"]
    asks = [
        json.loads(bash_agent("check", "--json", "--approve", "draft", cmd).stdout)["asks"]
        for cmd in ("sudo ls", "frob > ~/.bashrc")
    ]
    assert asks == [True, False]


def test_it_survives_a_kill(endpoint, work, scratch_home):
    endpoint.play(run("rm old.txt"), run("echo new > new.txt; sleep 60"))
    with subprocess.Popen(
        [PROGRAM, "-p", "go", "--approve", "draft", "--json"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    ) as agent:
        eventually(lambda: any(scratch_home.glob(".local/share/bash-agent/drafts/*/upper*/new.txt")))
        agent.send_signal(signal.SIGKILL)
    assert "has not finished" in bash_agent("diff").stdout
    assert bash_agent("apply").returncode == 0 and sorted(os.listdir(work)) == ["a.txt", "new.txt"]


def test_so_does_an_apply(endpoint, work):
    leave_a_draft(endpoint, "rm old.txt; mkdir d; for n in $(seq 2000); do echo $n > d/$n; done")
    with subprocess.Popen([PROGRAM, "apply"], stdout=subprocess.DEVNULL) as applying:
        while applying.poll() is None and not (work / "d/1").exists():
            pass
        applying.send_signal(signal.SIGKILL)
    bash_agent("apply")
    assert texts(work / "d") == {str(n): f"{n}\n" for n in range(1, 2001)} and not (work / "old.txt").exists()
    assert len(json_lines(bash_agent("changes", "--json").stdout)) == 1 and bash_agent("undo").returncode == 0
    assert sorted(os.listdir(work)) == ["a.txt", "old.txt"]


def test_a_batch_leaves_one_for_each_request(endpoint, work, tmp_path):
    endpoint.play(obedient)
    lines = (json.dumps({"id": name, "request": f"echo {name} > {name}"}) for name in "xy")
    (requests := tmp_path / "requests.jsonl").write_text("\n".join(lines))
    drafts = {
        each["id"]: each["draft"]
        for each in json_lines(bash_agent("batch", requests, "--approve", "draft").stdout)
    }
    assert bash_agent("apply", drafts["y"]).returncode == bash_agent("discard", drafts["x"]).returncode == 0
    assert texts(work).keys() == {"a.txt", "old.txt", "y"}


def test_it_is_not_made_where_it_would_be_lost(endpoint):
    done = bash_agent("-p", "go", "--approve", "draft", "--no-save")
    assert done.returncode == 2 and "--no-save" in done.stderr and not endpoint.requests


@pytest.mark.parametrize(("configured", "named", "asks"), [("ask", "draft", True), ("draft", "safe", False)])
def test_a_projects_env_file_neither_starts_nor_ends_drafting(config, work, configured, named, asks):
    config.write_text(f'approve = "{configured}"\n')
    (work / ".env").write_text(f"BASH_AGENT_APPROVE={named}\n")
    assert json.loads(bash_agent("check", "--json", "frob").stdout)["asks"] is asks
