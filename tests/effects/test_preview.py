import os
import socket
import sys
import threading

import pytest
from effects.trees import picture, sh, summary
from support.words import why_incomplete

from bash_agent.cancel import Cancel
from bash_agent.errors import Interrupted
from bash_agent.sandbox import rehearsal
from bash_agent.sandbox.preview import Previewer
from bash_agent.sandbox.sandbox import why_no_sandbox
from bash_agent.shell.bash import Bash
from bash_agent.shell.state import ShellState
from bash_agent.wording.changes import change_json, say_details
from bash_agent.wording.effects import effect_diff


@pytest.fixture(autouse=True)
def tree(work):
    sh("echo one two three > a; echo bee > b; mkdir -p d/empty; echo sea > d/c", work)


@pytest.mark.parametrize(
    ("cmd", "expected"),
    [
        ("ls -l; id; cat a | sort > /dev/null; echo x > /dev/stderr; cat <<< text; diff <(:) <(:)", []),
        ("echo x > t; rm t; : >> a; mkdir -p d; rm -f /nowhere", []),
        ("rm -r d", ["deleted d/c", "deleted d/empty/"]),
        ("rm -r d; mkdir d; touch d/n", ["created d/n", "deleted d/c", "deleted d/empty/"]),
        ("mv a b", ["moved a -> b!"]),
        ("mv -n a b; true", []),
        ("mv a t; mv b a; mv t b", ["moved a -> b", "moved b -> a"]),
        ("mv b b.1; mv a b", ["moved a -> b", "moved b -> b.1"]),
        ("mv d e", ["moved d/c -> e/c", "moved d/empty -> e/empty/"]),
        (
            "git init -q; git add .; git mv d e; rm -rf .git",
            ["moved d/c -> e/c", "moved d/empty -> e/empty/"],
        ),
        ("sed -i.bak s/one/1/ a", ["created a.bak", "modified a"]),
        ("rm a; mkdir a", ["created a/", "deleted a"]),
        ("chmod 700 . d", ["modified ./", "modified d/"]),
        ("touch -d 2001-01-01 d", ["modified d/"]),
        ("t=$(mktemp); sort -r a b > $t; mv $t a", ["modified a"]),
        ("mkfifo p; echo x > p & cat p > got; rm p", ["created got"]),
    ],
)
@pytest.mark.older_systems
@pytest.mark.also_as_root
@pytest.mark.usefixtures("each_layer_store")
def test_shows_the_effect_and_has_none(cmd, expected, work, rehearse):
    before = picture(work)
    preview = rehearse(cmd)
    assert (why_incomplete(preview), preview.is_complete) == ("", True)
    assert summary(preview.changes, work) == expected
    assert picture(work) == before


def test_shows_the_file_left_behind_in_a_removed_folder_and_undo_restores_it(work, rehearse, run, store):
    sh("mkdir old; for n in 1 2 3; do echo $n > old/$n; done", work)
    before, cmd = picture(work), "mv old/1 old/2 . && rm -r old"
    preview = rehearse(cmd)
    assert summary(preview.changes, work) == ["deleted old/3", "moved old/1 -> 1", "moved old/2 -> 2"]
    run(cmd, preview)
    assert store.undo().complete
    assert picture(work) == before


def test_shows_the_overwrite_in_a_bulk_rename_even_among_identical_files(work, rehearse):
    sh("for f in 1.JPG 2.JPG 3.JPG 2.jpg; do echo same > $f; done; touch -d 2020-01-01 *.JPG *.jpg", work)
    preview = rehearse('for f in *.JPG; do mv "$f" "${f%.JPG}.jpg"; done')
    assert [change.size for change in preview.changes if change.is_loss] == [5]
    assert preview.is_complete and [change_json(change, str(work)) for change in preview.changes] == [
        {"kind": "moved", "path": f"{n}.jpg", "from": f"{n}.JPG", "overwrites": n == 2} for n in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("cmd", "detail", "replaced"),
    [
        ("cp b a", "", True),
        ("> a", "", True),
        ("echo four >> a", "", False),
        ("sed -i s/two/2/ a", "", False),
        ("chmod 000 a", "mode 644 -> 000", False),
        ("echo four >> a; chmod 600 a", "content, mode 644 -> 600", False),
        ("touch -d 2001-01-01 a", "date only", False),
        ("ln -sf b a", "file -> symlink", True),
    ],
)
@pytest.mark.also_as_root
@pytest.mark.usefixtures("each_layer_store")
def test_tells_a_loss_from_an_edit(cmd, detail, replaced, work, rehearse):
    (work / "a").chmod(0o644)
    [change] = rehearse(cmd).changes
    assert (change.kind, say_details(change), change.replaced) == ("modified", detail, replaced)


