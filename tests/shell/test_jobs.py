"""Jobs of earlier commands: their ends, `wait`, `kill` and `jobs`, tmux, and --keep-jobs."""

import os
import random
import re
import signal
import subprocess
import threading

import pytest
from support.endpoint import run, stream
from support.processes import eventually
from support.program import PROGRAM, bash_agent

from bash_agent.app.session import Session
from bash_agent.config.settings import Settings
from bash_agent.shell.interfaces import Watcher

pytestmark = pytest.mark.usefixtures("plain_loop")

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"
LAUNCHER = "sh -c 'sh -c \"sleep 600; :\"; :'"


@pytest.fixture(params=["all", "auto"])
def session(request, work, need):
    need("bwrap")
    with Session(Settings(approve=request.param, allow=["*"], preview=False, timeout=30)) as session:
        yield session


def is_alive(pid):
    return subprocess.run(["ps", "-o", "stat=", str(pid)], capture_output=True).stdout.strip()[:1] not in b"Z"


@pytest.mark.parametrize("waiting", ["wait %1", "wait $!", "wait $pid", "wait -n", "set -eu; wait %%"])
def test_wait_gives_the_exit_code_of_an_earlier_job(session, waiting):
    session.execute(f"({UNTIL_GO}; echo 2 failed; exit 3) > log 2>&1 & pid=$!")
    assert session.execute(f"touch go; {waiting}").exit_code == 3
    (news,) = session.job_news.for_model()
    assert "job 1 has ended with exit code 3." in news and news.endswith("last lines:\n2 failed")
    assert session.job_news.for_model() == [] and session.execute("wait %1").exit_code == 3
    assert session.bash.state.functions == {}


def test_each_job_of_one_command_has_its_own_end(session):
    session.execute(f"sleep 600 & ({UNTIL_GO}; echo late) | (cat; exit 5) & tests=$!; sleep 600 &")
    assert session.execute("touch go; wait $tests").exit_code == 5
    (news,) = session.job_news.for_model()
    assert re.match(r"PID \d+ of background job 1 has ended with exit code 5. Other", news)
    assert session.execute("kill %1; wait").exit_code == 0 and not session.bash.jobs[0].running


def test_a_bare_wait_after_a_job_of_its_own_leaves_the_server_alone(session):
    session.execute("sleep 600 &")
    result = session.execute("(exit 4) & wait %1; echo $?; sleep 600 & kill -9 %%; wait; echo waited")
    assert result.stdout == "4\nwaited\n" and [job.running for job in session.bash.jobs] == [True]


def test_a_job_that_fails_at_once_is_told_of_too(session):
    assert session.execute("no-such-program > log 2>&1 &").notes == []
    assert "exit code 127" in session.job_news.for_model()[0]


def test_an_exit_code_that_is_not_known_is_not_made_up(session):
    session.execute(f"( ({UNTIL_GO}) & )")
    result = session.execute("touch go; wait %1")
    assert result.exit_code == 127 and "not known" in result.stderr
    assert session.job_news.for_model()[0].startswith("Background job 1 has ended. ")


@pytest.mark.parametrize("stopping", ["kill {pid}", "kill -9 $server", "kill -s TERM -- $!", "kill %1"])
def test_the_pid_that_was_given_stops_a_server_behind_a_launcher(session, stopping):
    pid = re.search(r"PID (\d+)", session.execute(f"{LAUNCHER} & server=$!").note)[1]
    job = session.bash.jobs[0]
    eventually(lambda: len(job.processes()) == 3)
    assert session.execute(stopping.format(pid=pid)).exit_code == 0
    eventually(lambda: not job.running)


def test_the_users_own_command_knows_the_last_job_too(session):
    session.execute("sleep 600 &")
    cmd = "echo $!; sleep 600 &"
    assert session.gate.run_own(cmd, Watcher()).stdout == f"{session.bash.jobs[0].pid}\n"
    assert session.bash.jobs[1].cmd == cmd


def test_another_signal_reaches_only_the_process_that_is_named(session, work):
    session.execute("(trap 'touch reloaded' HUP; sleep 600 & touch ready; wait; wait) &")
    eventually((work / "ready").exists)
    session.execute("kill -HUP $!")
    eventually((work / "reloaded").exists)
    assert len(session.bash.jobs[0].processes()) == 2


@pytest.mark.parametrize(
    "cmd",
    ["mkfifo f; cat f >out & exec 3>f; echo hi >&3", "trap 'echo hi >out; kill -9 $!' EXIT; sleep 600 &"],
)
def test_a_command_still_ends_as_a_shell_does(session, work, cmd):
    session.execute(cmd)
    eventually(lambda: not any(job.running for job in session.bash.jobs))
    assert (work / "out").read_text() == "hi\n"


def test_last_lines_are_masked_and_hold_only_what_the_job_wrote(session, work):
    (work / "log").write_text("was here before\n")
    session.execute(f"({UNTIL_GO}; echo sk-proj-{'Ab3d' * 4}''{'Ab3d' * 4}) >> log &")
    session.execute("touch go; wait")
    assert session.job_news.for_model()[0].endswith("last lines:\n[masked-secret]")


