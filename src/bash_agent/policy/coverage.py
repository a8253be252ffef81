"""Which parts of a command the user has approved beforehand, and what `a` would add."""

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from bash_agent.core import Grant, Verdict
from bash_agent.policy.allowlist import DEFAULT_ALLOWLIST, SHELL_BUILTINS, SHELLS, names
from bash_agent.policy.findings import Concern, Findings, Use
from bash_agent.policy.grants import Grants, reading_grant
from bash_agent.policy.scope import Scope, ShellFacts


class Entries:
    """The user's `allow` or `trust` list. A relative path in it starts from the workspace."""

    def __init__(self, entries: Iterable[str], facts: ShellFacts) -> None:
        readings = [words for entry in entries if entry.isprintable() for words in _readings(entry) if words]
        self._entries = readings + [[_resolved(w[0], facts), *w[1:]] for w in readings if "/" in w[0]]

    def lead(self, use: Use) -> bool:
        """`sudo apt update` also names the `apt update` that this sudo starts, but `sudo` alone does not."""
        if any(map(use.starts_with, self._entries)):
            return True
        outer = use
        while outer.parent:
            outer = outer.parent
            for words in filter(outer.starts_with, self._entries):
                if any(use.starts_with(words[start:]) for start in range(1, len(words))):
                    return True
        return False

    def spell_out(self, use: Use) -> bool:
        """Whether an entry gives every argument."""
        whole = [[*spelling, *(arg.text for arg in use.args)] for spelling in use.spellings]
        return any(words in whole for words in self._entries)


@dataclass(frozen=True)
class Coverage:
    trusted: set[Use]
    """The uses whose leading words are trusted or granted."""
    missing: tuple[Grant, ...]
    """With these, every part would be covered. Empty if some part never can be."""
    rest: Verdict | None
    """The verdict on the parts that are not covered, leaving the allowlist aside."""


def coverage_of(findings: Findings, scope: Scope, trust: Entries, grants: Grants) -> Coverage:
    held = grants.in_force()

    def is_held(wanted: Grant | None) -> bool:
        return wanted is not None and any(grant.covers(wanted) for grant in held)

    offers = {use: _offered_grant(use, scope) for use in findings.uses}
    granted = [shlex.split(grant.subject) for grant in held if grant.sort == "words"]
    # A grant for `git push` does not reach a use that would not have been offered, such as `--force`.
    trusted = {
        use
        for use, offer in offers.items()
        if trust.lead(use) or (offer and any(map(use.starts_with, granted)))
    }

    def is_trusted(concern: Concern) -> bool:
        if concern.use not in trusted or concern.verdict is not Verdict.CONFIRM:
            return False
        return concern.may_write or trust.spell_out(concern.use)

    def grant_for(concern: Concern) -> Grant | None:
        if concern.verdict is not Verdict.CONFIRM or not concern.may_write:
            return None
        return concern.kind or (offers[concern.use] if concern.use else None)

    wanted = [(c.verdict, grant_for(c)) for c in findings.concerns if not is_trusted(c)]
    wanted += [
        (Verdict.READ_ONLY, reading_grant(os.path.basename(use.written)))
        for use in findings.readers
        if use not in trusted
    ]
    uncovered = [(verdict, grant) for verdict, grant in wanted if not is_held(grant)]
    missing = [grant for _, grant in uncovered if grant]
    return Coverage(
        trusted,
        tuple(dict.fromkeys(missing)) if len(missing) == len(uncovered) else (),
        max((verdict for verdict, _ in uncovered), key=list(Verdict).index, default=None),
    )


def _readings(entry: str) -> list[list[str]]:
    """A path with a space in it may be given with or without quotes."""
    try:
        return [shlex.split(entry), [entry] if "/" in entry else []]
    except ValueError:
        return [[entry]]


def _resolved(path: str, facts: ShellFacts) -> str:
    if path.startswith("~/"):
        path = facts.variables.get("HOME", "~") + path[1:]
    path = os.path.join(facts.workspace, path)
    return f"remote:{path}" if facts.remote else os.path.realpath(path)


