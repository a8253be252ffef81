import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from effects.trees import picture, sh
from support.processes import eventually

from bash_agent import paths
from bash_agent.core import SandboxSpec
from bash_agent.policy.rules import git_repository
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.read_only import read_only_wall
from bash_agent.sandbox.sandbox import Sandbox
from bash_agent.shell.bash import Bash

pytestmark = [pytest.mark.older_systems, pytest.mark.also_as_root]

WRITES = [
    "echo x >> f",
    "echo x > new",
    "rm f",
    "mv f g",
    "mkdir n",
    "ln -s f l",
    "truncate -s 0 f",
    "chmod 600 f",
    "touch -d 2001-01-01 f",
    'chown "$(id -u)" f',
]


@pytest.fixture
def bash(work):
    with Bash(cwd=work) as bash:
        yield bash


@pytest.fixture
def read_only(tmp_path):
    return read_only_wall(tmp_path / "scratch") or pytest.skip("the kernel has no Landlock")


@pytest.fixture
def sandbox_wall(need):
    need("bwrap")
    with contextlib.ExitStack() as stack:

        def sandbox_wall(workspace):
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            return stack.enter_context(contextlib.closing(Sandbox(workspace, scratch, os.environ))).wall(
                SandboxSpec()
            )

        yield sandbox_wall


@pytest.fixture
def sandbox(work, sandbox_wall):
    return sandbox_wall(work)


def test_the_read_only_wall_refuses_every_write_and_binds_only_the_command(work, bash, read_only):
    (work / "f").write_text("safe")
    before = picture(work)
    for cmd in WRITES:
        assert bash.run(cmd, wall=read_only).exit_code != 0, cmd
    assert picture(work) == before
    (work / "f").chmod(0o600)
    assert bash.run("rm f").exit_code == 0


def test_the_read_only_wall_gives_the_same_answers(bash, read_only):
    for cmd in (
        "ls -ld /; id; df --output=source,size /; cat /proc/1/comm",
        "seq 100000 | sort -S 100k | tail -1",
        "wc -c <<< $(seq 100000); echo x > /dev/null; echo y > /dev/stdout",
        'echo "[$TMPDIR]"',
    ):
        assert bash.run(cmd, wall=read_only) == bash.run(cmd)


@pytest.mark.parametrize(
    "cmd",
    [
        "grep export v | sort | wc -l",
        "grep -v TMPDIR v | sort | wc -l",
        "env > /dev/null; : $TMPDIR; set -u; cat v | sort | wc -l",
        'echo "$(: $TMPDIR)$(cat v | sort | wc -l)"',
        "echo v | xargs grep export | env LC_ALL=C sort | tac | wc -l",
        'wc -l <<< "$(grep export v)"',
    ],
)
def test_the_read_only_wall_has_temporary_files_whatever_the_words(cmd, work, bash, read_only):
    (work / "v").write_text("".join(f"export {n}\n" for n in range(400_000)))
    assert bash.run(cmd, wall=read_only).stdout == "400000\n"


@pytest.mark.parametrize("setting", ["unset TMPDIR", "export TMPDIR='/var/t m'", "unset TMPDIR; TMPDIR=/var"])
def test_the_read_only_wall_shows_and_keeps_the_users_variables(setting, bash, read_only, need):
    need("git")
    bash.run(setting)
    variables = dict(bash.state.variables)
    for cmd in (
        'ls; echo "[$TMPDIR]" ${TMPDIR:-none}; ls a b; echo $? $_',
        "ls; env | sort; ls; printenv TMPDIR; ls; export -p; ls; declare -p TMPDIR",
        "ls; set | grep ^TMPDIR; false | true; echo ${PIPESTATUS[@]}",
        "ls; git config --list",
        "ls; : set; exit 3",
        "set -e; ls; false; echo on",
        "ls",
    ):
        assert bash.run(cmd, wall=read_only) == bash.run(cmd), cmd
        assert bash.state.variables == variables, cmd


