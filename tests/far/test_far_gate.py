"""A target that has bash-agent, through a real sshd and in a real container."""

import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.endpoint import call, run
from support.processes import eventually, running
from support.program import bash_agent, json_lines
from support.targets import wrap

from bash_agent import Answer, Bash, ExecOnConfirm, Settings
from bash_agent.app.session import Session
from bash_agent.config.values import FAR_SETTINGS, GROUPS
from bash_agent.core import Action, Origin, Request
from bash_agent.errors import Steered
from bash_agent.events import Foreseen, Result, Running
from bash_agent.gate.interface import NotWaiting
from bash_agent.remote import protocol


def session_on(far, ask=None, emit=lambda _: None, **options):
    return Session(Settings(target=far.name, workspace=far.folder, **options), ask=ask, emit=emit)


def test_preview_run_and_every_undo_command(far, need, scratch_home):
    need("bwrap")
    seen = json.loads(far.run("preview", "--json", "echo two >> a.txt; touch $'b\\xff'").stdout)
    assert seen["complete"] and seen["undoable"]
    assert {(each["kind"], each["path"]) for each in seen["changes"]} == {
        ("modified", "a.txt"),
        ("created", "b\udcff"),
    }
    assert os.listdir(far.folder) == ["a.txt"]
    ran = far.run("run", "-y", "echo two >> a.txt; touch b; echo out; false")
    assert (ran.stdout, ran.returncode) == ("out\n", 1) and "can be undone" in ran.stderr
    assert [step["step"] for step in json_lines(far.run("changes", "--json").stdout)] == [1]
    assert " one\n+two\n" in far.run("diff").stdout
    undone = far.run("undo", "--path", "a.txt")
    assert (far.folder / "a.txt").read_text() == "one\n" and (far.folder / "b").exists()
    # A hint without the target would act on this machine.
    assert f"--target {far.name} --workspace {far.folder}" in undone.stdout
    [kept] = json_lines(far.run("kept", "--json").stdout)
    assert kept["copy"].startswith(str(far.home))
    assert "Wrote a.txt.kept-" in far.run("kept", "--restore", kept["id"]).stdout
    assert far.run("redo").returncode == 0 and (far.folder / "a.txt").read_text() == "one\ntwo\n"
    assert not (scratch_home / ".local/share/bash-agent/undo").exists()


def test_the_repl_asks_previews_undoes_and_rewinds(far, need, endpoint, terminal):
    need("bwrap")
    (far.folder / "sub").mkdir()
    endpoint.play(run("rm a.txt; cd sub"), "Gone.", run("sleep 600.5 &"), "Started.")
    user = terminal(*far.flags).ask("remove it").question()
    assert far.name in user.cursor_line and "DELETES 1 file      a.txt" in user.text
    assert "The user can undo" in endpoint.requests[0]["messages"][0]["content"]
    user.answer("y").shows("What really changed").ask("/diff").shows("-one")
    user.ask("/undo").shows("Undid").ask("/redo").shows("Redid")
    user.ask("!echo at ${PWD##*/}; test -t 1 && stty size").shows("at sub\n40 100")
    user.ask("/rewind").shows("Rewound").shows("> remove it")
    assert (far.folder / "a.txt").exists()
    user.send("\r").answer("y").shows("Started.").shows("1 job")
    user.ask("!echo at ${PWD##*/}").shows("at there")
    user.ask("/jobs stop 1").shows("ended")
    assert not running("sleep 600.5") and user.quit() == 0


def test_auto_runs_in_the_far_sandbox_and_asks_to_leave_it(far, need):
    need("bwrap")
    asked = []
    with session_on(far, lambda question: asked.append(question) or Answer("no"), approve="auto") as session:
        assert session.execute('python3 -c \'open("new", "w")\'').changes == "created 1: new" and not asked
        outside = session.execute(f'python3 -c \'open("{far.home}/out", "w")\'')
        assert outside.status == "declined" and len(asked) == 1 and not (far.home / "out").exists()