# Which of a command's first words the answer `a` offers to allow from then on.

# The other programs on the allowlist overwrite, take code, or have a narrower kind of grant.
_GRANTABLE_ON_ALLOWLIST = names("git chmod lsof ss netstat pidof kill")
_INTERPRETER = re.compile(
    r"(i?python|pypy|node(js)?|ts-node|tsx|perl|ruby|php|lua(jit)?|Rscript|R|julia|tclsh|pwsh|expect|swift"
    rf"|osascript|groovy|scala|elixir|guile|racket|runghc|octave|gnuplot|{'|'.join(SHELLS)})[\d.]*"
)
_PLAIN_FLAG = re.compile(r"-[ux]+")
_TAKES_CODE = names("""
    sudo doas su pkexec runuser env xargs eval exec busybox toybox parallel chroot nsenter unshare bwrap
    setsid flock taskset chrt systemd-run script strace ltrace gdb lldb valgrind perf tmux screen at batch
    ssh sshpass nc ncat netcat socat crontab vi vim nvim ex ed emacs sqlite3 duckdb psql mysql mariadb
    mongosh mongo redis-cli irb jshell ghci timeit pdb code runpy cProfile profile trace hyperfine entr
    xvfb-run fakeroot cross-env concurrently nodemon dotenv
""")
_RUNNER = re.compile(
    r"(npx|bunx|uvx|(uv|poetry|pipx|pdm|pipenv|hatch|conda|coverage) run|(npm|pnpm|yarn|bundle) (exec|dlx|x))"
    r"( -y| --yes)? "
)
_DELETING_PROGRAM = re.compile(r"rm|rimraf|del(user|group)?|(user|group)del|dropdb|dropuser|trash.*|srm|wipe")
_DELETING_OR_CODE = re.compile(
    r"rmi?|rb|del|delete(-.*)?|remove|(auto|dist)(remove|clean)|uninstall|unpublish|purge|prune|clean|clear"
    r"|destroy|drop|erase|flush|reset|down|exec|eval|shell|repl"
)
_DELETING_OPTION = re.compile(r"--(del(ete.*)?|remove.*|purge|prune)|(-X|--request=|--method=)?DELETE")
_FORCE = r"-[a-z]*f[a-z]*|--force.*"
# The subcommands on offer, each with the arguments that would make it discard something or run code.
_GIT = {
    "add commit merge cherry-pick revert init apply am pull fetch ls-remote": "--upload-pack.*",
    "clone": "-[uc].*|--(upload-pack|config).*",
    "push": rf"{_FORCE}|-[a-z]*d[a-z]*|[+:].+|--(mirror|exec|receive-pack).*",
    "switch checkout mv": rf"{_FORCE}|-[BC]|--discard-changes",
    "branch tag": rf"{_FORCE}|-[a-z]*[dDMC][a-z]*",
    "rebase": "-x.*|--exec.*",
    "stash": "drop|clear",
}
_NO_SUBCOMMANDS = names(
    "curl wget pytest ping kill chmod lsof pidof rsync scp gcc cc g++ clang mypy tsc venv"
)
_SUBCOMMANDS = names("""
    git npm pnpm yarn bun deno pip uv poetry cargo go docker podman kubectl helm systemctl apt apt-get dnf
    brew gh aws gcloud az terraform conda dotnet java
""")
_GROUP = re.compile(
    r"(npm|pnpm|yarn|bun|deno|go) (run|run-script|task|mod)|uv (pip|tool|python)"
    r"|(gh|aws|gcloud|az|service) \S+"
    r"|(docker|podman) (compose|container|image|volume|network|system|buildx)"
)
_STARTS_ANYTHING = re.compile(
    r"(docker|podman|docker-compose|kubectl|uv|poetry|conda)( \S+)* (run|debug)( |$)|(bun|deno) -|.* (dlx|x)$"
)
_WORD = re.compile(r"[a-z][a-z0-9:_-]*")