@pytest.mark.parametrize("install", ["lfs install", "lfs install --local"])
def test_the_read_only_wall_lets_git_read_an_edited_lfs_file(install, work, bash, read_only, git, need):
    need("git-lfs")
    git("init -q"), git(install), git("lfs track *.bin")
    (work / "a.bin").write_text("first")
    git("add ."), git("commit -qm first")
    (work / "a.bin").write_text("other")
    before = picture(work)
    commands = ["git status --short", "git diff", f"cd /; git -C {work} diff --stat; : export; cd {work}"]
    walled = [bash.run(cmd, wall=read_only) for cmd in commands]
    assert picture(work) == before
    assert walled == [bash.run(cmd) for cmd in commands]
    assert walled[0].stdout == " M a.bin\n"
    assert git_repository.hazard(str(work)) == ""
    git("config filter.lfs.clean ./planted")
    assert "filter.lfs.clean" in git_repository.hazard(str(work))


def test_the_sandbox_writes_in_the_workspace_only(work, bash, sandbox, outside, scratch_home):
    for folder in (outside, scratch_home, work.parent):
        (folder / "f").write_text("safe")
        before = picture(folder)
        result = bash.run("; ".join(f"(cd {folder} && {cmd}) && echo done" for cmd in WRITES), wall=sandbox)
        assert result.stdout == ""
        assert picture(folder) == before
    assert bash.run("mkdir d; echo x > f; mv f d; chmod 600 d/f", wall=sandbox).exit_code == 0
    assert (work / "d/f").read_text() == "x\n"


def test_even_root_cannot_alter_the_real_devices(bash, sandbox, rehearse):
    cmd = "chmod --reference=/dev/full /dev/full"
    assert bash.run(cmd, wall=sandbox).exit_code != 0
    assert rehearse(cmd).exit_code != 0


def test_the_sandbox_has_a_private_tmp(bash, sandbox):
    result = bash.run('t=$(mktemp -p /tmp); echo x > "$t" && echo "$t"', wall=sandbox)
    assert result.stdout.startswith("/tmp/")
    assert not os.path.exists(result.stdout.strip())


def test_the_sandbox_reaches_no_server_fifo_or_process(bash, sandbox, neighbours):
    for cmd in neighbours.commands:
        assert bash.run(cmd, wall=sandbox).exit_code != 0, cmd
    assert neighbours.reached() == []


def test_without_a_wall_the_same_commands_do_reach(bash, neighbours):
    for cmd in neighbours.commands:
        assert bash.run(cmd).exit_code == 0, cmd
    # `kill` returns before its process has ended.
    eventually(lambda: len(neighbours.reached()) >= len(neighbours.commands))
    assert len(neighbours.reached()) == len(neighbours.commands)


def test_the_sandbox_guards_settings_and_data_inside_the_workspace(scratch_home, sandbox_wall):
    sh("mkdir -p .config/bash-agent dotfiles; touch dotfiles/c", scratch_home)
    (paths.config_dir() / "config.toml").symlink_to(scratch_home / "dotfiles/c")
    wall = sandbox_wall(scratch_home)
    with Bash(cwd=scratch_home) as bash:
        for cmd in (
            f"touch {paths.config_dir()}/x",
            f"touch {paths.data_dir()}/x",
            "mv .config c",
            "> dotfiles/c",
        ):
            assert bash.run(cmd, wall=wall).exit_code != 0, cmd
        assert bash.run("touch .config/other", wall=wall).exit_code == 0


def test_no_sandbox_is_claimed_where_the_settings_could_be_swapped(scratch_home, sandbox_wall):
    sh("mkdir dotfiles; ln -s dotfiles .config", scratch_home)
    with pytest.raises(SandboxUnavailable, match="symlink"):
        sandbox_wall(scratch_home)


def test_the_sandbox_keeps_shell_state_and_signals_as_they_are(work, bash, sandbox):
    own = "TMPDIR|TMUX|npm_|PIP_|UV_|RES_|SSH_AUTH|CARGO_HOME|GOPATH|GRADLE_|\\w*HIST(FILE|ORY)="
    cmd = f"env | grep -Evi '^({own})' | sort; "
    cmd += "yes | head -1; echo ${PIPESTATUS[0]}; umask; echo x > /dev/stderr"
    assert bash.run(cmd, wall=sandbox) == bash.run(cmd)
    bash.run("mkdir d; cd d; K=7", wall=sandbox)
    assert bash.run("echo $K $PWD", wall=sandbox).stdout == f"7 {work}/d\n"


def test_a_job_outlives_its_sandboxed_command(work, bash, sandbox):
    assert (
        bash.run("(until [ -e go ]; do sleep 0.02; done; touch done) & echo up", wall=sandbox).stdout
        == "up\n"
    )
    (work / "go").touch()
    eventually((work / "done").exists)
