"""Previews and the sandbox where the system lacks something. See also `.ci/older-systems`."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from effects.trees import sh
from support import lacking
from support.processes import eventually
from support.words import why_incomplete

from bash_agent.cancel import Cancel
from bash_agent.sandbox import bubblewrap, layer_store, rehearsal
from bash_agent.sandbox.preview import Previewer
from bash_agent.sandbox.system import missing_features
from bash_agent.shell.state import ShellState

OLD_KERNEL = "landlock,killable,attributes"
PREAMBLE = """
    import os, subprocess, sys
    from pathlib import Path
    from bash_agent import Settings
    from bash_agent.app.session import Session
    from bash_agent.cancel import Cancel
    from bash_agent.sandbox.preview import Previewer
    from bash_agent.sandbox.spec import SandboxSpec
    from bash_agent.sandbox.system import missing_features
    from bash_agent.shell.state import ShellState
    work, events = Path.cwd(), []
    def rehearse(cmd):
        state = ShellState(str(work)).exporting({"PATH": os.environ["PATH"]})
        return Previewer(work, seconds=60).rehearse(cmd, state, Cancel())
    def auto():
        return Session(Settings(approve="auto", timeout=60), emit=events.append)
"""


@pytest.fixture
def without(work, need):
    """Run a script on a system that lacks these."""
    need("bwrap")

    def without(what, script):
        source = textwrap.dedent(PREAMBLE) + textwrap.dedent(script)
        argv = [sys.executable, lacking.__file__, what, sys.executable, "-c", source]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=200)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return without


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """The one folder for layers."""
    (folder := tmp_path / "disk").mkdir()
    monkeypatch.setattr(layer_store, "fits_in_memory", lambda: False)
    monkeypatch.setattr(layer_store, "_parents", lambda: [str(folder)])
    return folder


@pytest.mark.parametrize(
    ("what", "kinds"),
    [
        (OLD_KERNEL, ["landlock"]),
        ("listener", ["listener"]),
        (f"listener,{OLD_KERNEL}", ["landlock", "listener"]),
    ],
)
@pytest.mark.also_as_root
def test_preview_sandbox_and_undo_work_and_what_is_missing_is_told_once(what, kinds, work, outside, without):
    sh("mkdir -p d/e; echo x > d/f", work)
    script = f"""
        preview = rehearse("mv d/f d/e; mv d moved; mkdir d")
        assert preview.is_complete and "{work}/moved/e/f" in [each.path for each in preview.changes], preview
        assert rehearse("echo > /dev/udp/127.0.0.1/53; true").limit("preview.network")
        with auto() as session:
            move = f"{{sys.executable}} -ISc 'import os; os.rename(*os.sys.argv[1:])'"
            assert session.execute(move + " d/f g").exit_code == 0
            assert session.execute("sh -c 'touch made {outside}/f'").status == "declined"
            assert sorted(os.listdir()) == ["d", "g"] and session.undo_store.undo().complete
        told = [getattr(event, "text", "") for event in events]
        print(*[it.kind for it in missing_features() if not it.blocks and told.count(it.text) == 1])
    """
    assert without(what, script).split() == kinds
    assert (work / "d/f").exists() and os.listdir(outside) == []


def test_under_ptrace_a_command_is_stopped_and_signalled_as_ever(without):
    # No job control: with it, bash's `wait -f` may give the status of the stop, traced or not.
    cmd = """
        sleep 100 & until grep -qx sleep /proc/$!/comm; do :; done
        kill -STOP $!; until grep -q 'State:.[Tt]' /proc/$!/status; do :; done
        sleep 0.2; grep -c 'State:.[Tt]' /proc/$!/status; kill -CONT $!; kill $!; wait $!; echo $?
    """
    script = f"""
        with auto() as session:
            print(session.bash.run({cmd!r}, wall=session.gate.confinement.problem or
                session.gate.confinement.sandbox.wall(SandboxSpec())).stdout)
    """
    assert without("listener", script).split() == ["1", "143"]


@pytest.mark.also_as_root
def test_without_landlock_a_command_cannot_write_through_another_process(without, outside):
    script = f"""
        with auto() as session, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as users:
            assert not session.gate.confinement.problem
            sandbox, run = session.gate.confinement.sandbox, session.bash.run
            wider = sandbox.wall(SandboxSpec(paths=("{outside}/f",)))
            job = run("touch {outside}/allowed; sleep 100 & echo $!", wall=wider).stdout.strip()
            for process in (sandbox.holder.pid, users.pid, job):
                wall = sandbox.wall(SandboxSpec())
                assert run(f"touch /proc/{{process}}/root{outside}/f", wall=wall).exit_code
    """
    without("landlock", script)
    assert os.listdir(outside) == ["allowed"]


@pytest.mark.also_as_root
def test_with_neither_landlock_nor_nesting_root_is_refused_and_others_are_told(without):
    script = """
        with auto() as session:
            print(session.execute("sh -c 'touch f'").status, events)
    """
    said = without("landlock,unshare", script)
    expected = ("declined", "cannot confine") if os.geteuid() == 0 else ("ran", "another confined command")
    assert all(words in said for words in expected), said


@pytest.mark.also_as_root
def test_private_caches_on_disk_start_as_the_real_ones(without, scratch_home):
    sh("mkdir -p .cache/d; echo real > .cache/d/f", scratch_home)
    script = """
        with auto() as session:
            cmd = "sh -c 'cd ~/.cache; cat d/f; rm -r d && mkdir d && ls d && echo new'"
            print(session.execute(cmd).stdout)
    """
    assert without("attributes", script).split() == ["real", "new"]
    assert (scratch_home / ".cache/d/f").exists()


def test_a_tmp_that_holds_a_mount_point_takes_new_files_and_shows_the_old(outside, need, pytestconfig):
    need("bwrap")
    sh("mkdir -p work tmp/.X11-unix tmp/d; echo 1 > work/a; echo 2 > tmp/f; echo 3 > tmp/d/g", outside)
    script = """
        for cmd in sys.argv[1:]:
            preview = rehearse(cmd)
            print(preview.is_complete, *[os.path.basename(change.path) for change in preview.changes])
    """
    outcomes = {
        "t=$(mktemp); cat /tmp/f /tmp/d/g > $t && mv $t a; touch /tmp/new": "True new a",
        "rm /tmp/d/g": "True g",
        "rm -r /tmp/d; true": "False g",
        "rm /tmp/f; true": "False",
        "echo >> /tmp/f; true": "False",
        "mv a /tmp/f; true": "False",
    }
    mounts = ["--dev-bind", "/", "/", "--bind", outside / "tmp", "/tmp", "--tmpfs", "/tmp/.X11-unix"]
    program = pytestconfig.rootpath
    if program.is_relative_to("/tmp"):  # the test's own /tmp would hide it
        (outside / program.relative_to("/")).mkdir(parents=True)
        mounts += ["--ro-bind", program, program]
    before = sorted(os.listdir(outside / "tmp"))
    source = textwrap.dedent(PREAMBLE) + textwrap.dedent(script)
    argv = ["bwrap", *mounts, "--chdir", outside / "work", sys.executable, "-c", source, *outcomes]
    assert subprocess.check_output(argv, text=True).splitlines() == [*outcomes.values()]
    assert sorted(os.listdir(outside / "tmp")) == before


def test_layers_on_disk_are_removed_however_deep_or_locked(disk, rehearse):
    deep = f"for n in {{1..30}}; do mkdir {'x' * 200}; cd -P x*; done"  # longer than a path can be
    assert rehearse("mkdir locked; touch locked/f; chmod 0 locked").is_complete
    rehearse(deep)
    assert os.listdir(disk) == []


def test_a_rehearsal_on_disk_is_stopped_near_its_cap(disk, rehearse, monkeypatch):
    monkeypatch.setattr(rehearsal, "DISK_BYTES", 1 << 20)
    preview = rehearse("for n in {1..2000}; do head -c 100K /dev/zero > $n; sleep 0.01; done")
    assert "disk space" in why_incomplete(preview) and len(preview.changes) < 500


def test_what_a_kill_leaves_is_removed_at_the_next_start_and_not_before(disk, work, need):
    need("bwrap")
    script = f"""
        from bash_agent.sandbox import layer_store
        layer_store.fits_in_memory, layer_store._parents = lambda: False, lambda: ["{disk}"]
        rehearse("touch written; exec -a {disk} sleep 100")
    """

    def is_running():
        return subprocess.run(["pgrep", "-f", f"^{disk} 100"], capture_output=True).stdout

    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(PREAMBLE) + textwrap.dedent(script)]
    ) as agent:
        eventually(is_running)
        Previewer(work)
        assert len(list(disk.glob(".*/upper*/**/written"))) == 1
        agent.send_signal(signal.SIGKILL)
    eventually(lambda: not is_running())
    assert os.listdir(disk) and os.listdir(work) == []
    Previewer(work)
    assert os.listdir(disk) == []


def test_a_disk_that_takes_no_layers_is_passed_over_or_named(disk, rehearse, monkeypatch):
    monkeypatch.setattr(layer_store, "_parents", lambda: ["/proc", str(disk)])
    assert rehearse("touch f").is_complete
    monkeypatch.setattr(layer_store, "_parents", lambda: ["/proc"])
    assert "XDG_CACHE_HOME" in why_incomplete(rehearse("touch f"))


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"kernel.apparmor_restrict_unprivileged_userns": "1"}, "apparmor"),
        ({"kernel.apparmor_restrict_unprivileged_userns": "1", "user.max_user_namespaces": "0"}, "sysctl"),
        ({}, "namespaces"),
    ],
)
def test_a_refused_namespace_is_put_down_to_its_cause(settings, kind, need, fake_bwrap, monkeypatch):
    need("bwrap")
    fake_bwrap("echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1")
    monkeypatch.setattr(bubblewrap, "sysctl", lambda name: settings.get(name, ""))
    assert [(lack.kind, lack.blocks) for lack in missing_features()] == [(kind, True)]


def test_a_folder_that_takes_no_overlay_is_named(work, need):
    need("bwrap")
    with (
        pytest.raises(bubblewrap.SandboxUnavailable, match="no overlay on '/proc/sys'") as failure,
        rehearsal.rehearsal(":", ShellState(str(work)), str(work), ["/proc/sys"], 10, Cancel()),
    ):
        pass
    assert failure.value.kind == "overlay"


def test_the_gate_loads_where_python_has_no_linux_constants():
    source = "import os; del os.O_PATH; import bash_agent.gate.local"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_bwrap_that_confines_nothing_is_not_trusted(work, rehearse, fake_bwrap):
    fake_bwrap('while [ "$1" != -- ]; do shift; done; shift; exec "$@"')
    assert "made no namespace" in why_incomplete(rehearse("> f")) and os.listdir(work) == []