def test_a_draft_waits_there(far, need, endpoint, terminal, scratch_home):
    need("bwrap")
    endpoint.play(run("echo two >> a.txt; mkdir sub; cd sub"), run("touch b"), "Done.")
    user = terminal(*far.flags, "--approve", "draft").ask("go").shows(f"Apply it on {far.name}?")
    assert user.send("\r").shows("The draft waits").quit() == 0 and os.listdir(far.folder) == ["a.txt"]
    [waiting] = json_lines(far.run("drafts", "--json").stdout)
    assert waiting["request"] == "go" and " one\n+two\n" in far.run("diff").stdout
    (far.folder / "a.txt").write_text("zero\none\n")
    assert f"--target {far.name}" in far.run("apply").stdout
    assert (far.folder / "a.txt").read_text() == "zero\none\ntwo\n" and (far.folder / "sub/b").exists()
    assert "already applied" in far.run("discard", waiting["id"]).stderr
    assert far.run("undo").returncode == 0 and (far.folder / "a.txt").read_text() == "zero\none\n"
    assert not (scratch_home / ".local/share/bash-agent/drafts").exists()


def test_the_near_settings_hold_and_the_far_config_is_not_read(far, config):
    (far.home / ".config/bash-agent").mkdir(parents=True)
    (far.home / ".config/bash-agent/config.toml").write_text('approve = "all"\n')
    (far.home / ".bashrc").write_text("export BASH_AGENT_APPROVE=all BASH_AGENT_TRUST=touch\n")
    config.write_text('deny = ["rmdir"]\ntrust = ["mkdir"]\n')
    with session_on(far, deny=["rmdir"], trust=["mkdir"]) as session:
        statuses = [session.execute(cmd).status for cmd in ("touch x", "mkdir d", "rmdir d")]
        assert statuses == ["declined", "ran", "denied"]
        session.settings.approve = "all"  # as /approve does
        assert session.execute("touch x").status == "ran"
    assert "Denied" in far.run("run", "-y", "--strict", "echo $HOME").stderr


def test_every_guard_and_shell_option_is_known_to_travel_or_to_stay():
    keys = {option.key for group in ("guard", "shell") for option in GROUPS[group]}
    assert keys - {*FAR_SETTINGS} == {"workspace", "target", "aliases"}


def test_no_key_travels_and_one_that_comes_back_is_masked(far, tmp_path, monkeypatch):
    key, sent = "k3y-of-the-near-model-9z", tmp_path / "sent"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    (far.folder / "a.txt").write_text(key)
    (tmp_path / "tap").mkdir()
    wrap(tmp_path / "tap", monkeypatch, "ssh", f"""sh -c 'tee -a {sent} | {tmp_path}/ssh "$@"' ssh""")
    answers = iter([Answer("yes"), Answer("no", f"use {key}")])
    with session_on(far, lambda _: next(answers), api_key=key) as session:
        assert "masked" in session.execute("cat a.txt; echo $OPENAI_API_KEY").stdout.lower()
        assert key not in session.execute("ls").error
    assert "open_session" in sent.read_text() and key not in sent.read_text()


def test_grants_made_there_stay_there_and_the_users_own_hold(far, config):
    grants = config.parent / "grants.json"
    grants.write_text('{"version": 2, "grants": [{"sort": "kind", "subject": "read uname"}]}')
    before, answers = grants.read_text(), iter([Answer("project")])
    with session_on(far, lambda _: next(answers)) as session:
        assert [session.execute(cmd).status for cmd in ("uname", "touch x", "touch y")] == ["ran"] * 3
        assert grants.read_text() == before and (far.home / ".config/bash-agent/grants.json").exists()
        for grant, _ in session.grants.list():
            session.grants.revoke(grant)
        assert not session.grants.list() and not session.judge("uname").granted


def test_the_library_shares_its_shell_with_the_far_gate(far, need):
    need("bwrap")
    asked = []
    with Bash(target=far.name, cwd=far.folder) as bash:
        tool = ExecOnConfirm(bash, lambda question: asked.append(question) or Answer("yes"))
        bash.run("K=7; sleep 600.6 &")
        assert "Background job 2 " in tool.exec_bash_command("touch f$K; L=8; sleep 600.7 &")["note"]
        assert asked[0].changes == [{"kind": "created", "path": "f7"}] and asked[0].target == far.name
        assert bash.run("echo $L").stdout == "8\n"
        assert running("sleep 600.6") and running("sleep 600.7")
    eventually(lambda: not (running("sleep 600.6") or running("sleep 600.7")))