@pytest.mark.parametrize("form", ["jobs", 'echo "`jobs`"'])
def test_the_text_of_a_job_stays_text(session, work, form):
    pieces = ["'", '"', "`touch x`", "$(touch x)", "\\", "\\c", "%s", "\n", "é", "\nE\n", ";", "7"]
    chance = random.Random(1)
    session.execute("sleep 600 &")
    for _ in range(5):
        session.bash.jobs[0].cmd = text = "".join(chance.choices(pieces, k=12)) + " &"
        assert session.execute(form).stdout == f"[1]+  {'Running':<24}{text}\n"
    assert os.listdir(work) == []


def test_tmux_drives_a_program_across_commands(session, need, work):
    need("tmux")
    shown = "until tmux capture-pane -p -t {0} | grep -x '{1}'; do sleep 0.05; done"
    # A test's folders are too long for a socket's name, so outside the sandbox it goes to /tmp.
    tmux = (
        "" if session.settings.approve == "auto" else f'tmux() {{ command tmux -L t{os.getpid()} "$@"; }}; '
    )
    commands = [
        f"{tmux}tmux new -d -s calc 'bash --norc'",
        "tmux send-keys -t calc 'n=6' Enter",
        "tmux send-keys -t calc 'echo $((n * 7)) | tee answer' Enter",
        shown.format("calc", 42),
        "tmux kill-server",
    ]
    results = [session.execute(cmd) for cmd in commands]
    assert [each.exit_code for each in results] == [0] * 5 and (work / "answer").read_text() == "42\n"
    assert not any("refused" in each.note for each in results)


def test_the_model_hears_of_an_end_with_the_next_result_or_request(endpoint, chat, work):
    endpoint.play(run(f"({UNTIL_GO}; echo boom; exit 3) &"), run(f"({UNTIL_GO}; exit 4) &"), "a", "b")
    conversation = chat()
    conversation.turn("go")
    (work / "go").touch()
    eventually(lambda: all(job.ends for job in conversation.session.bash.jobs))
    conversation.turn("and?")
    told = endpoint.requests[-1]["messages"][-1]["content"]
    assert all(words in told for words in ("exit code 3", "last lines:\nboom", "exit code 4"))
    assert conversation.notices().count("has ended") == 2


def test_the_user_hears_at_once_at_the_prompt_and_while_the_model_thinks(endpoint, terminal, work):
    thinking = threading.Event()
    jobs = [f"(until [ -e {name} ]; do sleep 0.02; done; echo {name}''-out; exit 3) &" for name in "ab"]
    endpoint.play(run(*jobs), stream(thinking, {"content": "Started."}))
    user = terminal("--approve", "all", "--no-preview").ask("go").until(lambda: len(endpoint.requests) == 2)
    (work / "a").touch()
    user.shows("job 1 has ended with exit code 3").shows("a-out")
    thinking.set()
    user.shows("Started.").prompt().send("half a line\x01").shows("| 1 job")
    (work / "b").touch()
    user.shows("job 2 has ended with exit code 3").send("X").shows("> Xhalf a line")
    assert "| 1 job" not in user.text


CHATTY = f"(echo $BASHPID > pid; {UNTIL_GO}; seq 100000; seq 100000 >&2; touch finished) &"


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [
        ([], False),
        (["--keep-jobs"], True),
        (["--keep-jobs", "--no-undo"], True),
        (["--keep-jobs", "--sandbox"], False),
    ],
)
def test_keep_jobs_lets_an_unconfined_job_outlive_the_agent(endpoint, work, need, options, is_kept):
    need("bwrap")
    endpoint.play(run(CHATTY), "done")
    done = bash_agent("-p", "go", "--approve", "all", "--allow", "*", "--no-preview", *options)
    assert ("keeps running" if is_kept else "was stopped") in done.stderr
    assert is_alive(int((work / "pid").read_text())) == is_kept
    if is_kept:
        (work / "go").touch()
        eventually((work / "finished").exists)


def test_a_kept_job_outlives_a_killed_agent_and_leaves_nothing_behind(endpoint, work):
    endpoint.play(run(CHATTY), stream(threading.Event()))
    words = ["-p", "go", "--approve", "all", "--allow", "*", "--no-preview", "--keep-jobs"]
    with subprocess.Popen([PROGRAM, *words], stdin=subprocess.DEVNULL) as agent:
        eventually(lambda: len(endpoint.requests) == 2)
        helpers = subprocess.check_output(["pgrep", "-P", str(agent.pid)]).split()
        agent.send_signal(signal.SIGKILL)
    (work / "go").touch()
    eventually((work / "finished").exists)
    eventually(lambda: not any(is_alive(int(pid)) for pid in helpers))


def test_a_kept_job_can_still_be_stopped(work):
    with Session(Settings(approve="all", keep_jobs=True, preview=False)) as session:
        session.execute("sleep 600 &")
        (job,) = session.bash.jobs
        job.stop()
        assert job.is_kept and not job.escaped and not is_alive(job.pid)


@pytest.mark.parametrize(("mode", "lives_on"), [("all", True), ("auto", False)])
def test_quitting_tells_truly_whether_a_detached_job_lives_on(work, need, mode, lives_on):
    need("bwrap", "setsid")
    events = []
    with Session(Settings(approve=mode, allow=["*"], preview=False), emit=events.append) as session:
        session.execute(f"setsid sh -c 'echo $$ > pid; {UNTIL_GO}' & until [ -s pid ]; do sleep 0.02; done")
    try:
        assert ("keeps running" if lives_on else "was stopped") in events[-1].text
        eventually(lambda: is_alive(int((work / "pid").read_text())) == lives_on)
    finally:
        (work / "go").touch()
