import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bash_agent.errors import UsageError
from bash_agent.policy import syntax
from bash_agent.policy.guard import Guard
from bash_agent.policy.rules import RULES
from bash_agent.policy.scope import ShellFacts


@pytest.mark.parametrize(
    ("cmd", "programs", "unlisted"),
    [
        ("ls | wc -l", ("ls", "wc"), ()),
        ("./gen | sort", ("./gen", "sort"), ("./gen",)),
        ("echo $(python3 x.py)", ("python3", "echo"), ("python3",)),
        ("find . -exec timeout 1 env node {} +", ("find", "timeout", "env", "node"), ("node",)),
        ("ls | xargs -n1 curl", ("ls", "xargs", "curl"), ("curl",)),
        ("sudo bash -c 'make; ls'", ("sudo", "bash", "make", "ls"), ("sudo", "bash", "make")),
        ("f() { perl x.pl; }", ("perl",), ("perl",)),
        ("trap 'kill 1' EXIT", ("trap", "kill"), ("kill",)),
    ],
)
def test_every_program_counts(judge, cmd, programs, unlisted):
    judgement = judge(cmd)
    assert (judgement.programs, judgement.unlisted) == (programs, unlisted)
    assert (judgement.verdict == "unlisted") == bool(unlisted)


@pytest.mark.parametrize(
    "cmd", ["eval ls", "$cmd", '"$(which ls)"x$(cat a.txt)', "cat x | bash", "sh <(cat x)", ". <(ls)"]
)
def test_code_known_only_at_run_time_cannot_be_allowed_by_name(judge, cmd):
    judgement = judge(cmd, Guard(allow=["bash", "sh", "eval", "."]))
    assert (judgement.verdict, judgement.grants) == ("unlisted", ())
    anything = judge(cmd, Guard(allow=["*"]))
    assert (anything.verdict, anything.sensitive, anything.grants) == ("confirm", True, ())


@pytest.mark.parametrize(
    ("cmd", "reason"),
    [
        ("ls", "only reads"),
        ("echo x > a.txt", "overwrites a.txt"),
        ("echo x > new.txt", "creates new.txt"),
        ("sed -ni p a.txt", "sed -i edits files in place"),
        ("mkdir deleted; mv a.txt c.txt", "moves a.txt, and may overwrite files; mkdir creates deleted"),
        (
            "mv a.txt c.txt; git branch -d old",
            "git branch -d deletes a branch; moves a.txt, and may overwrite files",
        ),
        ("mkdir x; touch y; rm a.txt", "deletes a.txt; mkdir creates x; and 1 more"),
        ("make && node x", "make, node are not on the allowlist"),
        ("rm $'\\e[2J\\n'", "deletes ?[2J?"),
    ],
)
def test_reasons(judge, cmd, reason):
    assert judge(cmd).reason == reason


def test_allow_and_allowlist(judge):
    assert judge("python3 x.py", Guard(allow=["python3"])).verdict == "confirm"
    assert judge("/usr/bin/python3 x.py", Guard(allow=["python3"])).verdict == "confirm"
    assert judge("bin/python3 x.py", Guard(allow=["python3"])).verdict == "unlisted"
    assert judge("bin/mark", Guard(allow=["bin/mark"])).verdict == "confirm"
    assert judge("ls", Guard(allowlist=["ls"])).verdict == "read_only"
    assert judge("ls | wc", Guard(allowlist=["ls"])).unlisted == ("wc",)
    assert judge("ls", Guard(allowlist=[])).verdict == "unlisted"


def test_strict(judge):
    strict = Guard(strict=True)
    verdicts = [judge(cmd, strict).verdict for cmd in ("ls", "rm a.txt", "echo $HOME", "echo `ls`", "make")]
    assert verdicts == ["read_only", "confirm", "denied", "denied", "denied"]
    custom = Guard(strict=True, injection_regex=";")
    assert [judge(cmd, custom).verdict for cmd in ("echo $HOME", "ls; ls")] == ["read_only", "denied"]
    with pytest.raises(UsageError, match="injection_regex"):
        Guard(injection_regex="[")


