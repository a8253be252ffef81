"""Commands over ssh have the variables of the user's own login, whatever else the profile does."""

import os

import pytest
from support.endpoint import run
from support.processes import eventually, running
from support.program import PROGRAM, bash_agent
from support.targets import need_sshd_terminal

EXTENDS = 'PATH="$HOME/my tools:$PATH"\n'
HANG = "sleep 600.75"


@pytest.fixture
def there(ssh, work):
    (tools := ssh.home / "my tools").mkdir()
    (tools / "mine").write_text('#!/bin/sh\necho "mine $WORD"\n')
    (tools / "mine").chmod(0o755)
    ssh.tools, ssh.flags = tools, ["--target", ssh.name, "--workspace", work, "--allow", "*"]
    ssh.run = lambda cmd: bash_agent("run", "-y", "--no-preview", *ssh.flags, cmd)
    return ssh


@pytest.mark.parametrize("installed", [False, True])
def test_the_profile_gives_the_path_variables_and_umask(there, installed, work, endpoint):
    if installed:
        (there.tools / "bash-agent").symlink_to(PROGRAM)
    word = "caf\u00e9 'a'\n$b"
    profile = f"{EXTENDS}export WORD=$'caf\u00e9 \\'a\\'\\n$b'; umask 027; echo once >> ~/logins; cd /\n"
    (there.home / ".bash_profile").write_text(profile)
    endpoint.play(run("mine; touch made"), run("unset WORD"), run("mine"), "Done.")
    done = bash_agent("-p", "go", "--approve", "all", "--allow", "*", "--no-preview", *there.flags)
    assert [each["stdout"] for each in endpoint.results()] == [f"mine {word}\n", "", "mine \n"]
    assert ("not installed" in done.stderr) != installed and "login profile" not in done.stderr
    assert (work / "made").stat().st_mode & 0o777 == 0o640
    assert (there.home / "logins").read_text() == "once\n"


def test_the_logins_path_is_the_users_own_to_the_guard(there, work, endpoint):
    (there.home / ".profile").write_text(EXTENDS)
    endpoint.play(run("ls"), run("PATH=/tmp:$PATH; ls"), "Done.")
    bash_agent("-p", "go", "--approve", "reads", "--target", there.name, "--workspace", work)
    ran, declined = endpoint.results()
    assert ran["exit_code"] == 0 and "needs approval" in declined["error"]


def test_steps_from_before_a_profile_moved_the_data_folder_are_still_undone(there, work):
    (there.tools / "bash-agent").symlink_to(PROGRAM)
    (there.home / ".profile").write_text(EXTENDS)
    assert there.run("touch made").returncode == 0
    (there.home / ".profile").write_text(f"{EXTENDS}export XDG_DATA_HOME=$HOME/data\n")
    assert bash_agent("undo", *there.flags).returncode == 0 and not (work / "made").exists()


@pytest.mark.parametrize(
    ("ssh", "file", "profile"),
    [
        ("zsh", ".zshrc", EXTENDS),
        ("fish", ".config/fish/config.fish", 'set -x PATH "$HOME/my tools" $PATH'),
        ("sh", ".profile", EXTENDS),
    ],
    indirect=["ssh"],
)
def test_other_login_shells(there, file, profile):
    (there.home / file).parent.mkdir(parents=True, exist_ok=True)
    (there.home / file).write_text(profile)
    assert there.run("mine").stdout == "mine \n"


def test_a_command_on_a_terminal_has_them_too(there, work, terminal):
    need_sshd_terminal()
    (there.home / ".profile").write_text(f"{EXTENDS}export TMPDIR=$HOME\n")
    assert terminal("run", "-y", *there.flags, "test -t 0 && mine > said").wait() == 0
    assert (work / "said").read_text() == "mine \n"


@pytest.mark.parametrize("installed", [False, True])
@pytest.mark.parametrize(
    "profile",
    [
        f"seq 300000; printf 'Welcome' >&2; {EXTENDS}",
        f"read answer; cat; {EXTENDS}",
        f"no-such-program; {EXTENDS} if then (",
        f"{EXTENDS} read answer; exec sh",
        f"{EXTENDS} exec >/dev/null; sleep 20 &",
        f"case $- in *i*) {EXTENDS};; esac",
        f"{EXTENDS} case $- in *i*) exec false;; esac",
        'PATH="$HOME/my tools"',
    ],
    ids=["prints", "reads", "fails", "execs", "stays", "interactive", "no terminal", "replaces"],
)
def test_what_else_a_profile_does_is_harmless(there, profile, installed):
    if installed:
        (there.tools / "bash-agent").symlink_to(PROGRAM)
    (there.home / ".profile").write_text(profile)
    ran = there.run("mine | cat")
    assert (ran.stdout, ran.returncode) == ("mine \n", 0), ran.stderr
    assert ("not installed" in ran.stderr) != installed and "Welcome" not in ran.stderr


@pytest.mark.parametrize(("ending", "installed"), [("exit 1", False), (f"trap '' TERM HUP; {HANG}", True)])
def test_a_login_that_never_gets_to_a_command_is_told_of_and_ended(there, ending, installed, work):
    if installed:
        there.install()
    (there.home / ".profile").write_text(EXTENDS + ending)
    ran = there.run("touch made; echo out")
    assert (ran.stdout, ran.returncode, os.listdir(work)) == ("out\n", 0, ["made"])
    assert f"The login profile on {there.name} fails or hangs" in " ".join(ran.stderr.split())
    eventually(lambda: not running(HANG))
