"""What a redirection reads or writes."""

import re

from bash_agent.policy.allowlist import NETWORK
from bash_agent.policy.arguments import UNKNOWN, Arg, known_start
from bash_agent.policy.call import NOTHING_KNOWN, Call, PrintedText
from bash_agent.policy.expansion import Expander
from bash_agent.policy.needs import is_far
from bash_agent.policy.tree import Node

_SOCKETS = ("/dev/tcp/", "/dev/udp/")


def judge_redirect(node: Node, expand: Expander, call: Call) -> PrintedText:
    """Returns what is then known about standard input."""
    operator, descriptor = node["Op"], node.get("N", {}).get("Value", "")
    is_input = operator.startswith("<")
    # Opening /dev/stdout reopens the file behind it for writing, even one that was opened for reading.
    if not re.fullmatch("[03-9]?" if is_input else "[0-9]?", descriptor):
        call.findings.changes_meaning(f"redirects descriptor {descriptor} in an unusual way")
    if operator in ("<<", "<<-", "<<<"):
        text = expand.text(node["Word"]) if operator == "<<<" else _heredoc(node, expand)
        call.findings.mentions.update(text.split() if len(text) < 10_000 else [text])
        return PrintedText(Arg(text))
    for target in expand.words([node["Word"]]):
        if operator in ("<&", ">&") and re.fullmatch(r"[0-9]+-?|-", target.text):
            if not is_input and target.text not in ("1", "2") and (descriptor, target.text) != ("2", "-"):
                call.ask(f"writes to descriptor {target}, which may be a file")
        elif target.text.startswith(_SOCKETS):
            call.ask(f"opens a network connection, {target}", beyond=NETWORK)
            if is_far("any://" + target.text.split("/")[3]):
                call.needs("network", str(target))
        elif operator != "<":
            call.writes(target, append=operator.endswith(">>"))
        else:
            prefix = known_start(target.text)
            if not target.known and not target.pattern and any(s.startswith(prefix) for s in _SOCKETS):
                call.ask("reads from a path that is not known until it runs")
            call.shows([target])
    return NOTHING_KNOWN if is_input else call.stdin


def _heredoc(node: Node, expand: Expander) -> str:
    parts = node.get("Hdoc", {}).get("Parts", [])
    if len(parts) == 1 and parts[0]["Type"] == "Lit":
        return str(parts[0]["Value"])
    return expand.text({"Parts": [{"Type": "DblQuoted", "Parts": parts}]}) if parts else UNKNOWN