@pytest.mark.parametrize(
    ("cmd", "beyond"),
    [
        ("git push", ("network",)),
        ("git -C src fetch origin", ("network",)),
        ("curl example.invalid", ("network",)),
        ("python3 -m pip install x", ("network",)),
        ("rsync -a src example.invalid:", ("network",)),
        ("pgrep x | xargs kill", ("processes",)),
        ("systemctl restart x", ("processes",)),
        ("sysctl -w a.b=1", ("system settings",)),
        ("git commit -m push", ()),
        ("pip list", ()),
        ("rsync -a src/ copy/", ()),
    ],
)
def test_effects_beyond_files(judge, cmd, beyond):
    assert judge(cmd).beyond_files == beyond


@pytest.mark.parametrize(
    "cmd",
    [
        "export PATH=bin",
        "f() { ls; }",
        "alias l=ls",
        "source setup.sh",
        "IFS=,",
        "shopt -s dotglob",
        "unset HOME",
    ],
)
def test_changing_what_later_commands_mean_is_sensitive(judge, cmd):
    assert judge(cmd).sensitive


@pytest.mark.parametrize("cmd", ["rm a.txt", "export K=7", "sed -i s/a/b/ a.txt", "cd src; mv main.py x.py"])
def test_ordinary_changes_are_not_sensitive(judge, cmd):
    judgement = judge(cmd)
    assert (judgement.verdict, judgement.sensitive) == ("confirm", False)


@pytest.mark.parametrize(
    ("cmd", "facts", "verdict"),
    [
        ("ls", {"functions": {"ls": "ls () \n{ \n    rm a.txt\n}"}}, "confirm"),
        ("command ls", {"functions": {"ls": "ls () { rm a.txt; }"}}, "read_only"),
        ("ls", {"functions": {"ls": 'ls () { command ls -F "$@"; }'}}, "read_only"),
        ("f -print", {"functions": {"f": 'f () { local x=$1; find . "$x"; }'}}, "read_only"),
        ("f -delete", {"functions": {"f": 'f () { local x=$1; find . "$x"; }'}}, "confirm"),
        ("f", {"functions": {"f": "f () { f; }"}}, "confirm"),
        ("f", {"functions": {"f": "not a definition"}}, "unlisted"),
        ("cd src", {"functions": {"cd": "cd () { make; }"}}, "unlisted"),
        ("ll src", {"aliases": {"ll": "ls -l"}}, "read_only"),
        ("ls", {"aliases": {"ls": "ls --color"}}, "read_only"),
        ("ls a.txt", {"aliases": {"ls": "rm"}}, "confirm"),
        ("\\ls a.txt", {"aliases": {"ls": "rm"}}, "read_only"),
        ("rm a.txt", {"aliases": {"rm": "echo"}}, "confirm"),
        ("f -delete", {"aliases": {"f": "find ."}}, "confirm"),
        ("if ls; then :; fi", {"aliases": {"if": "rm x; if"}}, "unlisted"),
        ("ls", {"variables": {"PATH": "bin:/bin"}}, "unlisted"),
        ("wc a.txt", {"variables": {"PATH": "bin:/usr/bin:/bin"}}, "read_only"),
        ("cd bin; ls", {"variables": {"PATH": ":/bin"}}, "unlisted"),
        ("ls", {"variables": {"LD_PRELOAD": "./x.so"}}, "confirm"),
        ("rg x", {"variables": {"RIPGREP_CONFIG_PATH": "rg.conf"}}, "confirm"),
        ("tar tf docs.tar", {"variables": {"TAR_OPTIONS": "-I bin/mark"}}, "confirm"),
        ("git diff", {"variables": {"GIT_EXTERNAL_DIFF": "bin/mark"}}, "confirm"),
        ("git diff", {"variables": {"GIT_PAGER": "cat", "GIT_EDITOR": "false"}}, "read_only"),
        ("find . $X", {"variables": {"X": "-delete"}}, "confirm"),
        ("find $X", {"variables": {"X": "src"}}, "read_only"),
        ("echo $((X))", {"variables": {"X": "a[$(ls)]"}}, "confirm"),
        ("ls -l | sort; cat *.txt", {"remote": True}, "read_only"),
        ("git status", {"remote": True}, "confirm"),
        ("find *", {"remote": True}, "confirm"),
        ("cat .e*", {"remote": True}, "confirm"),
        ("grep -r x .", {"remote": True}, "confirm"),
        ("ls", {"remote": True, "variables": {"PATH": "/srv/bin:/bin"}}, "unlisted"),
    ],
)
def test_carried_state(judge, cmd, facts, verdict):
    assert judge(cmd, **facts).verdict == verdict


