"""The same shell through a real sshd and in a real container."""

import os
import threading

import pytest
from support.endpoint import run
from support.processes import eventually, running
from support.targets import need_sshd_terminal, wrap

from bash_agent import Bash
from bash_agent.cancel import Cancel
from bash_agent.errors import UsageError
from bash_agent.shell.bash import FolderGoneError
from bash_agent.shell.targets import TargetError


@pytest.fixture(params=["ssh", pytest.param("podman", marks=pytest.mark.needs_root)])
def far(request, tmp_path, monkeypatch):
    if request.param == "ssh":
        name, folder = request.getfixturevalue("ssh").name, tmp_path
    else:
        wrap(tmp_path, monkeypatch, "podman", request.getfixturevalue("container"))
        name, folder = "podman://box", "/"
    with Bash(target=name, cwd=folder) as bash:
        yield bash


def test_state_streams_and_status(far):
    far.run("mkdir -p 'a b'; cd 'a b'; export K=7; hi() { echo yo; }")
    result = far.run("echo $K; hi; printf '你\\377' >&2; cat; cat <<'E'\nit's\nE\nexit 4")
    assert (result.stdout, result.stderr, result.exit_code) == ("7\nyo\nit's\n", "你\ufffd", 4)
    assert result.cwd.endswith("/a b") and far.version[0].isdigit()
    assert far.run("seq 300000").stdout.endswith("\n300000\n")
    far.run('rmdir "$PWD"')
    with pytest.raises(FolderGoneError):
        far.run("echo elsewhere")


def test_a_time_out_an_interrupt_and_closing_end_the_remote_process(far):
    sleep, cancel = f"sleep 700.{os.getpid()}", Cancel()
    assert far.run(f"echo partial; trap '' TERM; {sleep} | cat", timeout=3).stdout == "partial\n"
    eventually(lambda: not running(sleep))
    threading.Thread(target=lambda: setattr(cancel, "requested", eventually(lambda: running(sleep)))).start()
    assert far.run(sleep, cancel=cancel).status == "interrupted"
    eventually(lambda: not running(sleep))
    assert far.run(f"{sleep} & echo up").stdout == "up\n" and far.jobs[0].running
    far.close()
    eventually(lambda: not running(sleep))


def test_ssh_reuses_one_connection_and_reconnects_after_a_drop(ssh):
    with Bash(target=ssh.name) as bash:
        bash.run("K=7"), bash.run("true")
        assert ssh.log.read_text().count("Accepted") == 1
        # The children of the test's own server are its connections. A later search would find the next one.
        dropped = bash.run(f"C=$(pgrep -P {ssh.server.pid}); kill -9 $C $(pgrep -P $C -x sshd); sleep 20")
        assert (dropped.status, dropped.exit_code) == ("unknown", None)
        assert bash.run("echo $K").stdout == "7\n"
        assert ssh.log.read_text().count("Accepted") == 2


@pytest.mark.usefixtures("plain_loop")
def test_the_question_names_the_target_and_what_is_absent(ssh, endpoint, terminal, tmp_path):
    need_sshd_terminal()
    endpoint.play(run("ls -d /", "read line; echo $line > there"), "Over.")
    user = terminal("--target", ssh.name, "--workspace", tmp_path).ask("go").question()
    assert ssh.name in user.cursor_line and "no kernel wall" in user.text
    user.answer("y").question().shows("no preview, and cannot be undone").answer("y")
    user.shows("Running for").send("\x14typ").shows("\ntyp").send("x\x7fed\r").shows("Over.")
    assert (tmp_path / "there").read_text() == "typed\n"


def test_an_unreachable_target_says_why(ssh, tmp_path, monkeypatch):
    ssh.server.terminate(), ssh.server.wait()
    wrap(tmp_path, monkeypatch, "docker", "sh -c 'echo \"No such container: $3\" >&2; exit 1' docker")
    for name, cause in ((ssh.name, "refused"), ("docker://gone", "No such container: gone")):
        with Bash(target=name) as bash, pytest.raises(TargetError, match=cause):
            bash.run("true")


@pytest.mark.parametrize("name", ["ssh://-oProxyCommand=x", "ssh://", "docker://--help", "host", "ssh://a b"])
def test_a_name_cannot_be_an_option(name):
    with pytest.raises(UsageError):
        Bash(target=name)
