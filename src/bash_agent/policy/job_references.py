"""Each command runs in a fresh bash, so `$!` must be told of the job that an earlier command started."""

import re

from bash_agent.policy import syntax
from bash_agent.policy.syntax import Node


def with_last_job(cmd: str, pid: int) -> str:
    """`$!` gives `pid` until the command starts a job of its own. A function, which outlives it, is left."""
    if not (pid and re.search(r"\$\{?!", cmd)):
        return cmd
    try:
        script = syntax.parse(cmd, positions=True)
    except syntax.PARSE_ERRORS:
        return cmd
    if script.gap:
        return cmd
    source = cmd.encode()  # The parser counts bytes.
    nodes = [node for statement in script.statements for node, _ in syntax.descend(statement)]
    functions = [_span(node) for node in nodes if node.get("Type") == "FuncDecl"]
    expansions = [_span(node) for node in nodes if node.get("Type") == "ParamExp"]
    for span in sorted(expansions, key=lambda span: -span.start):
        is_in_function = any(span.start in function for function in functions)
        if cmd.encode()[span.start : span.stop] in (b"$!", b"${!}") and not is_in_function:
            source = b"%s${!:-%d}%s" % (source[: span.start], pid, source[span.stop :])
    return source.decode()


def _span(node: Node) -> range:
    return range(node["Pos"]["Offset"], node["End"]["Offset"])