def _offered_grant(use: Use, scope: Scope) -> Grant | None:
    """None for a use that deletes, or whose leading words would let any code run."""
    if not use.spellings or not use.written.isprintable():
        return None
    program, name = use.spellings[0], os.path.basename(use.written)
    words = [arg.text for arg in use.args]
    if len(program) > 1:  # A sourced script.
        return Grant("words", shlex.join(program), label=f"source {shlex.quote(use.written)}")
    if name not in _GRANTABLE_ON_ALLOWLIST and (
        use.key in DEFAULT_ALLOWLIST | SHELL_BUILTINS or name in DEFAULT_ALLOWLIST
    ):
        return None
    # A link may give an interpreter another name.
    counts = [_words_to_grant(each, words, scope) for each in (name, os.path.basename(program[0]))]
    if None in counts:
        return None
    count = max(filter(None, counts), default=0)
    if not all(word.isprintable() for word in words[:count]):
        return None
    return Grant(
        "words", shlex.join(program + words[:count]), label=shlex.join([use.written, *words[:count]])
    )


def _words_to_grant(name: str, words: list[str], scope: Scope) -> int | None:
    """How many of the arguments belong to the offer."""
    name = re.sub(r"^pip[\d.]+$", "pip", name)
    if (
        name in _TAKES_CODE
        or _DELETING_PROGRAM.fullmatch(name)
        or any(map(_DELETING_OPTION.fullmatch, words))
    ):
        return None
    if _INTERPRETER.fullmatch(name):
        return _words_for_interpreter(words, scope)
    if runner := _RUNNER.match(" ".join([name, *words[:3], ""])):
        return _words_for_inner(len(runner[0].split()) - 1, words, scope)
    if name in _NO_SUBCOMMANDS:
        return 0
    if name == "git":
        return _words_for_git(words)
    operands = [word for word in takewhile("--".__ne__, words) if not word.startswith("-")]
    if any(map(_DELETING_OR_CODE.fullmatch, operands[:3])):
        return None
    if name not in _SUBCOMMANDS and not (words and _WORD.fullmatch(words[0]) and not scope.finds(words[0])):
        return 0
    if (count := _through_operand(words, 0)) and _GROUP.fullmatch(f"{name} {words[count - 1]}"):
        count = _through_operand(words, count)
    if not count or _STARTS_ANYTHING.match(" ".join([name, *words[:count]])):
        return None
    return count


def _through_operand(words: list[str], start: int) -> int:
    """Up to the first word that can be neither an option nor its value. Failing that, all of them."""
    for index in range(start, len(words)):
        may_be_value = index > start and words[index - 1].startswith("-") and "=" not in words[index - 1]
        if not words[index].startswith("-") and not may_be_value:
            return index + 1
    return len(words) if len(words) > start else 0


def _words_for_git(words: list[str]) -> int | None:
    start = 2 if words[:1] == ["-C"] else 0
    name, *rest = words[start:] or [""]
    refused = next((pattern for group, pattern in _GIT.items() if name in group.split()), None)
    if refused is None or any(re.fullmatch(refused, word) for word in rest):
        return None
    if name == "checkout":  # Given a file, it discards the changes to it.
        return start + 2 if rest[:1] == ["-b"] else None
    return start + 1


def _words_for_interpreter(words: list[str], scope: Scope) -> int | None:
    start = next((i for i, word in enumerate(words) if not _PLAIN_FLAG.fullmatch(word)), len(words))
    first = words[start] if start < len(words) else "-"
    if first == "-m":
        return _words_for_inner(start + 1, words, scope)
    is_script = not first.startswith(("-", "+", "/dev/", "/proc/")) and first != "inspect"
    return start + 1 if is_script or first == "--test" else None


def _words_for_inner(start: int, words: list[str], scope: Scope) -> int | None:
    """For a program that runs the one named at `start`."""
    name = os.path.basename(words[start]) if start < len(words) else "-"
    if name.startswith("-") or name in DEFAULT_ALLOWLIST - _GRANTABLE_ON_ALLOWLIST:
        return None
    inner = _words_to_grant(name, words[start + 1 :], scope)
    return None if inner is None else start + 1 + inner
