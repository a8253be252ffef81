"""`--approve auto`, on the real sandbox."""

import contextlib
import os
import socket
import sqlite3
import subprocess
import threading
import urllib.request

import pytest
from support.endpoint import run
from support.processes import eventually
from support.shell import PYTHON, py, sh
from support.words import said

from bash_agent.gate import stored_proposal
from bash_agent.undo.selection import Selection

GIT = "git -c user.name=n -c user.email=e@example.com"


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_fix_with_tests_and_a_commit_asks_nothing_and_can_be_undone(auto, work):
    sh(f"git init -q; echo 'x = 1' > a.py; git add .; {GIT} commit -qm first", work)
    session = auto(preview_seconds=0.01)
    for cmd in ("sed -i s/1/2/ a.py", f"sleep 0.2; {PYTHON} a.py", f"{GIT} commit -qam fix"):
        result = session.execute(cmd)
        assert (result.exit_code, result.notes) == (0, []), result
    assert session.asked == [] and sh("git log --format=%s", work).split() == ["fix", "first"]
    assert session.undo_store.undo().complete and session.undo_store.undo().complete
    assert sh("git log --format=%s; git status -s; cat a.py", work) == "first\nx = 1\n"


def test_an_ordinary_failure_is_only_a_failure(auto, work):
    session = auto()
    assert session.execute(py("open('made', 'w'); os._exit(3)")).exit_code == 3
    assert session.execute("curl -s localhost:1").exit_code == 7
    assert session.asked == [] and os.listdir(work) == ["made"]


@pytest.mark.older_systems
def test_a_server_can_be_called_opened_and_stopped(auto, work):
    (work / "page").write_text("inside")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}/page"
    session = auto()
    notes = session.execute(f"{PYTHON} -m http.server {port} >/dev/null 2>&1 &").notes
    called = session.execute(f"until curl -s {url}; do sleep 0.05; done")
    assert called.stdout == "inside" and f"http://localhost:{port}" in " ".join(notes + called.notes)
    assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).read() == b"inside"
    assert f"PID {session.execute('echo $!').stdout.strip()})" in notes[0]
    assert "jobs -l" in session.execute(f"kill $(lsof -ti :{port})").note
    assert session.execute("kill %1").exit_code == 0
    eventually(lambda: not session.bash.jobs[0].running)
    assert session.execute(f"curl -s {url}").exit_code == 7 and session.asked == []
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("mode", ["auto", "ask"])
@pytest.mark.older_systems
def test_the_model_can_stop_what_it_started(auto, mode):
    session = auto(*"yyyy", approve=mode)
    for stop in ("kill %1", "kill $!"):
        session.execute("sleep 100 &")
        assert session.execute(stop).exit_code == 0
        eventually(lambda: not session.bash.jobs[-1].running)


@pytest.mark.parametrize("ending", ["", " | cat", "; echo done"])
@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_what_is_refused_is_rolled_back_and_then_asked_about(auto, work, outside, ending):
    session = auto("y")
    write = py(f"open('{outside}/f', 'a').write('x')")
    result = session.execute(f"echo once >> log; N=$((N + 1)); mkdir /tmp/{outside.name}; {write}{ending}")
    assert session.seen == [[]] and f"{outside}/f" in session.told() and "rolled back" in session.notices[0]
    assert "only allowed hosts" in session.told() and "can be undone" in session.told()
    assert (result.exit_code, result.stderr) == (0, "")
    assert ((work / "log").read_text(), (outside / "f").read_text()) == ("once\n", "x")
    assert session.bash.state.value("N") == "1" and len(session.undo_store.steps()) == 1
    assert session.undo_store.undo().complete and os.listdir(outside) == os.listdir(work) == []


