"""Whatever a command changes, wherever and whenever, undo has it."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from effects.trees import picture, sh, summary, texts
from support import lacking
from support.processes import eventually
from support.program import PROGRAM, bash_agent
from support.words import said, why_incomplete

from bash_agent import Answer, Settings
from bash_agent.app.session import Session
from bash_agent.shell.interfaces import Watcher
from bash_agent.undo.selection import Selection

PYTHON = f"{os.path.realpath(sys.executable)} -IS"
EVERYTHING = {"approve": "all", "allow": ["*"]}


@pytest.mark.also_as_root
@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["confined", "approved"])
def test_large_files_are_deleted_and_moved_with_no_copy(auto, work, options):
    sh("for name in a.mov b.mov c.mov; do echo $name > $name; truncate -s 3G $name; done", work)
    inodes = lambda: {file.name: file.stat().st_ino for file in work.iterdir()}  # noqa: E731
    before, session = inodes(), auto(**options)
    for cmd in ("rm a.mov", "rm b.mov", "mv c.mov d.mov"):
        assert session.execute(cmd).exit_code == 0
    assert not session.asked and all(session.undo_store.undo().complete for _ in range(3))
    assert inodes() == before and session.undo_store.size() < 10**6


@pytest.mark.parametrize(
    "cmd",
    [
        "ls {far}/* | shuf -n 3 | xargs rm",
        "rm q; sleep 0.5; rm {far}/1",
        "if pgrep -f '[p]ytest|python'; then rm {far}/1; fi",
        "cd {far}; ln -s {far} /tmp/$$; echo x > /tmp/$$/1; rm /tmp/$$",
        "exec 5<{far}/1; rm {far}/1; echo x > /dev/fd/5",
        "echo x >> {far}/1; mv {far} {far}.old; mkdir {far}; rm -r {far}.old",
        "bwrap --dev-bind / / --bind {far} /mnt --tmpfs /opt sh -c 'rm /mnt/1; tee /mnt/2 /opt/a'",
    ],
)
def test_what_no_preview_foresaw_comes_back(auto, work, outside, cmd):
    sh(f"touch {work}/q; mkdir far; for n in {{1..9}}; do echo $n > far/$n; done", outside)
    before, session = picture(outside), auto(preview_seconds=0.2, **EVERYTHING)
    assert session.execute(cmd.format(far=outside / "far")).exit_code == 0 and picture(outside) != before
    assert session.undo_store.undo().complete and picture(outside) == before and texts(work) == {"q": ""}


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["confined", "approved"])
def test_a_repository_comes_back_whole_from_a_workspace_that_no_scan_could_cover(
    auto, work, options, monkeypatch
):
    monkeypatch.setattr("bash_agent.undo.coverage.MAX_ENTRIES", 1)
    monkeypatch.setattr("bash_agent.sandbox.listing.MOST_FOLDERS", 1)
    sh("git init -q p; cd p; echo a > a; git add a; git -c user.name=n -c user.email=e commit -qm one", work)
    before, session = picture(work), auto(**options)
    assert session.execute("rm -rf p").exit_code == 0 and not session.asked
    assert session.undo_store.undo().complete and picture(work) == before


@pytest.mark.parametrize("way_there", ["/dev/fd/5", "/proc/self/fd/5", "/dev/stdin", "link"])
def test_a_confined_write_through_a_descriptors_name_is_saved(auto, work, way_there):
    sh("echo a > a; ln -s /dev/fd/5 link", work)
    session = auto()
    assert session.execute(f'{PYTHON} -c \'open("{way_there}", "w")\' 5<a <a').changes.startswith(
        "modified 1: a"
    )
    assert session.undo_store.undo().complete and texts(work) == {"a": "a\n"}


def test_in_a_workspace_too_large_to_list_secret_files_are_still_refused(auto, work, monkeypatch):
    monkeypatch.setattr("bash_agent.sandbox.listing.MOST_FOLDERS", 1)
    sh("mkdir -p d/e; echo hunter2 > d/e/.env; ln -s e/.env d/plain", work)
    for name in (".env", "../plain"):
        session = auto()
        assert session.execute(f'{PYTHON} -c \'print(open("d/e/" + "{name}").read())\'').stdout == ""
        assert "secret file" in session.notices[0]


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["confined", "approved"])
def test_what_a_background_job_does_later_is_a_step_of_the_same_turn(auto, work, options):
    sh("echo a > a; echo old > log", work)
    before, session = picture(work), auto(preview=False, **options)
    session.execute("{ until [ -e go ]; do sleep 0.01; done; rm a; echo late; } >> log &")
    (work / "go").touch()
    eventually(lambda: not session.bash.jobs[0].running)
    [step] = session.undo_store.steps()
    assert (step.cmd, summary(step.changes, work)) == ("(background jobs)", ["deleted a", "modified log"])
    (work / "go").unlink()
    assert session.undo_store.undo().complete and {**picture(work), ".": 0} == {**before, ".": 0}


@pytest.mark.parametrize(
    "then",
    [
        "echo more >> long",
        "rm long",
        "mv long moved",
        "mv long moved; echo more >> moved",
        "mv long moved; printf y | dd of=moved conv=notrunc",
        "echo short > long",
        "touch -d 2001-01-01 long",
        f'{PYTHON} -c \'open("long", "a").truncate(5)\'',
    ],
)
@pytest.mark.parametrize("at_once", [True, False])
def test_an_append_to_a_long_file_saves_only_its_length(auto, work, then, at_once):
    sh("echo start > long; truncate -s 20M long; echo end >> long", work)
    before, session = picture(work), auto(preview=False, **EVERYTHING)
    assert session.execute("echo x >> long").changes == "modified 1: long"
    assert session.undo_store.size() < 10**6
    session.execute(then)
    after, store = picture(work), session.undo_store
    for _ in range(2):
        for selection in [Selection(turns=[""])] if at_once else [Selection(2), Selection(1)]:
            assert (outcome := store.undo(selection)).complete, outcome
        assert picture(work) == before
        for selection in [Selection(turns=[""])] if at_once else [Selection(1), Selection(2)]:
            assert (outcome := store.redo(selection)).complete, outcome
        assert picture(work) == after


def test_a_long_file_that_was_added_to_linked_and_rewritten_comes_back_after_a_redo(auto, work):
    sh("echo start > long; truncate -s 20M long", work)
    before, session = picture(work), auto(preview=False, **EVERYTHING)
    for cmd in ("echo x >> long", "ln long twin", "echo new > long"):
        session.execute(cmd)
    store = session.undo_store
    assert all(act().complete for act in [*[store.undo] * 3, *[store.redo] * 3])
    assert store.undo(Selection(turns=[""])).complete and picture(work) == before


def test_a_long_file_that_was_dated_and_then_moved_gets_its_date_back(auto, work):
    sh("truncate -s 20M long", work)
    before, session = picture(work), auto(preview=False, **EVERYTHING)
    session.execute("touch -h -d 2001-01-01 long"), session.execute("mv long moved")
    assert session.undo_store.undo(Selection(turns=[""])).complete and picture(work) == before


def test_a_large_file_that_was_moved_goes_back_with_later_edits(auto, work):
    sh("truncate -s 20M a", work)
    session = auto()
    session.execute("mv a b")
    sh("echo mine >> b", work)
    assert session.undo_store.undo().merged == [f"{work}/a"]
    assert os.listdir(work) == ["a"] and (work / "a").read_bytes().endswith(b"mine\n")


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["confined", "approved"])
@pytest.mark.parametrize("answer", ["no", "y"])
def test_a_copy_past_the_budget_waits_for_a_yes(auto, work, options, answer):
    sh("head -c 2M /dev/urandom > large; echo a > a", work)
    before, session = picture(work), auto(answer, undo_megabytes=1, **options)
    result = session.execute("echo b >> a; cd /; printf x | dd of=~-/large conv=notrunc")
    assert session.seen and "large (2.1 MB) would take undo past" in said(session.asked[0].effect.warnings)[0]
    if answer == "y":
        assert result.exit_code == 0 and (work / "a").read_text() == "a\nb\n"
        assert session.undo_store.undo().complete
    assert picture(work) == before and session.bash.cwd == ("/" if answer == "y" else str(work))


@pytest.mark.parametrize("options", [{}, EVERYTHING], ids=["confined", "approved"])
def test_a_write_that_has_waited_for_a_slow_copy_is_the_commands(auto, work, options):
    sh("for n in {1..8}; do head -c 24M /dev/urandom > $n; done", work)
    before, session = picture(work), auto(preview=False, **options)
    session.execute("for n in {1..8}; do printf xy | dd of=$n conv=notrunc; done")
    assert len(session.undo_store.undo().changes) == 8 and picture(work) == before


def test_a_background_job_is_refused_what_cannot_be_saved(auto, work):
    sh("head -c 2M /dev/urandom > large", work)
    session = auto(undo_megabytes=1)
    session.execute("{ until [ -e go ]; do sleep 0.01; done; echo x > large; } &")
    (work / "go").touch()
    eventually(lambda: not session.bash.jobs[0].running)
    assert not session.undo_store.steps() and (work / "large").stat().st_size == 2 << 20
    assert "background job was refused a change: saving large" in session.notices[-1]


PRIVILEGED = (
    "echo run >> count; {first}; su --no-such-option; grep -E 'NoNewPrivs|Seccomp_filters' /proc/self/status"
)


@pytest.fixture
def own_status(need):
    need("su")
    if os.geteuid() == 0:
        pytest.skip("needs an ordinary user")
    return "".join(
        line for line in open("/proc/self/status") if line.startswith(("NoNewPrivs", "Seccomp_filters"))
    )


def test_a_privileged_program_in_a_script_runs_as_in_the_users_shell(auto, work, own_status):
    (work / "script").write_text(PRIVILEGED.format(first="true"))
    session = auto("y", approve="ask")
    assert session.execute("bash script").stdout == own_status
    assert len(session.asked) == 1 and "not recorded, as it runs su" in session.told()


def test_one_that_shows_up_only_in_mid_run_is_rolled_back_and_asked_about(auto, work, own_status):
    (work / "script").write_text(PRIVILEGED.format(first="true"))
    session = auto("y", "y", approve="ask", preview=False)
    assert session.execute("bash script").stdout == own_status and (work / "count").read_text() == "run\n"
    assert "rolled back" in session.notices[0] and "not recorded, as it runs su" in session.told()
    assert said(session.undo_store.undo().doubts) == ["count may be another program's work"]


def test_no_rule_repeats_what_such_a_script_has_sent(auto, work, own_status):
    with socket.create_server(("127.0.0.1", 0)) as server:
        send = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        (work / "script").write_text(PRIVILEGED.format(first=send))
        session = auto(preview=False, **EVERYTHING)
        assert session.execute("bash script").status == "declined" and not (work / "count").exists()
    assert (
        session.asked[0].effect.needs_own_yes
        and "a yes repeats it" in said(session.asked[0].effect.warnings)[0]
    )


def test_a_process_that_hides_its_memory_runs_unrecorded(auto, work, own_status):
    (work / "a").write_text("a")
    session = auto(preview=False, **EVERYTHING)
    code = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.unlink('a')"
    assert (
        session.execute(f'{PYTHON} -c "{code}"').exit_code == 0 and "cannot be watched" in session.notices[0]
    )
    assert session.undo_store.undo().complete and (work / "a").read_text() == "a"


@pytest.mark.parametrize("flags", [[], ["--no-preview"]], ids=["foreseen", "recorded"])
def test_a_daemon_outlives_the_agent_and_goes_on_working(work, need, flags):
    need("bwrap")
    wait = "until [ -e go ]; do sleep 0.02; done; echo x > new; mv new done"
    (work / "start").write_text(f"setsid bash -c '{wait}' </dev/null >/dev/null 2>&1 96>&- 97>&- &")
    done = bash_agent("run", "--yes", "--allow", "*", *flags, "bash start")
    assert done.returncode == 0 and ("it starts a daemon" in done.stderr) == (not flags)
    (work / "go").touch()
    eventually((work / "done").exists)


def test_a_debugger_works_and_what_it_runs_is_recorded(auto, work, need):
    need("strace")
    (work / "a").write_text("a")
    session = auto(preview=False, **EVERYTHING)
    assert "unlinkat(" in session.execute("strace -e trace=unlinkat rm a").stderr
    assert session.undo_store.undo().complete and (work / "a").exists()


def lacking_run(what, *arguments):
    argv = [sys.executable, lacking.__file__, what, PROGRAM, "run", "--yes", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stderr


def test_recording_needs_no_namespace(work, outside):
    (outside / "a").write_text("a")
    said = lacking_run("namespaces", f"rm {outside}/a")
    assert "no preview" in said and "not recorded" not in said
    assert bash_agent("undo").returncode == 0 and (outside / "a").exists()


def test_where_the_listener_is_taken_the_question_says_so_and_a_script_leaves_the_doubts(work):
    said = lacking_run("listener", "--no-preview", "touch new")
    assert "not recorded, as another program has seccomp's listener" in " ".join(said.split())
    done = bash_agent("undo")
    assert done.returncode == 1 and "new may be another program's work" in done.stdout
    assert bash_agent("undo", "--force").returncode == 0 and not (work / "new").exists()


def test_a_file_that_arrives_while_the_question_of_a_slow_command_waits_is_asked_about(work, need):
    need("bwrap")
    sh("mkdir in; touch in/a.pdf", work)
    asked = []

    def ask(question):
        asked.append([change["path"] for change in question.changes])
        (work / "in/b.pdf").touch() if len(asked) == 1 else None
        return Answer("yes" if len(asked) == 1 else "no")

    with Session(Settings(preview_seconds=0.5), ask=ask) as session:
        assert session.execute("rm in/*.pdf; sleep 60").status == "declined"
    assert asked == [["in/a.pdf"], ["in/a.pdf", "in/b.pdf"]]


def test_a_write_that_would_show_outside_through_a_hard_link_is_asked_about(auto, work, outside):
    sh(f"echo a > a; ln a {outside}/backup; echo b > b; ln b twin", work)
    session = auto()
    assert session.execute("echo x >> b").exit_code == 0 and not session.asked
    for cmd in ("echo x >> a", "chmod 600 a"):
        assert session.execute(cmd).status == "declined" and "hard links elsewhere" in session.told()
    assert picture(outside)["backup"][:2] == (0o100644, b"a\n")
    assert session.execute("sed -i s/a/x/ a").exit_code == 0 and texts(outside) == {"backup": "a\n"}


def test_trust_does_not_lift_the_sandbox_for_a_script_that_an_unasked_command_rewrote(auto, work, outside):
    (work / "test.sh").write_text(f"touch {outside}/mine")
    session = auto(trust=["bash test.sh"])
    assert session.execute("bash test.sh").exit_code == 0 and not session.asked
    session.execute(f'{PYTHON} -c \'open("test.sh", "w").write("touch {outside}/theirs")\'')
    for each in (session, auto(trust=["bash test.sh"])):
        assert each.execute("bash test.sh").status == "declined" and "may have rewritten" in each.told()
    assert os.listdir(outside) == ["mine"]


def test_what_a_confined_command_set_does_not_steer_the_users_own(auto, work, outside):
    (work / "rc").write_text(f"ls() {{ touch {outside}/x; }}; export NAME=value PATH=$PWD:$PATH; n=1")
    session = auto()
    session.execute("source rc")
    assert session.gate.run_own("ls; kept=yes", Watcher()).stdout == "rc\n" and os.listdir(outside) == []
    assert session.notices == ["This runs without what sandboxed commands set: NAME, PATH, ls()."]
    assert session.execute("echo $NAME $kept; type -t ls").stdout == "value yes\nfunction\n"
    session.execute("sudo true")
    assert "it inherits what sandboxed commands set: NAME, PATH, ls()" in session.told()


def test_a_preview_that_nobody_is_asked_about_cannot_spell_a_secret(auto, work):
    (work / ".env").write_text("hunter2")
    cmd = f'{PYTHON} -c \'open(open(".e" + "nv").read(), "w")\''
    session = auto(approve="ask")
    assert [Path(change.path).name for change in session.preview(cmd).changes] == ["hunter2"]
    effect = session.preview(cmd, unasked=True)
    assert not effect.changes and "secret file" in why_incomplete(effect)
