"""Seeded property tests. GUARD_SEED and GUARD_COMMANDS widen the search."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from bash_agent.policy import syntax

SEED = int(os.environ.get("GUARD_SEED", "1"))
COUNT = int(os.environ.get("GUARD_COMMANDS", "700"))

# For each program: what starts it, and words to draw from, harmless and harmful alike.
FILES = "a.txt|b.txt|out|*.txt|odd/*|-|--"
PROGRAMS = {
    "sort": f"-r|-u|-o|-uo|-k|1|-t|--output=out|--out|{FILES}",
    "uniq": f"-c|-f|1|-w|{FILES}",
    "xxd": f"-r|-p|-l|8|-c|{FILES}",
    "shuf": f"-n|1|-o|-e|{FILES}",
    "tee": "-a|/dev/null|out|--",
    "dd": "if=a.txt|of=out|of=/dev/null|count=1",
    "gzip": "-c|-d|-t|-l|-k|-f|a.txt|logs/app.log.gz|--",
    "tar": "tf|xf|-t|-x|-O|-f|-c|-C|src|docs.tar|-tf docs.tar|-xf docs.tar|--index-file=out|out",
    "find logs": "-name|'*.tmp'|-print|-delete|-o|-fprint|out|-printf|-exec|cat|rm|{}|+|';'|$v|\"$v\"",
    "sed": "-n|-i|-e|p|'w out'|s/a/b/|'s/a/b/w out'|'1a w'|'s/[/]/w/'|'1e touch MARK'|-s|a.txt",
    "awk": "-F|-v|x=1|1|'$1 > 1'|'{print > \"out\"}'|'{print (1 > 2)}'|-f|report.awk|a.txt",
    "git branch": "-a|-l|--list|--contains|--sort|refname|-d|old|new|-v|--",
    "xz": "-c|-d|-t|-l|-k|-z|a.txt",
    "git reflog": "show|expire|delete|-n|1|--all|HEAD@{0}|--",
    "git symbolic-ref": "-q|--short|HEAD|refs/heads/old|-d",
    "git remote": "-v|get-url|add|x|y",
    "git stash": "list|show|-p|--|drop",
    "git tag": "-l|-n|-d|v1|v2|--points-at|HEAD",
    "git config": "--get|--list|user.name|x|--type|bool|--unset",
    "git": "status|diff|log|stash|list|show|-C|vendor|src|--output=out|-1|reflog|expire|--all",
    "printf": "-v|PATH|%s|%n|x|$v",
    "test": '-v|-n|=|$v|"$v"|x',
    "echo": "$((v))|${!v}|${v@P}|${v:v}|$v|${v%x}|{a,b}|'$(touch MARK)'|\"${u:-'$(touch MARK)'}\"",
    "cat": FILES,
    "touch": "MARK",
}
VALUES = [
    "-delete",
    "-print",
    "'a[$(touch MARK)]'",
    "1",
    "-v",
    "$(cat args.txt)",
    "$(cat count.txt)",
    "'-o out'",
]
SHAPES = [
    "A", "A", "A", "A; B", "A && B", "A || B", "A | B", "A\nB", "(A)", "{ A; } 2>&1", "A > out",
    "A >/dev/null", "echo $(A)", 'echo "`A`"', "cat <(A)", "echo ${u:-$(A)}", "cat <<E\n$(A)\nE",
    "cat <<'E'\nA\nE", "ls # A", "v=V; A", "v=V; false && v=1; A", "for v in V V; do A; done",
    "v=1; for i in 1 2; do A; v=V; done", "if A; then B; fi", "cd odd; A", "cd vendor && A", "timeout 5 A",
    "env A", "command A", "xargs A < args.txt", "find a.txt -exec A \\;",
]  # fmt: skip
NOISE = ["\\\n", "\\", "'", '"', "''", "#", " #", "\n", "\r", "$", "`", "{", "}", ";", "$'", "\t", "(", ")"]


def compose(generator, depth=0):
    def part():
        if depth < 1 and generator.random() < 0.2:
            return compose(generator, depth + 1)
        program, words = generator.choice(list(PROGRAMS.items()))
        return " ".join([program, *generator.choices(words.split("|"), k=generator.randint(1, 4))])

    fillers = {"A": part, "B": part, "V": lambda: generator.choice(VALUES)}
    cmd = "".join(fillers[c]() if c in fillers else c for c in generator.choice(SHAPES))
    while generator.random() < 0.15:
        position = generator.randint(0, len(cmd))
        cmd = cmd[:position] + generator.choice(NOISE) + cmd[position:]
    return cmd


QUOTINGS = [
    "'X'", '"X"', "$'X'", "\\X", "`echo X`", "$(echo X)", "$(echo X\n)", "${u:-X}", "${HOME#X}",
    "${HOME/X/X}", "X X", "XX", "X # X\n", "{X,X}", "<<E\nX\nE\n", "<<'E'\nX\nE\n", "<<-E\nX\n\tE\n", "<<< X",
    "; [[ a =~ X ]]", "; [[ a == X ]]", "; case a in X) ;; esac", "; a=(X)",
]  # fmt: skip
HIDDEN = ["$(>MARK)", "`>MARK`", ";>MARK;", "\n>MARK\n", "<(>MARK)", "a", "\nE\n"]


def bury(generator, depth):
    """A write under layers of quoting, which the parser and bash might read differently."""
    if not depth:
        return "".join(generator.choices(HIDDEN * 3 + NOISE, k=generator.randint(1, 3)))
    return "".join(bury(generator, depth - 1) if c == "X" else c for c in generator.choice(QUOTINGS))


def snapshot(root):
    """git may refresh the file times that it caches in its index, so that file counts by its size."""
    state = {}
    for path in root.rglob("*"):
        status = path.lstat()
        is_cache = path.is_dir() or path.parts[-2:] == (".git", "index")
        state[path] = (status.st_mode, status.st_size, None if is_cache else status.st_ctime_ns)
    return state


@pytest.fixture
def changed_by(project, tmp_path):
    """Runs commands in a copy of the fixture that they are free to write to, and nowhere else."""
    if not shutil.which("bwrap"):
        pytest.skip("not installed: bwrap")
    home = tmp_path / "home"
    shutil.copytree(project, home / "project", symlinks=True)
    (home / ".config/procps").mkdir(parents=True)  # top creates this empty folder on its first run.
    confine = [
        *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/run", "--bind", home, home),
        *("--unshare-all", "--die-with-parent", "--new-session", "--chdir", home / "project"),
    ]
    if subprocess.run([*confine, "true"], capture_output=True).returncode:
        pytest.skip("bwrap cannot start here")
    environment = {"PATH": os.defpath, "HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"}
    environment["npm_config_cache"] = "/run/npm"  # npm writes a log there on every run.
    each = 'while IFS= read -rd "" cmd; do timeout 2 bash -c "$cmd" </dev/null &>/dev/null; done; echo done'

    def changed_by(cmds):
        before = snapshot(home)
        script = "".join(cmd + "\0" for cmd in cmds).encode()
        ran = subprocess.run(
            [*confine, "bash", "-c", each], input=script, env=environment, capture_output=True
        )
        assert ran.stdout == b"done\n"
        return sorted({str(path) for path, _ in before.items() ^ snapshot(home).items()})

    return changed_by


def test_the_fixture_shows_changes(changed_by):
    for cmd in ("touch MARK", "sed -i s/a/b/ a.txt", "chmod 600 b.txt", "git tag v2", "touch ~/x"):
        assert changed_by([cmd])


def quoted_write(generator):
    return "echo " + bury(generator, generator.randint(1, 3))


@pytest.mark.parametrize("make", [compose, quoted_write])
def test_commands_judged_read_only_change_nothing(judge, changed_by, make):
    generator = random.Random(SEED)
    cmds = dict.fromkeys(make(generator) for _ in range(COUNT))
    accepted = [cmd for cmd in cmds if judge(cmd).verdict == "read_only"]
    assert len(cmds) / 8 < len(accepted) < len(cmds) * 3 / 4
    for start in range(0, len(accepted), 25):
        batch = accepted[start : start + 25]
        assert not changed_by(batch), f"one of {batch}"


def test_commands_labelled_read_only_change_nothing(changed_by):
    lines = Path(__file__).with_name("read_only.txt").read_text("utf-8").splitlines()
    assert not changed_by([line.replace("⏎", "\n") for line in lines])


def without_positions(node):
    if isinstance(node, list):
        return [without_positions(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {k: without_positions(v) for k, v in node.items() if not (isinstance(v, dict) and "Col" in v)}


def test_the_fast_path_agrees_with_shfmt():
    generator = random.Random(SEED)
    words = ["ls", "a=b", "a+=b", "-x", "--a=b", "*", "%1", "1", ".", ":", "a,b", "/", "+", "\n", "\n", " "]
    words += sorted(syntax.RESERVED_WORDS)[::4]
    compared = 0
    for _ in range(500):
        text = "".join(word + generator.choice(["", " ", " "]) for word in generator.choices(words, k=5))
        if fast := syntax.parse_plain(text):
            slow = syntax.parse_with_shfmt(text)
            assert (fast.statements, "") == (without_positions(slow.statements), slow.gap), text
            compared += 1
    assert compared > 100