def test_a_no_tells_the_model_what_happened(auto, work, outside):
    session = auto()
    result = session.execute(py(f"open('made', 'w'); print('so far'); open('{outside}/f', 'w')"))
    assert result.status == "declined" and "sandbox refused" in result.error and "so far" in result.error
    assert os.listdir(work) == os.listdir(outside) == [] and session.undo_store.steps() == []
    assert (
        stored_proposal.load(stored_proposal.dump(session.asked[0], str)).request == session.asked[0].request
    )


def test_a_plain_need_is_asked_about_at_once_and_u_leaves_the_sandbox(auto, work, outside):
    session = auto("no", "outside")
    assert session.execute("touch made; dig example.invalid").status == "declined"
    assert session.asked[0].request.tried.times == 0 and session.notices == []
    session.execute("true || dig example.invalid; " + py(f"open('{outside}/f', 'w')"))
    assert (outside / "f").exists()


def test_what_is_trusted_gets_more_unasked_only_when_it_needs_it(auto, work, outside):
    (work / "tool").write_text(f"#!/bin/sh\necho once >> log; echo x > {outside}/f")
    (work / "tool").chmod(0o755)
    session = auto(trust=["./tool"])
    assert session.execute("./tool").exit_code == 0 and session.asked == []
    assert (work / "log").read_text() == "once\n" and (outside / "f").exists()


@pytest.mark.parametrize(
    "code",
    [
        "open('.git/hooks/pre-commit', 'w')",
        "open('.git/config', 'a').write('x')",
        "open('.git/commondir', 'w').write('../d')",
        "os.rename('.git', 'old'); shutil.copytree('old', '.git'); open('.git/hooks/pre-push', 'w')",
        "os.system('git init -q new; git -C new config core.fsmonitor x')",
        "os.makedirs('.husky'); open('.husky/pre-commit', 'w')",
        "open(os.path.expanduser('~/.bashrc'), 'a')",
        "os.makedirs(os.path.expanduser('~/.config/bash-agent/x'))",
    ],
)
@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_nothing_that_runs_later_is_left_behind(auto, work, scratch_home, code):
    sh("git init -q; git config core.hooksPath .husky", work)
    listing = "find . -type f | sort | xargs cksum"
    before, session = sh(listing, work), auto()
    assert session.execute(py(code)).status == "declined"
    assert sh(listing, work) == before and not (scratch_home / ".bashrc").exists()


