"""Reads the definitions of shell functions."""

from bash_agent.policy import syntax
from bash_agent.policy.arguments import shown
from bash_agent.policy.findings import Findings
from bash_agent.policy.tree import Node


def carried_body(name: str, definition: str, findings: Findings) -> Node:
    """The body of a function that an earlier command defined."""
    try:
        script = syntax.parse(definition)
    except (syntax.InvalidBashError, syntax.TooLargeError, syntax.UnreadableError):
        script = syntax.Script([])
    match script:
        case syntax.Script([{"Cmd": {"Type": "FuncDecl", "Body": dict() as body}}], ""):
            check_for_fork_bomb(name, body, findings)
            return body
    findings.opaque(f"{shown(name)} is a function that the guard cannot read")
    return {}


def check_for_fork_bomb(name: str, body: Node, findings: Findings) -> None:
    nodes = [node for node, _ in syntax.descend(body)]
    if any(node.get("Type") in ("IfClause", "CaseClause", "TestClause", "ForClause") for node in nodes):
        return  # Recursion that can stop is an ordinary program.
    calls = [node for node in nodes if node.get("Type") == "CallExpr" and "Args" in node]
    own = sum(call["Args"][0]["Parts"][0].get("Value") == name for call in calls)
    forks = any(node.get("Background") or node.get("Op") in ("|", "|&") for node in nodes)
    if own >= 2 and forks:
        findings.deny("is a fork bomb: a function that starts copies of itself without end")
