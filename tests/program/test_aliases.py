"""The user's aliases and functions, from the startup files of each real shell."""

import json
import os
import random
import shutil
import subprocess

import pytest
from support.endpoint import run, say
from support.processes import eventually, running
from support.program import bash_agent

from bash_agent.shell.own import describer
from bash_agent.shell.own.definitions import read_definitions

INTERACTIVE_ONLY = "case $- in *i*) ;; *) return;; esac\n"
SH = """
echo a banner; echo a complaint >&2; read -r _
alias ll='echo listing' zap='rm -rf /'
where=from-rc
export NVIDIA_API_KEY=nvapi-0123456789abcdef
_helper() { echo "helped $1 $where"; }
hi() { _helper "$1"; }
mkcd() { mkdir -p $1 && cd $1; }
plain() { echo "$1" again; }
"""
FISH = """
status is-interactive; or exit
echo a banner; echo a complaint >&2
alias ll 'echo listing'; abbr -a zap 'rm -rf /'
set -g where from-rc
set -gx NVIDIA_API_KEY nvapi-0123456789abcdef
function _helper; echo "helped $argv[1] $where"; end
function hi; _helper $argv[1]; end
function mkcd; mkdir -p $argv[1]; and cd $argv[1]; end
function plain; echo $argv again; end
"""
FILES = {
    "bash": (".bashrc", INTERACTIVE_ONLY + SH),
    "zsh": (".zshrc", SH),
    "fish": (".config/fish/config.fish", FISH),
}


@pytest.fixture(params=FILES)
def rc(request, need, scratch_home, monkeypatch, work):
    need(request.param)
    monkeypatch.setenv("SHELL", shutil.which(request.param))
    name, text = FILES[request.param]
    file = scratch_home / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    # Or fish starts to read every manual page.
    (scratch_home / ".local/share/fish/generated_completions").mkdir(parents=True)
    return file


def test_own_commands_have_them_and_the_models_do_not(rc, terminal, endpoint, work):
    endpoint.play(run("type ll hi mkcd; echo [$where] [$kept]; pwd"), say("Done."))
    user = terminal("--approve", "all", "--allow", "*")
    user.ask("!ll -x | cat").shows("listing -x").ask("!hi 'a b'").shows("helped a b from-rc")
    user.ask("!mkcd made; kept=1; echo [$NVIDIA_API_KEY]").shows("\n[]")
    user.ask("go").shows("Done.").quit()
    (result,) = endpoint.results()
    assert result["stdout"] == f"[] [1]\n{work}/made\n" and result["stderr"].count("not found") == 3
    assert "banner" not in user.text and "complaint" not in user.text
    endpoint.play(run("type ll"), say("Done."))
    bash_agent("-c", "-p", "again", "--approve", "reads")
    assert "not found" in endpoint.results()[-1]["stderr"]


def test_sourcing_the_file_reads_it_again(rc, terminal, endpoint, scratch_home):
    user = terminal()
    user.ask("!ll").shows("listing")
    with rc.open("a") as file:
        file.write("alias fresh='echo is new'\nexport ADDED=by-rc\n")
    user.ask(f"!source ~/{rc.relative_to(scratch_home)} && fresh").shows("is new")
    user.ask("!fresh too; printenv ADDED").shows("is new too\nby-rc")


def test_with_the_option_the_model_has_them_and_the_guard_reads_them(rc, endpoint):
    endpoint.play(run("ll; plain it"), run("echo [$NVIDIA_API_KEY]"), say("Done."))
    assert bash_agent("-p", "go", "--aliases", "--approve", "reads").returncode == 0
    assert [each["stdout"] for each in endpoint.results()] == ["listing\nit again\n", "[]\n"]
    assert " mkcd " in endpoint.requests[0]["messages"][0]["content"]
    lines = "".join(json.dumps({"cmd": cmd}) + "\n" for cmd in ("zap", "ll", "mkcd x"))
    verdicts = bash_agent("check", "--aliases", "--batch", stdin=lines).stdout.splitlines()
    zap, ll, mkcd = (json.loads(line)["verdict"] for line in verdicts)
    assert (zap, ll) == ("denied", "read_only") and mkcd in ("confirm", "unlisted")
    assert bash_agent("check", "zap").stdout.startswith("unlisted")


def test_a_hanging_file_holds_up_only_the_first_own_command(terminal, endpoint, scratch_home, work):
    seconds = f"700.{os.getpid()}"
    (scratch_home / ".bashrc").write_text(f"alias ll=ls\nsleep {seconds}\n")
    user = terminal(env={"SHELL": "/bin/bash"})
    user.prompt()
    assert not running(f"sleep {seconds}")
    user.ask("!echo o''ne").shows("has not started after").shows("one")
    user.ask("!echo t''wo").shows("two")
    assert user.text.count("has not started after") == 1 and user.quit() == 0
    eventually(lambda: not running(f"sleep {seconds}"))


@pytest.mark.parametrize("text", ["exit 3", "exec cat"])
def test_a_file_that_ends_its_shell_is_named_as_the_cause(scratch_home, work, text):
    (scratch_home / ".bashrc").write_text(text)
    done = bash_agent("run", "--aliases", "--yes", "echo hi", env={"SHELL": "/bin/bash"})
    assert done.stdout == "hi\n" and "ended early" in done.stderr


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_a_line_that_is_taken_for_bash_means_the_same_there(shell, need, work):
    need(shell)
    (work / "a.txt").touch()

    def output(program, script):
        return subprocess.run([program, "-c", script], capture_output=True, stdin=subprocess.DEVNULL).stdout

    described = output(shell, f"{describer(shell)}\n_bash_agent_describe")
    definitions, rng = read_definitions(shell, described, lambda *_: True), random.Random(3)
    pieces = ["a", " ", " ", "'b c'", '"d e"', "''", "$HOME", '"$HOME"', "~", " *.txt ", *"=/:,%@+-.{}[]?^#!"]
    words = {"".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(1500)}
    lines = [f"printf '<%s>' {each}" for each in sorted(words)]
    plain = [line for line in lines if definitions.as_bash(line) == line]
    assert 100 < len(plain) < len(lines)
    script = "".join(f"{line}; echo\n" for line in plain)
    theirs, ours = output(shell, script).splitlines(), output("bash", script).splitlines()
    assert [each for each in zip(plain, theirs, ours, strict=True) if each[1] != each[2]] == []
