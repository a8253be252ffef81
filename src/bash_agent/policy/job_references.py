"""Each command runs in a fresh bash, so `$!`, `kill %1` and `jobs` must be told of earlier commands' jobs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bash_agent.policy import syntax
from bash_agent.policy.syntax import Node

Jobs = Mapping[int, tuple[str, Sequence[int]]]
"""A job's number, to its command and its live PIDs."""

_MAY_REFER = re.compile(r"\$\{?!|kill.*%|jobs", re.S)
_OWN_SHELL = ("Subshell", "CmdSubst", "ProcSubst", "FuncDecl")


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def with_jobs(cmd: str, jobs: Jobs, last_pid: int | None) -> str:
    """`cmd` with its references to earlier jobs filled in, up to where it starts a job of its own."""
    live = {number: job for number, job in sorted(jobs.items()) if job[1]}
    if not (live or last_pid) or not _MAY_REFER.search(cmd):
        return cmd
    try:
        script = syntax.parse(cmd, positions=True)
    except syntax.PARSE_ERRORS:
        return cmd
    if script.gap:
        return cmd
    source = cmd.encode()  # The parser counts bytes.
    nodes = [node for statement in script.statements for node, _ in syntax.descend(statement)]
    left_alone = list(_spans_left_alone(nodes, len(source)))
    pieces, position = [], 0
    for edit in sorted(edit for node in nodes for edit in _edits(node, source, live, last_pid)):
        if not any(edit.start in span for span in left_alone):
            pieces += [source[position : edit.start], edit.text.encode()]
            position = edit.end
    return b"".join([*pieces, source[position:]]).decode()


def _span(node: Node) -> range:
    return range(node["Pos"]["Offset"], node["End"]["Offset"])


def _spans_left_alone(nodes: list[Node], length: int) -> Iterator[range]:
    """Where the command has a job of its own, and functions, which outlive today's PIDs."""
    shells = [_span(node) for node in nodes if node.get("Type") in _OWN_SHELL]
    for node in nodes:
        if node.get("Type") == "FuncDecl":
            yield _span(node)
        elif node.get("Background") or node.get("Type") == "CoprocClause":
            started = (node.get("Semicolon") or node["End"])["Offset"]
            around = (shell.stop for shell in shells if shell.start < started < shell.stop)
            yield range(started, min(around, default=length))


def _edits(node: Node, source: bytes, jobs: Jobs, last_pid: int | None) -> Iterator[_Edit]:
    def written(part: Node) -> str:
        return source[_span(part).start : _span(part).stop].decode(errors="replace")

    if node.get("Type") == "ParamExp" and last_pid and written(node) in ("$!", "${!}"):
        yield _Edit(_span(node).start, _span(node).stop, f"${{!:-{last_pid}}}")
    if node.get("Type") != "CallExpr" or not jobs:
        return
    words = node.get("Args", [])
    start = 1 if words and written(words[0]) in ("builtin", "command") else 0
    name, *operands = [written(word) for word in words[start:]] or [""]
    if name == "kill":
        for word, operand in zip(words[start + 1 :], operands, strict=True):
            if pids := _pids_of(operand, jobs):
                yield _Edit(_span(word).start, _span(word).stop, " ".join(map(str, pids)))
    elif name == "jobs" and all(re.fullmatch("-[lpr]+", operand) for operand in operands):
        yield _Edit(_span(words[0]).start, _span(words[0]).stop, _printing(_listing(jobs, "".join(operands))))
        # One by one, since a redirection may stand between them.
        yield from (_Edit(_span(word).start, _span(word).stop, "") for word in words[1:])


def _pids_of(operand: str, jobs: Jobs) -> Sequence[int]:
    if not (match := re.fullmatch(r"""(["']?)%([0-9]{1,9}|[-+%]?)\1""", operand)):
        return ()
    number = int(match[2]) if match[2].isdecimal() else list(jobs)[-2 if match[2] == "-" else -1 :][0]
    return jobs[number][1] if number in jobs else ()


def _listing(jobs: Jobs, options: str) -> str:
    if "p" in options:
        return "".join(f"{pid}\n" for _, pids in jobs.values() for pid in pids)
    marks = dict(zip(reversed(list(jobs)), "+-", strict=False))
    return "".join(
        f"[{number}]{marks.get(number, ' ')} {pids[0] if 'l' in options else ''} {'Running':<24}{cmd}\n"
        for number, (cmd, pids) in jobs.items()
    )


def _printing(text: str) -> str:
    """Octal escapes, unlike quotes, also keep a job's text from being run inside backticks."""
    data = text.encode(errors="replace")
    escaped = re.sub(rb"[^\w ./+-]", lambda match: b"\\0%03o" % match[0][0], data)
    return f"builtin printf %b '{escaped.decode()}'"
