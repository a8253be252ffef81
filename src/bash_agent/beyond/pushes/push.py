"""One push: reading it from a stand-in's notes or from git's own trace, and saying what it means."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bash_agent.changes.delta import Delta, Tree
from bash_agent.changes.git.history import named_ref
from bash_agent.changes.git.reading import FAILURES
from bash_agent.changes.git.repository import Repository
from bash_agent.changes.git.scratch import Deadline
from bash_agent.core import Fact

_ID, _REF = r"([0-9a-f]{40}|[0-9a-f]{64})", r"(refs/(?:[^\s\\]|\\[0-7]{3,11})+)"
_PACKET = r"packet: +(?:push|git|send-pack)"
_HAS = re.compile(rf"{_PACKET}< {_ID} {_REF}")
_ASKS = re.compile(rf"{_PACKET}> {_ID} {_ID} {_REF}")
_AGREES = re.compile(rf"{_PACKET}< ok {_REF}$")
_DAEMON = re.compile(rf"{_PACKET}> git-receive-pack (.*?)\\0host=(.*?)\\0")
_MOST_EXPLAINED, _MOST_COMMITS = 50, 10


@dataclass
class Push:
    repository: str
    """Its git directory."""
    url: str
    """From `plain_url`."""
    remote: str = ""
    """Its name, if it has one."""
    had: dict[str, str] = field(default_factory=dict)
    """The remote's refs before."""
    updates: dict[str, str] = field(default_factory=dict)
    """Those that it changes. Empty for one that it deletes."""
    unknown: set[str] = field(default_factory=set)
    """Of these, nothing tells whether the remote has them."""
    forced: set[str] = field(default_factory=set)


def plain_url(url: str) -> str:
    """Without a password, or a user for the web, which may be a token; and with one spelling for ssh."""
    url = re.sub(r"^(\w+://[^/:@]*):[^/]*@", r"\1@", url)
    if match := re.fullmatch(r"(?s)ssh://([^/:]+)/(.*)", url):
        return f"{match[1]}:{match[2] if match[2].startswith('~') else '/' + match[2]}"
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(url)).scheme in ("http", "https"):
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    return url


def noted(notes: str) -> list[Push]:
    """As `helper.bash` writes them."""
    pushes: list[Push] = []
    for line in notes.split("\n"):
        match line.split("\t"):
            case ["remote", repository, name, url]:
                pushes.append(Push(repository, plain_url(url), "" if re.search("[:/]", name) else name))
            case ["has", name, commit] if pushes:
                pushes[-1].had[name] = commit
            case ["push", name, commit, sign] if pushes:
                (push := pushes[-1]).updates[name] = commit
                if sign:
                    push.forced.add(name)
                if name not in push.had and not (push.had and name.startswith("refs/heads/") and commit):
                    push.unknown.add(name)
    return pushes


def traced(trace: str) -> list[Push]:
    """Those that a server has accepted. The refs are from the packets, so they are the server's own words."""
    pushes: list[Push] = []
    asked: dict[str, str] = {}
    setup, repository = {"git_common_dir": "", "cwd": ""}, ""
    for line in trace.split("\n"):
        if match := re.match(r"setup: (git_common_dir|cwd): (.*)", line):
            setup[match[1]] = match[2]
        elif line.startswith("trace: built-in: git push"):
            repository = os.path.normpath(os.path.join(setup["cwd"], setup["git_common_dir"]))
        elif repository and (url := _url_in(line)) is not None:
            pushes.append(Push(repository, plain_url(url)))
            repository, asked = "", {}
        elif not pushes:
            continue
        elif match := _ASKS.match(line):
            asked[name := _unescaped(match[3])] = match[2] if match[2].strip("0") else ""
            pushes[-1].had[name] = match[1] if match[1].strip("0") else ""
        elif match := _AGREES.match(line):
            if (name := _unescaped(match[1])) in asked and asked[name] != pushes[-1].had[name]:
                pushes[-1].updates[name] = asked[name]
        elif not asked and (match := _HAS.match(line)):
            pushes[-1].had[_unescaped(match[2])] = match[1]
    return [push for push in pushes if push.url and push.updates]


def _url_in(line: str) -> str | None:
    """For the line with which git connects. Empty for a folder, whose changes are those of files."""
    if match := _DAEMON.match(line):
        return f"git://{match[2]}{_unescaped(match[1])}"
    if not (line.startswith("trace: run_command: ") and re.search(r"remote-http|receive-pack", line)):
        return None
    with contextlib.suppress(ValueError):
        *words, last = shlex.split(line)
        if last.startswith(("http://", "https://")):
            return last
        if words[-1] == "run_command:" or words[-1].endswith(";"):
            return ""
        path = shlex.split(last)[-1]
        ports = [words[n + 1] for n, word in enumerate(words[:-2]) if word in ("-p", "-P")]
        return f"ssh://{words[-1]}:{ports[-1]}/{path.removeprefix('/')}" if ports else f"{words[-1]}:{path}"
    return None


def _unescaped(text: str) -> str:
    """Git writes other bytes than ASCII in octal, as wide as an int where chars have a sign."""
    return os.fsdecode(
        re.sub(rb"\\(?:37777777)?([0-7]{3})", lambda m: bytes([int(m[1], 8) % 256]), os.fsencode(text))
    )


def facts_of(push: Push, delta: Delta) -> tuple[Fact, ...]:
    """`delta` has the commits that are not on the disk."""
    facts: list[Fact] = []
    trees = Tree(delta, new=False), Tree(delta, new=True)
    with contextlib.closing(Repository(push.repository, *trees, Deadline())) as repository:
        # What is replaced first, since only so many are looked into.
        for number, name in enumerate(sorted(push.updates, key=lambda name: not push.had.get(name))):
            try:
                facts += [*_facts(push, name, repository if number < _MOST_EXPLAINED else None)]
            except FAILURES:
                facts += _facts(push, name, None)
    return tuple(facts)


def _facts(push: Push, name: str, repository: Repository | None) -> Iterator[Fact]:
    old, new = push.had.get(name, ""), push.updates[name]
    is_branch = name.startswith("refs/heads/")
    short = named_ref(name)
    if not new:
        staying = [commit for commit in (push.had | push.updates).values() if commit]
        is_known = repository and old and is_branch and repository.knows(old)
        count, commits = (
            repository.commits(old, staying, _MOST_COMMITS) if repository and is_known else (0, ())
        )
        yield Fact("lost unmerged" if count else "lost ref", short, count, commits)
    elif name in push.unknown:
        yield Fact("forced" if name in push.forced else "sent", short)
    elif not (repository and is_branch and repository.knows(new)):
        yield Fact("replaced" if old else "new ref", short)
    elif old and not repository.knows(old):
        yield Fact("lost unfetched", short, items=(old[:7],))
    else:
        if old and (lost := repository.commits(old, [new], _MOST_COMMITS))[0]:
            yield Fact("lost commits", short, *lost)
        count, commits = repository.commits(
            new, [old] if old else filter(None, push.had.values()), _MOST_COMMITS
        )
        if count or not old:
            yield Fact("pushed" if old else "new branch" if count else "new ref", short, count, commits)