def test_one_shot_and_batch(far, endpoint, tmp_path):
    endpoint.play(run("touch p"), "Done.", run("touch q"), "Done.")
    lines = json_lines(bash_agent("-p", "go", "--json", "--approve", "all", *far.flags).stdout)
    assert [line["type"] for line in lines] == ["start", "proposal", "result", "answer", "end"]
    assert lines[-1]["changes"] == [{"kind": "created", "path": "p"}]
    request = {"id": "1", "request": "go", "target": far.name, "workspace": str(far.folder)}
    (tmp_path / "batch").write_text(json.dumps(request))
    assert bash_agent("batch", tmp_path / "batch", "--approve", "all").returncode == 0
    assert far.run("undo", "--turn").returncode == 0 and sorted(os.listdir(far.folder)) == ["a.txt", "p"]


@pytest.mark.usefixtures("short_previews")
def test_a_drop_in_mid_command_leaves_a_step_to_undo(far):
    sleep, events = f"sleep 601.{os.getpid()}", []
    with session_on(far, emit=events.append, approve="all") as session:
        session.execute("K=7; touch earlier")
        threading.Thread(
            target=lambda: eventually(lambda: (far.folder / "half").exists()) and far.drop()
        ).start()
        result = session.execute(f"rm a.txt; touch half; {sleep}; touch never")
        assert (result.status, result.exit_code) == ("unknown", None) and "can be" in result.note
        assert sum(isinstance(event, Result) for event in events) == 2
        assert session.undo_store.undo().complete
        assert sorted(os.listdir(far.folder)) == ["a.txt", "earlier"] and not running(sleep)
        assert session.execute("echo $K").stdout == "7\n"


