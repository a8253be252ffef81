"""What holds with and without bash-agent on the target, and how its absence is told."""

import os

import pytest
from support.endpoint import run
from support.processes import eventually
from support.program import bash_agent
from support.targets import need_sshd_terminal, wrap

# As sudo asks: on the controlling terminal, with the echo off.
ASKS = (
    "exec 3<>/dev/tty; stty -echo <&3; printf 'Password: ' >&3; read word <&3; stty echo <&3; "
    "echo got ${#word}; echo aside >&2"
)
CONTAINERS = [pytest.param(f"podman://{name}", marks=pytest.mark.needs_root) for name in ("box", "kitted")]


@pytest.fixture(params=["ssh", "ssh with bash-agent", *CONTAINERS])
def flags(request, tmp_path, monkeypatch, work):
    if request.param.startswith("podman"):
        wrap(tmp_path, monkeypatch, "podman", request.getfixturevalue("container"))
        return ["--target", request.param, "--workspace", "/tmp"]
    ssh = request.getfixturevalue("ssh")
    if request.param != "ssh":
        ssh.install()
    return ["--target", ssh.name, "--workspace", work]


def test_a_command_has_a_terminal_apart_from_its_output(flags, endpoint, terminal, request):
    if request.node.callspec.id == "ssh":
        need_sshd_terminal()
    endpoint.play(run(ASKS), "Over.")
    user = terminal(*flags, "--no-preview").ask("go").answer("y")
    user.until(lambda: "\nPassword:" in user.text).send("hunter2\r").shows("Over.")
    [result] = endpoint.results()
    assert (result["stdout"], result["stderr"]) == ("got 7\n", "aside\n") and "hunter2" not in user.text
    own = "!test -t 1 && echo $TERM $(stty size); until stty size | grep -q 90; do sleep 0.1; done; seq 3 3"
    user.ask(own).shows("xterm-256color 40 100").child.setwinsize(40, 90)
    user.shows("\n3\n")
    assert user.quit() == 0


def test_without_a_far_terminal_typed_lines_still_arrive(ssh, tmp_path, work, terminal):
    key = tmp_path / "user.pub"
    key.write_text(f"no-pty {key.read_text()}")
    user = terminal(
        "run", "-y", "--target", ssh.name, "--workspace", work, "echo say:; read a; echo $a > said"
    )
    user.shows("\nsay:").send("typ").shows("\ntyp").send("x\x7fed\r")
    assert user.wait() == 0 and (work / "said").read_text() == "typed\n"


@pytest.mark.parametrize("installed", [False, True])
def test_a_banner_and_a_long_tmpdir_change_nothing(ssh, installed, tmp_path, work, terminal):
    if installed:
        ssh.install()
    else:
        need_sshd_terminal()
    (temporary := tmp_path / "100% of a long name".ljust(82, "x")).mkdir()
    (ssh.home / ".bashrc").write_text(f"export TMPDIR='{temporary}'; echo 'Be good' >&2; printf 'Be good'\n")
    flags = ["--target", ssh.name, "--workspace", work]
    ran = bash_agent("run", "-y", *flags, "echo out", env={"TMPDIR": str(temporary)})
    assert (ran.stdout, ran.returncode) == ("out\n", 0) and "Be good" not in ran.stderr
    assert ("not installed" in ran.stderr) != installed
    assert ssh.log.read_text().count("Accepted") == 1
    user = terminal("run", "-y", *flags, "test -t 0 && touch made", env={"TMPDIR": str(temporary)})
    assert user.wait() == 0 and (work / "made").exists() and "Be good" not in user.text
    eventually(lambda: not os.listdir(temporary))


@pytest.mark.parametrize(
    ("there", "why"),
    [("none", "is not installed"), ("released", "incompatible version"), ("broken", "No module")],
)
def test_where_it_does_not_run_there_is_the_guard_and_the_line_that_installs_it(
    ssh, there, why, request, tmp_path, work, monkeypatch
):
    if there == "released":
        ssh.install(request.getfixturevalue("first_release"))
    elif there == "broken":
        wrap(tmp_path, monkeypatch, "broken", "sh -c 'echo No module named x >&2; exit 1'")
        ssh.install(tmp_path / "broken")
    flags, line = (
        ["--target", ssh.name, "--workspace", work],
        f"pipx install {'--force ' * (there != 'none')}git+",
    )
    ran = bash_agent("run", "-y", *flags, "touch x")
    assert ran.returncode == 0 and (work / "x").exists() and "no preview, and cannot be undone" in ran.stderr
    for told in (ran, bash_agent("undo", *flags), bash_agent("run", "--sandbox", "-y", *flags, "touch y")):
        assert why in told.stderr and line in told.stderr and told.returncode == (0 if told is ran else 2)
    assert os.listdir(work) == ["x"]


def test_an_old_copy_on_the_path_does_not_hide_a_new_one(ssh, first_release, work):
    ssh.install()
    (ssh.home / ".bashrc").write_text(f"PATH={os.path.dirname(first_release)}:$PATH\n")
    assert "No changes to undo" in bash_agent("changes", "--target", ssh.name, "--workspace", work).stdout
