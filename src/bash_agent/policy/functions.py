"""Reads the definitions of shell functions."""

from functools import lru_cache

from bash_agent.policy import syntax
from bash_agent.policy.arguments import shown
from bash_agent.policy.findings import Findings
from bash_agent.policy.tree import Node

# Following a whole program, as nvm is, takes seconds and ends in a question all the same.
_LONGEST_READ = 20_000
_FORK_BOMB = "is a fork bomb: a function that starts copies of itself without end"


def carried_body(name: str, definition: str, findings: Findings) -> Node:
    """The body of a function that an earlier command defined."""
    if len(definition) > _LONGEST_READ:
        findings.opaque(f"{shown(name)} is a function too long for the guard to follow")
        return {}
    body, is_fork_bomb = _read(name, definition)
    if not body:
        findings.opaque(f"{shown(name)} is a function that the guard cannot read")
    if is_fork_bomb:
        findings.deny(_FORK_BOMB)
    return body


@lru_cache(maxsize=256)
def _read(name: str, definition: str) -> tuple[Node, bool]:
    try:
        script = syntax.parse(definition)
    except syntax.PARSE_ERRORS:
        return {}, False
    match script:
        case syntax.Script([{"Cmd": {"Type": "FuncDecl", "Body": dict() as body}}], ""):
            return body, _is_fork_bomb(name, body)
    return {}, False


def check_for_fork_bomb(name: str, body: Node, findings: Findings) -> None:
    if _is_fork_bomb(name, body):
        findings.deny(_FORK_BOMB)


def _is_fork_bomb(name: str, body: Node) -> bool:
    nodes = [node for node, _ in syntax.descend(body)]
    if any(node.get("Type") in ("IfClause", "CaseClause", "TestClause", "ForClause") for node in nodes):
        return False  # Recursion that can stop is an ordinary program.
    calls = [node for node in nodes if node.get("Type") == "CallExpr" and "Args" in node]
    own = sum(call["Args"][0]["Parts"][0].get("Value") == name for call in calls)
    forks = any(node.get("Background") or node.get("Op") in ("|", "|&") for node in nodes)
    return own >= 2 and forks