@pytest.mark.older_systems
@pytest.mark.usefixtures("each_layer_store")
def test_a_write_shows_under_every_hard_link(work, rehearse):
    os.link(work / "a", work / "d/twin")
    assert summary(rehearse("echo x >> a").changes, work) == ["modified a", "modified d/twin"]
    assert summary(rehearse("mv d e; : > a").changes, work)[:2] == ["created e/twin", "deleted d/twin"]
    os.link(work / "a", work.parent / "far")
    assert "hard links elsewhere" in why_incomplete(rehearse("echo x >> a"))


@pytest.mark.older_systems
@pytest.mark.usefixtures("each_layer_store")
def test_covers_the_home_folder_and_the_current_folder(work, rehearse, scratch_home):
    (elsewhere := work.parent / "elsewhere").mkdir()
    (scratch_home / "notes").write_text("mine")
    preview = rehearse("rm ~/notes; touch here", cwd=elsewhere)
    assert preview.is_complete
    assert {change.path for change in preview.changes} == {f"{scratch_home}/notes", f"{elsewhere}/here"}
    assert (scratch_home / "notes").exists()


def test_runs_in_the_carried_shell_state(work, need):
    need("bwrap")
    with Bash(cwd=work) as bash:
        bash.run("cd d; name=c; zap() { rm $1; }; alias gone=zap")
        preview = Previewer(work, seconds=30).rehearse("gone $name", bash.state, Cancel())
    assert summary(preview.changes, work) == ["deleted d/c"]


@pytest.mark.parametrize(
    ("cmd", "reason"),
    [
        ("rm a; sleep 100 &", "background jobs"),
        ("rm a; rm -i b", "keyboard"),
        ("rm a; read -r answer < /dev/tty; true", "keyboard"),
        ("rm a; tail /dev/zero; true", "memory"),
        ("rm a; for n in {1..600}; do sleep 100 & done; wait", "processes"),
    ],
)
@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_is_incomplete_with_the_reason_and_what_was_seen(cmd, reason, work, rehearse):
    preview = rehearse(cmd)
    assert not preview.is_complete
    assert reason in why_incomplete(preview)
    assert "deleted a" in summary(preview.changes, work)


def test_an_exit_code_comes_with_the_changes(work, rehearse):
    preview = rehearse("diff a b > c.diff")
    assert (preview.is_complete, preview.exit_code) == (True, 1)
    assert summary(preview.changes, work) == ["created c.diff"]


@pytest.mark.parametrize(
    "code",
    [
        "socket(AF_NETLINK, SOCK_RAW).bind((0, 0))",
        "socket(AF_INET6).bind(('::', 0))",
        "s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname())",
        "s = create_server('s', family=AF_UNIX); socket(AF_UNIX).connect('s'); os.unlink('s')",
    ],
)
@pytest.mark.older_systems
def test_sockets_that_lead_nowhere_else_are_no_obstacle(code, rehearse):
    preview = rehearse(f'{sys.executable} -ISc "import os; from socket import *; {code}"')
    assert (why_incomplete(preview), preview.exit_code) == ("", 0)


def test_a_local_clone_is_previewed(work, rehearse, git):
    git("init -q"), git("add ."), git("commit -qm first")
    preview = rehearse("git clone -q . copy")
    assert (why_incomplete(preview), preview.exit_code) == ("", 0)
    assert "created copy/a" in summary(preview.changes, work)


def test_the_end_of_a_slow_move_is_not_taken_for_a_job(work, rehearse):
    for number in range(1500):
        (work / f"d/{number}").touch()
    reasons = {
        why_incomplete(rehearse("mv d e", seconds=seconds)) for seconds in (0.02, 0.05, 0.1, 0.15, 0.2, 0.3)
    }
    assert not any("background" in reason for reason in reasons)


@pytest.mark.older_systems
def test_time_is_capped(rehearse):
    assert why_incomplete(rehearse("sleep 100", seconds=0.2)) == "it was still running after 0.2 s"


@pytest.mark.parametrize(
    "cmd",
    [
        "cat /dev/zero > n; rm n",
        "fallocate -l 9M n; true",
        "exec > n; rm n; while :; do yes; done",
    ],
)
@pytest.mark.older_systems
@pytest.mark.usefixtures("each_layer_store")
def test_disk_is_capped(cmd, rehearse, monkeypatch):
    monkeypatch.setattr(rehearsal, "DISK_BYTES", 1 << 20)
    assert "disk space" in why_incomplete(rehearse(cmd))


@pytest.mark.parametrize(
    "cmd", ["echo x >> f", "rm f", "chmod 600 f", "touch f", "mkdir n", "mv f g", "ln -s f l"]
)
@pytest.mark.older_systems
@pytest.mark.also_as_root
@pytest.mark.usefixtures("each_layer_store")
def test_a_write_anywhere_is_previewed_even_when_errors_are_hidden(cmd, outside, rehearse):
    (outside / "f").write_text("safe")
    before = picture(outside)
    preview = rehearse(f"cd {outside}; {{ {cmd}; }} 2>/dev/null; true")
    assert preview.is_complete
    assert [os.path.dirname(change.path) for change in preview.changes] == [str(outside)]
    assert picture(outside) == before


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_reaches_no_server_fifo_or_process(neighbours, rehearse):
    for cmd in neighbours.commands:
        assert not rehearse(f"{cmd}; true").is_complete, cmd
    assert neighbours.reached() == []