def is_locked(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def test_a_connection_that_goes_silent_is_given_up_and_undo_waits_for_that(far, monkeypatch):
    (program := far.home / ".local/bin/bash-agent").unlink()
    program.write_text(
        f"#!{sys.executable}\nfrom bash_agent import cli\nfrom bash_agent.remote import protocol\n"
        "protocol.PING_SECONDS = 0.8\ncli.main()\n"
    )
    program.chmod(0o755)
    monkeypatch.setattr(protocol, "PING_SECONDS", 0.2)
    with session_on(far, approve="all", preview=False) as session, ThreadPoolExecutor() as pool:
        session.execute("touch earlier")
        lost = pool.submit(session.execute, "touch half; yes")
        eventually((far.folder / "half").exists)
        far.drop(signal.SIGSTOP)
        try:
            eventually(lambda: is_locked(far.home / ".local/share/bash-agent"))  # the far end has its doubts
            assert "touch half" in far.run("undo").stdout
            assert sorted(os.listdir(far.folder)) == ["a.txt", "earlier"]
        finally:
            far.drop()
        assert lost.result().status == "unknown"


def test_a_proposal_outlives_both_ends_and_can_be_edited(far):
    with session_on(far, lambda _: Answer("no")) as first:
        proposal = first.gate.prepare(Request(Action.bash("rm a.txt"), Origin("call")))
    answers = iter([Answer("edit", "mv a.txt b.txt"), Answer("yes")])
    with session_on(far, lambda _: next(answers)) as second:
        assert second.gate.waiting(Origin("call")).id == proposal.id
        result = second.confirm().carry_out(Request(Action.bash("rm a.txt"), Origin("call")))
        assert result.edited == "mv a.txt b.txt" and os.listdir(far.folder) == ["b.txt"]
        with pytest.raises(NotWaiting):
            second.gate.begin(proposal, Answer("yes"))


def test_a_question_outlasts_a_drop(far):
    def drop_and_agree(_question):
        far.drop()
        eventually(lambda: not session.gate._link.is_up)
        return Answer("yes")

    with session_on(far, drop_and_agree) as session:
        assert session.execute("touch x").changes.startswith("created 1: x")


def test_an_interrupt_and_a_time_out_end_the_far_command(far):
    sleep = f"sleep 602.{os.getpid()}"
    with session_on(far, approve="all", preview=False) as session:
        threading.Thread(
            target=lambda: eventually(lambda: running(sleep)) and session.cancel.request()
        ).start()
        assert session.execute(f"touch x; {sleep}").status == "interrupted" and not running(sleep)
        session.cancel.reset()
        assert session.undo_store.undo().complete and not (far.folder / "x").exists()
    assert far.run("run", "-y", "--timeout", "0.5", sleep).returncode == 124


@pytest.mark.parametrize("moment", [Foreseen, Running])
def test_a_listener_here_can_hold_a_command_back(far, moment):
    events = []

    def listen(event):
        events.append(event)
        if isinstance(event, moment) and not any(isinstance(each, Result) for each in events):
            raise Steered

    with session_on(far, emit=listen, approve="all") as session:
        with pytest.raises(Steered):
            session.execute("touch x")
        assert [event.status for event in events if isinstance(event, Result)] == ["interrupted"]
        assert session.execute("touch y").status == "ran" and not (far.folder / "x").exists()


@pytest.mark.needs_root
def test_a_container_with_bash_agent(container, tmp_path, monkeypatch, work):
    wrap(tmp_path, monkeypatch, "podman", container)
    flags = ["--target", "podman://kitted", "--workspace", "/srv"]
    there = lambda: subprocess.check_output(["podman", "exec", "kitted", "ls", "/srv"], text=True)  # noqa: E731
    made = bash_agent("run", "-y", *flags, "echo hi > made")
    assert "created 1 file" in made.stderr and there() == "made\n"
    assert "+hi" in bash_agent("diff", *flags).stdout
    assert bash_agent("undo", *flags).returncode == 0 and there() == ""


def test_long_output_time_limits_and_jobs_are_as_on_this_machine(far, endpoint):
    job = "(until [ -e go ]; do sleep 0.05; done; echo 2 failed; exit 3) > log 2>&1 &"
    slow = call("exec_bash_command", cmd="sleep 30", timeout=0.2)
    endpoint.play(
        run("seq 100001 106500"), slow, run(job), run("touch go; wait %1"), run("sleep 600.8 &"), "a"
    )
    done = bash_agent(
        "-p", "go", "--approve", "all", "--allow", "*", "--no-preview", "--keep-jobs", *far.flags
    )
    long, stopped, _, waited, kept = endpoint.results()
    assert len(long["stdout"]) == 7 * 6500 and stopped["exit_code"] == 124
    assert waited["exit_code"] == 3 and "last lines:\n2 failed" in waited["note"]
    assert "keeps running" in done.stderr and running("sleep 600.8")
    os.kill(int(re.search(r"PID (\d+)", kept["note"])[1]), signal.SIGKILL)


def test_hosts_and_folders_are_asked_about_from_there(far, need, site, tmp_path):
    need("bwrap", "curl")
    asked, events, fetch = [], [], f"echo once >> log; curl -s {site.url}"

    def ask(question):
        asked.append(question.reason)
        if len(asked) == 1:
            raise Steered
        return Answer("always")

    with session_on(far, ask, events.append, approve="auto") as session:
        with pytest.raises(Steered):
            session.execute(f"curl -s {site.url}; sleep 100")
        assert [session.execute(fetch).hosts for _ in "12"] == [[site.host]] * 2
        assert asked == [f"curl waits to reach {site.host}"] * 2
        assert [each.status for each in events if isinstance(each, Result)] == ["interrupted", "ran", "ran"]
        assert sum(isinstance(each, Running) for each in events) == 3
        (far.home / "more").mkdir()
        assert "~/more" in session.gate.add_folder("~/more", False)
        assert session.execute("touch ~/more/f").exit_code == 0 and len(asked) == 2
    assert (far.folder / "log").read_text() == "once\n" * 2
    given = ["--approve", "auto", "--network", site.host, "--add-dir", "~/more"]
    assert far.run("run", *given, f"curl -s {site.url} > ~/more/f").returncode == 0
    assert (far.home / "more/f").read_text() == "served"