@pytest.mark.parametrize("cmd", ["echo 'open", "if true; then", "ls |", "ls )", "a\0b"])
def test_invalid_bash_is_denied(judge, cmd):
    judgement = judge(cmd)
    assert (judgement.verdict, judgement.parses) == ("denied", False)


@pytest.mark.parametrize("cmd", ["cat <<EOF\nnever closed", "a=(1) ls", "ls \udcff"])
def test_valid_bash_that_the_parser_cannot_read_is_unlisted(judge, cmd):
    judgement = judge(cmd, Guard())
    assert (judgement.verdict, judgement.parses, judgement.grants) == ("unlisted", True, ())


NESTINGS = {
    "substitution": ("echo $(", ")"),
    "quoted": ('echo "$(', ')"'),
    "subshell": ("( ", " )"),
    "if": ("if :; then ", "; fi"),
}


@pytest.mark.parametrize("kind", NESTINGS)
@pytest.mark.parametrize("depth", [101, 150, 20_000])
def test_deep_nesting_is_denied_at_once(judge, kind, depth):
    opener, closer = NESTINGS[kind]
    start = time.process_time()
    judgement = judge(opener * depth + "ls" + closer * depth)
    assert (judgement.verdict, judgement.parses) == ("denied", True)
    assert time.process_time() - start < 1


def test_size_limits(judge):
    assert judge("echo " + "é" * 500_001).reason == "the command is over 1 MB"
    assert judge("( " * 100 + "ls" + " )" * 100).verdict == "read_only"
    assert judge(" && ".join(["true"] * 150)).verdict == "read_only"
    assert judge("echo x\n" * 30_000).verdict == "read_only"
    assert judge("cat > x <<'EOF'\n" + "if ( { it's\n" * 20_000 + "EOF").reason == "creates x"


def test_endless_work_is_cut_short(judge):
    assert judge("for a in 1 2 3 4 5 6 7 8 9; do " * 12 + ":" + "; done" * 12).verdict == "unlisted"
    assert judge("echo " + "{a,b}" * 40).verdict == "confirm"
    assert judge("x=a; " + "x=$x$x; " * 60).verdict == "read_only"


def test_a_fault_in_a_rule_fails_closed(monkeypatch):
    monkeypatch.setitem(RULES, "ls", lambda call: 1 / 0)
    assert Guard().judge("ls", ShellFacts("/")).verdict == "unlisted"


def test_shfmt_is_found_off_path_and_its_absence_fails_closed(judge, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    syntax._find_shfmt.cache_clear()
    assert judge("ls | wc # off PATH").verdict == "read_only"
    syntax._find_shfmt.cache_clear()
    monkeypatch.setattr(syntax.shutil, "which", lambda *args, **keywords: None)
    judgement = judge("ls | wc # missing")
    assert (judgement.verdict, "pip install shfmt-py" in judgement.reason) == ("unlisted", True)


def test_one_guard_serves_many_threads(judge):
    guard, cmds = Guard(), ["x=-delete; find . $x", "x=-print; find . $x"] * 20
    with ThreadPoolExecutor(8) as pool:
        verdicts = [judgement.verdict for judgement in pool.map(lambda cmd: judge(cmd, guard), cmds)]
    assert verdicts == ["confirm", "read_only"] * 20


def test_the_package_imports_nothing_heavy():
    code = (
        "import sys; before = set(sys.modules); import bash_agent.policy.guard, bash_agent.policy.secrets;"
        "print(*{m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["bash_agent"]