@pytest.mark.older_systems
def test_does_not_drain_a_fifo(outside, rehearse):
    os.mkfifo(outside / "fifo")
    with open(outside / "fifo", "r+b", buffering=0) as fifo:
        os.set_blocking(fifo.fileno(), False)
        fifo.write(b"data")
        assert "FIFO" in why_incomplete(rehearse(f"head -c 4 {outside}/fifo; true"))
        assert fifo.read(4) == b"data"


@pytest.mark.older_systems
@pytest.mark.usefixtures("each_layer_store")
def test_a_fifo_or_socket_in_the_workspace_is_not_the_real_one(work, rehearse):
    os.mkfifo(work / "fifo")
    with open(work / "fifo", "r+b", buffering=0) as fifo, socket.socket(socket.AF_UNIX) as server:
        os.set_blocking(fifo.fileno(), False)
        server.bind("socket")
        preview = rehearse("echo x 1<> fifo; rm socket")
        assert fifo.read(1) is None
    assert "deleted socket" in summary(preview.changes, work)


@pytest.mark.older_systems
@pytest.mark.usefixtures("each_layer_store")
def test_leaves_access_times_alone(work, rehearse):
    for name in ("a", "d"):
        os.utime(work / name, (1, 2))
    effect_diff(rehearse("cat a; echo more >> a; rm -r d"))
    assert [(work / name).stat().st_atime for name in ("a", "d")] == [1, 1]


@pytest.mark.older_systems
def test_an_interrupt_ends_the_rehearsal(work, need):
    need("bwrap")
    cancel = Cancel()
    threading.Timer(0.3, setattr, (cancel, "requested", True)).start()
    with pytest.raises(Interrupted):
        Previewer(work, seconds=600).rehearse("while :; do :; done", ShellState(str(work)), cancel)


@pytest.mark.usefixtures("each_layer_store")
def test_the_diff_is_unified_and_bounded(work, rehearse):
    sh("seq 50000 > long", work)
    assert effect_diff(rehearse("sed -i s/^40000$/x/ long; rm b; printf '\\0' > bin")) == (
        "--- a/long\n+++ b/long\n@@ -39997,7 +39997,7 @@\n 39997\n 39998\n 39999\n-40000\n+x\n"
        " 40001\n 40002\n 40003\n"
        "--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-bee\n--- /dev/null\n+++ b/bin\n(binary content)\n"
    )
    assert effect_diff(rehearse("for n in {1..30}; do cp long $n; done")).count("\n") < 2500


@pytest.mark.older_systems
@pytest.mark.usefixtures("each_layer_store")
def test_odd_workspace_names_work(work, rehearse):
    (odd := work / os.fsdecode(b"a:b,c \\d\n\xff")).mkdir()
    assert summary(rehearse("touch x", workspace=odd).changes, odd) == ["created x"]


def test_every_path_beyond_the_overlays_is_listed(work, outside, python, need):
    need("bwrap")
    sh("mkdir point; ln -s /etc/passwd link", outside)
    script = f"""
        from bash_agent.sandbox.preview import Previewer
        from bash_agent.shell.state import ShellState
        cmd = "cd {outside}; /bin/rm link; /bin/touch {{1..300}}"
        effect = Previewer(work, seconds=30).rehearse(cmd, ShellState(str(work)), Cancel())
        print(*effect.limit("preview.outside").subjects)
    """
    listed = python(script, mounts=["--tmpfs", outside / "point"]).split()
    assert listed == [f"{outside}/{name}" for name in ("link", *range(1, 301))]


def test_a_mount_point_means_no_preview_but_undo_still_works(work, python, need):
    need("bwrap")
    script = """
        from bash_agent.sandbox.preview import Previewer
        print(Previewer(work).unavailable())
        sh("echo x > d/f", work)
        before = picture(work)
        run("mv d/f moved; mv a d")
        assert store.undo().complete and picture(work) == before
    """
    assert f"holds a mount point ({work}/d)" in python(script, mounts=["--tmpfs", work / "d"])


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, ["not installed", "doctor --fix"]),
        ("echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1", ["uid map", "AppArmor"]),
        ("exit 1", ["failed", "reinstall"]),
    ],
)
def test_a_broken_bwrap_gives_cause_and_fix(script, words, work, fake_bwrap):
    fake_bwrap(script)
    previewer = Previewer(work)
    for message in (previewer.unavailable(), why_no_sandbox(work)):
        assert all(word in message for word in words)
    preview = previewer.rehearse("rm a", ShellState(str(work)), Cancel())
    assert (preview.is_complete, why_incomplete(preview), preview.changes) == (
        False,
        previewer.unavailable(),
        (),
    )
    assert (work / "a").exists()