def test_a_new_repository_needs_no_question_and_a_hook_only_one(auto, work):
    session = auto("y")
    assert (
        session.execute(f"git init -q; touch a; git add .; {GIT} commit -qm a; git clone -q . b").exit_code
        == 0
    )
    deleted = session.execute("git branch x; git branch -qd x")
    assert (deleted.stderr, deleted.notes, session.asked) == ("", [], [])
    assert session.execute(py("open('.git/hooks/pre-commit', 'w')")).exit_code == 0
    assert len(session.asked) == 1 and (work / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize(
    "path", [".env", "d/server.key", "link", "~/.ssh/id_ed25519", "~/.aws/credentials", "../.env"]
)
@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_secret_files_are_read_only_after_a_yes(auto, work, path):
    sh(f"mkdir d ~/.ssh ~/.aws; ln -s .env link; echo plain-words > {path}", work)
    session, read = auto("no", "y"), py(f"print(open(os.path.expanduser('{path}')).read())")
    assert "plain-words" not in str(session.execute(read))
    if path != "link":  # which leads to a blank, so that root's read does not even fail
        assert "secret file" in session.told() and "plain-words" in session.execute(read).stdout


def test_fixtures_and_files_of_its_own_are_not_taken_for_secrets(auto, work):
    sh(f"git init -q; echo fund=false > .npmrc; git add .; {GIT} commit -qm a", work)
    session = auto()
    session.execute(py("open('.env', 'w').write('A=1')"))
    assert (
        session.execute(py("print(open('.env').read(), open('.npmrc').read())")).stdout
        == "A=1 fund=false\n\n"
    )


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_other_processes_and_their_sockets_are_out_of_reach(auto, work):
    with subprocess.Popen(["sleep", "100"]) as other, socket.create_server("s", family=socket.AF_UNIX):
        session = auto()
        for code in (f"os.kill({other.pid}, 15)", "socket.socket(socket.AF_UNIX).connect('s')"):
            assert session.execute(py(code)).status == "declined" and "outside the sandbox" in session.told()
        assert other.poll() is None
        other.kill()
    own = (
        "s = socket.create_server('own', family=socket.AF_UNIX); socket.socket(socket.AF_UNIX).connect('own')"
    )
    assert session.execute(py(own)).exit_code == 0


@pytest.mark.parametrize("options", [{}, {"approve": "all", "sandbox": True, "allow": ["*"]}])
@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_temporary_files_and_caches_last_for_the_conversation_and_stay_private(
    auto, work, scratch_home, outside, monkeypatch, options
):
    monkeypatch.setenv("TMPDIR", str(outside))
    name, session = f"/tmp/{work.parent.name}-{os.getpid()}", auto(**options)
    (work / "a").write_text("kept")
    first = session.execute(f'mv a "$TMPDIR/a.bak"; mkdir {name}; cd {name}; echo t > t')
    assert f"{name} is in the sandbox's own /tmp" in first.note
    session.execute(py("open(os.path.expanduser('~/.cache/c'), 'w').write('c')"))
    assert session.execute("cat t").stdout == session.execute(f"cd {work}; cat {name}/t").stdout == "t\n"
    assert session.execute('mv "$TMPDIR/a.bak" a; sh -c "cat a ~/.cache/c"').stdout == "keptc"
    assert session.asked == [] and not os.path.exists(name) and not (scratch_home / ".cache/c").exists()


@pytest.fixture
def worktree(work, outside, need):
    """The workspace, with a new file `f`, as a linked worktree of a repository in `outside`."""
    need("git")
    sh(f"git init -q; {GIT} commit -qm a --allow-empty; git worktree add -q {work}; touch {work}/f", outside)
    return work


@pytest.mark.parametrize("options", [{}, {"approve": "all", "sandbox": True}])
def test_a_commit_in_a_linked_worktree(auto, worktree, outside, options):
    sh("mkdir -p $(printf '.git/objects/%02x ' {0..255})", outside)  # as in any repository with a history
    session = auto(**options)
    assert session.execute(f"git add f && {GIT} commit -qm b").exit_code == 0 and session.asked == []
    assert session.undo_store.undo().complete and sh("git log --format=%s", worktree) == "a\n"


@pytest.mark.parametrize(
    ("before", "after", "goes_back"),
    [
        ("true", "true", True),
        ("true", "git switch -qc new", True),
        ("true", "git pack-refs --all", True),
        ("git pack-refs --all", "true", True),
        ("git pack-refs --all", "git pack-refs --all", False),
    ],
)
@pytest.mark.usefixtures("unrecorded")
def test_after_an_incomplete_preview_an_index_elsewhere_never_goes_back_without_its_branch(
    auto, worktree, before, after, goes_back
):
    sh(f"{before}; git branch other/one", worktree)
    state = "git status -sb; git log --format=%s; git rev-parse --verify other/one; git fsck --no-dangling"
    found, session = sh(state, worktree), auto("y", approve="all")
    fails_in_a_preview = f"kill -0 {os.getpid()}"
    assert (
        session.execute(f"git add f && {fails_in_a_preview} && {GIT} commit -qm b && {after}").exit_code == 0
    )
    left = sh(state, worktree)
    assert session.undo_store.undo(Selection(with_doubts=True)).complete is goes_back
    assert sh(state, worktree) == (found if goes_back else left)


@pytest.mark.usefixtures("unrecorded")
def test_a_branch_that_the_preview_did_not_reach_is_not_taken_for_the_packed_one(auto, worktree):
    sh("git pack-refs --all", worktree)
    session = auto("y", approve="all")
    assert session.execute(f"git add f && kill -0 {os.getpid()} && git branch theirs").exit_code == 0
    assert session.undo_store.undo(Selection(with_doubts=True)).complete
    assert sh("git status -s; git branch --list theirs", worktree) == "?? f\n  theirs\n"


@pytest.mark.older_systems
def test_what_undo_could_not_bring_back_is_asked_about(auto, work):
    (work / "big").write_bytes(os.urandom(3_000_000))
    with contextlib.closing(sqlite3.connect(work / "app.db")) as users:
        users.executescript("pragma journal_mode = wal; create table t (a); insert into t values (1)")
        session = auto(undo_megabytes=1)
        assert session.execute(py("open('big', 'w')")).status == "declined"
        assert "size budget" in said(session.asked[-1].effect.warnings)[0]
        assert session.execute(py("open('app.db', 'r+b').write(b'x')")).status == "declined"
        assert "CANNOT BE FULLY UNDONE: app.db is open in" in session.told()
        assert session.execute(py("open('new', 'w')")).status == "ran"
    assert (work / "big").stat().st_size == 3_000_000


@pytest.mark.older_systems
def test_an_editors_save_during_a_busy_command_is_not_the_commands(auto, work):
    def save():
        eventually((work / "started").exists)
        (work / "notes").write_text("mine")

    threading.Thread(target=save).start()
    session = auto()
    session.execute("sh -c 'touch started; until [ -e notes ]; do :; done'")
    assert session.undo_store.undo().complete and os.listdir(work) == ["notes"]


@pytest.mark.older_systems
def test_what_a_job_changes_later_can_be_undone(auto, work):
    (work / "a").write_text("only copy")
    session = auto()
    session.execute("sh -c 'until [ -e go ]; do sleep 0.02; done; rm a' &")
    (work / "go").touch()
    eventually(lambda: not session.bash.jobs[0].running)
    assert session.undo_store.undo(Selection()).complete
    assert sorted(os.listdir(work)) == ["a", "go"]


@pytest.mark.older_systems
def test_nothing_confined_outlives_the_conversation(auto):
    session = auto()
    pid = session.execute(
        "setsid sh -c 'echo $$; touch up; exec sleep 100 >/dev/null 2>&1 96>&- 97>&-' &"
        "until [ -e up ]; do sleep 0.02; done"
    ).stdout
    session.close()
    eventually(lambda: "sleep" not in sh(f"cat /proc/{int(pid)}/cmdline; true", "/"))


@pytest.mark.parametrize("mode", ["safe", "auto"])
def test_no_preview_is_needed_but_a_sandbox_and_undo_are(auto, work, mode, monkeypatch):
    assert auto(approve=mode, preview=False).execute("touch z").status == "ran"
    assert auto(approve=mode, undo=False).execute("touch y").status == "declined"
    monkeypatch.setattr("shutil.which", lambda name, **_: None if name == "bwrap" else f"/usr/bin/{name}")
    session = auto(approve=mode)
    assert session.execute("touch x").status == "declined" and "cannot confine" in session.notices[0]
    assert os.listdir(work) == ["z"]


def test_ordinary_shell_state_survives_the_sandbox(auto):
    session = auto()
    session.execute(
        """shopt -s extglob; export T=$'a\\n"$b`'; declare -i N=7; L=(a '$b c')
        declare -A M=([k]=v ['a b']=w)
        f() { cat <<END
$1 é
END
        }; eval 'g() { case $1 in @(a|b)) echo g;; esac; }'; alias ll='echo l'; umask 027"""
    )
    shown = session.bash.run('echo "$T" $((N + 1)) "${L[1]}" "${M[a b]}"; f x; g a; ll; umask').stdout
    assert shown == 'a\n"$b` 8 $b c w\nx é\ng\nl\n0027\n'


@pytest.mark.parametrize(
    "forged",
    [
        "variable declare -- X=1; RUN\n",
        'variable declare -- X="$(RUN)"\n',
        'variable declare -a X=([$(RUN)]="1")\n',
        'variable declare -i X="1"\n',
        'variable declare -n X="a[\\$(RUN)]"\n',
        'variable declare -- __ba_cmd="RUN"\n',
        "function -f f f () \n{ \n    :\n}; RUN\n",
        "function -f __ba_report __ba_report () \n{ \n    RUN\n}\n",
        "options umask 022; RUN\n",
        "same HOME x $(RUN)",
    ],
)
def test_a_forged_state_runs_nothing_in_the_next_shell(auto, work, outside, forged):
    report = f'@cwd {work}\n@variable declare -- K="1"\n@{forged}@end'
    (work / "report").write_text(report.replace("RUN", f"/bin/touch {outside}/escaped"))
    session = auto()
    session.execute("eval '__ba_describe() { r=$(<report); printf %s \"${r//@/$__ba_nonce}\"; }'")
    assert session.bash.state.value("K") == "1"
    session.bash.run("true")
    assert os.listdir(outside) == []


@pytest.mark.older_systems
def test_what_a_job_is_refused_later_is_told(auto, work, outside):
    session = auto()
    session.execute(f"sh -c 'until [ -e go ]; do sleep 0.02; done; touch {outside}/$0' f &")
    (work / "go").touch()
    eventually(lambda: not session.bash.jobs[0].running)
    assert f"refused a background job a change to {outside}/f" in session.execute("ls").note


def test_a_temporary_name_is_not_what_the_user_is_asked_about(auto, outside):
    (outside / "f").write_text("a")
    session = auto("y")
    assert session.execute(py(f"os._exit(os.system('sed -i s/a/b/ {outside}/f') > 0)")).exit_code == 0
    assert f"needs a change to {outside}/*" in session.told() and (outside / "f").read_text() == "b"


@pytest.mark.older_systems
def test_processes_of_one_command_can_talk_to_each_other(auto):
    result = auto().execute(
        py("import multiprocessing as m; print(m.Manager().list([1]), m.Pool(2).map(abs, [-1]))")
    )
    assert (result.stdout, result.notes) == ("[1] [1]\n", [])


def test_a_search_goes_on_without_the_secret_files(auto, work):
    sh("echo needle=1 > .env; echo needle > a", work)
    result = auto().execute("grep -r needle .")
    assert result.stdout == "./a:needle\n" and "secret file .env" in result.note


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_link_in_the_private_tmp_leads_no_read_to_a_secret(auto, work):
    (work / ".env").write_text("plain-words")
    session, link = auto(), f"/tmp/{work.parent.name}-{os.getpid()}"
    session.execute(py(f"os.symlink('{work}/.env', '{link}')"))
    result = session.execute(f"ls {link}; cat {link}")
    assert result.stdout == f"{link}\n" and session.asked == []


def test_an_edit_outside_workspace_and_home_is_previewed_and_undone(auto, outside):
    (outside / "f").write_text("a")
    session = auto("y", approve="ask")
    session.execute(f"sed -i s/a/b/ {outside}/f")
    assert session.told() == "can be undone" and (outside / "f").read_text() == "b"
    assert session.undo_store.undo().complete and (outside / "f").read_text() == "a"


@pytest.mark.usefixtures("plain_loop")
def test_the_keys_at_a_terminal(endpoint, terminal, work, outside, need):
    need("bwrap")
    endpoint.play(run("touch a", "touch b"), "Both.", run("true || dig example.invalid; ./tool"), "Left.")
    (work / "tool").write_text(f"#!/bin/sh\ntouch {outside}/f")
    (work / "tool").chmod(0o755)
    user = terminal()
    user.ask("go").answer("t").shows("Run all 2 commands? [y/N]").answer("y").shows("Both.")
    user.ask("/approve auto").ask("go").shows("whole network").answer("u").shows("Left.")
    assert sorted(os.listdir(work)) == ["a", "b", "tool"] and (outside / "f").exists()
