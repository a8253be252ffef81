"""Follows a script's statements in order, keeping track of the shell's state."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import lru_cache
from typing import NamedTuple

from bash_agent.policy import syntax
from bash_agent.policy.allowlist import NETWORK
from bash_agent.policy.arguments import (
    ANY_WORDS,
    NUMBER,
    ORDINARY_FILE,
    UNKNOWN,
    Arg,
    is_known,
    known_start,
    shown,
)
from bash_agent.policy.call import NOTHING_KNOWN, Call, PrintedText
from bash_agent.policy.dispatch import dispatch
from bash_agent.policy.expansion import Expander
from bash_agent.policy.findings import Findings
from bash_agent.policy.grants import BACKGROUND
from bash_agent.policy.lookup import Lookup
from bash_agent.policy.needs import is_far
from bash_agent.policy.rules import RULES
from bash_agent.policy.scope import Scope
from bash_agent.policy.secret_files import is_secret_path
from bash_agent.policy.syntax import Node
from bash_agent.policy.variables import NAME, assign, assign_for_program

_MAX_UNROLLED = 12
_MAX_PASSES = 12
_NUMERIC_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


class _Frame(NamedTuple):
    """A function or alias that the walk is inside."""

    name: str
    is_alias: bool = False


class Walker:
    def __init__(
        self, scope: Scope, findings: Findings, lookup: Lookup, frames: Sequence[_Frame] = ()
    ) -> None:
        self.scope = scope
        self.findings = findings
        self.lookup = lookup
        self._frames = list(frames)
        self._expand = Expander(scope, findings, self._substitute)

    @property
    def in_function(self) -> bool:
        return any(not frame.is_alias for frame in self._frames)

    def subshell(self) -> "Walker":
        return Walker(self.scope.subshell(), self.findings, self.lookup, self._frames)

    def script(self, script: syntax.Script) -> None:
        if script.gap:
            self.findings.opaque(f"has {script.gap}, which bash may read differently from the guard")
        self._statements(script.statements)

    def source(self, text: str) -> None:
        """Follow code that is held in a string."""
        self.findings.step(1000)
        try:
            with self.findings.about(None):
                self.script(syntax.parse(text))
        except syntax.PARSE_ERRORS:
            self.findings.opaque("runs code that the guard cannot read")

    def run(self, args: list[Arg], stdin: PrintedText, *, builtins: bool) -> PrintedText:
        return dispatch(self, args, stdin, builtins=builtins)

    def _statements(self, statements: list[Node]) -> None:
        for statement in statements:
            self._statement(statement)

    def _substitute(self, statements: list[Node]) -> str:
        inner = self.subshell()
        outputs = [inner._statement(statement) for statement in statements]
        return outputs[0].item.text if len(outputs) == 1 and not outputs[0].separator else UNKNOWN

    def _statement(self, node: Node, stdin: PrintedText = NOTHING_KNOWN) -> PrintedText:
        self.findings.step()
        if node.get("Background"):
            self.findings.ask("starts a background job", kind=BACKGROUND)
            self.subshell()._statement({**node, "Background": False})
            return NOTHING_KNOWN
        command, redirects = node.get("Cmd", {"Type": "CallExpr"}), node.get("Redirs", [])
        # Bash expands a simple command's words before its redirections.
        args = self._expand.words(command.get("Args", [])) if command["Type"] == "CallExpr" else []
        for redirect in redirects:
            stdin = _judge_redirect(redirect, self._expand, Call("", [], self, stdin))
        # A redirection that fails skips the command.
        with self.scope.uncertain() if any(map(_may_fail, redirects)) else nullcontext():
            if command["Type"] == "CallExpr":
                output = self._simple(command, args, stdin)
            else:
                output = self._compound(command)
        kept = all(r["Op"] in ("<", "<<<") or (r["Op"] == ">" and not _may_fail(r)) for r in redirects)
        return output if kept and "Cmd" in node else NOTHING_KNOWN

    def _compound(self, node: Node) -> PrintedText:
        match node["Type"]:
            case "BinaryCmd" if node["Op"] in ("|", "|&"):
                return self._pipeline(node)
            case "BinaryCmd":
                self._and_or(node)
            case "Block":
                self._statements(node.get("Stmts", []))
            case "Subshell":
                self.subshell()._statements(node.get("Stmts", []))
            case "IfClause":
                self._if(node)
            case "WhileClause":
                self._repeat(lambda: self._statements([*node.get("Cond", []), *node.get("Do", [])]))
            case "ForClause":
                self._for(node)
            case "CaseClause":
                self._expand.text(node["Word"])
                for item in node.get("Items", []):
                    with self.scope.uncertain():
                        for pattern in item["Patterns"]:
                            self._expand.text(pattern)
                        self._statements(item.get("Stmts", []))
            case "TestClause":
                with self.scope.uncertain():
                    self._test(node["X"])
            case "ArithmCmd" | "LetClause":
                for expression in node.get("Exprs", [node.get("X")]):
                    self._expand.arithmetic(expression)
            case "DeclClause":
                self._declaration(node)
            case "FuncDecl" if "Name" in node:
                self._define(node["Name"]["Value"], node["Body"])
            case "TimeClause":
                self._statements([node["Stmt"]] if "Stmt" in node else [])
            case "CoprocClause":
                self.findings.changes_meaning("starts a coprocess")
                self.subshell()._statement(node["Stmt"])
            case other:
                self.findings.opaque(f"uses syntax that the guard does not know ({other})")
        return NOTHING_KNOWN

    def _pipeline(self, node: Node) -> PrintedText:
        stream = NOTHING_KNOWN
        *earlier, (last_operator, last) = _chain(node, ("|", "|&"))
        for operator, stage in earlier:
            stream = self.subshell()._statement(stage, NOTHING_KNOWN if operator == "|&" else stream)
        # With `lastpipe` the last stage runs in this shell.
        inner = self if "lastpipe" in self.scope.facts.variables.get("BASHOPTS", "") else self.subshell()
        return inner._statement(last, NOTHING_KNOWN if last_operator == "|&" else stream)

    def _and_or(self, node: Node) -> None:
        (_, first), *rest = _chain(node, ("&&", "||"))
        self._statement(first)
        with ExitStack() as run_of_ands:
            for operator, statement in rest:
                if operator == "||":
                    run_of_ands.close()
                run_of_ands.enter_context(self.scope.uncertain())
                self._statement(statement)
                if operator == "||":
                    run_of_ands.close()

    def _if(self, node: Node) -> None:
        self._statements(node.get("Cond", []))
        with self.scope.uncertain():
            self._statements(node.get("Then", []))
        if "Else" in node:
            with self.scope.uncertain():
                self._if(node["Else"])

    def _repeat(self, body: Callable[[], None]) -> None:
        """Walk a loop's body again and again, until a pass no longer changes the scope."""
        for _ in range(_MAX_PASSES):
            before = self.scope.state()
            with self.scope.uncertain():
                body()
            if self.scope.state() == before:
                return
        self.findings.opaque("has a loop that the guard cannot follow")

    def _for(self, node: Node) -> None:
        loop, statements = node["Loop"], node.get("Do", [])
        if loop["Type"] == "CStyleLoop":
            self._expand.arithmetic(loop.get("Init"))

            def one_pass() -> None:
                self._expand.arithmetic(loop.get("Cond"))
                self._statements(statements)
                self._expand.arithmetic(loop.get("Post"))

            self._repeat(one_pass)
            return
        name = loop["Name"]["Value"]
        items = self._expand.words(loop["Items"]) if "Items" in loop else list(self.scope.parameters)
        values = [UNKNOWN] if node.get("Select") else self._loop_values(items)

        def each_value() -> None:
            for value in values or [UNKNOWN]:
                with self.scope.uncertain():
                    assign(name, value, self.scope, self.findings)
                    self.scope.set(name, value)
                    self._statements(statements)

        self._repeat(each_value)

    def _loop_values(self, items: list[Arg]) -> list[str]:
        """The values to walk a `for` body with. In a long list, one marker replaces all ordinary names."""
        values = list(dict.fromkeys(item.text for item in items))
        if len(values) <= _MAX_UNROLLED:
            return values
        if all(re.fullmatch(rf"[0-9{NUMBER}]+", value) for value in values):
            return [NUMBER]
        notable = [
            item.text
            for item in items
            if not item.pattern or item.may_be_option or is_secret_path(item.text, self.scope)
        ]
        return [*dict.fromkeys(notable), ORDINARY_FILE]

    def _test(self, node: Node) -> None:
        operator = node.get("Op")
        if node["Type"] == "Word":
            self._expand.text(node)
        elif operator in _NUMERIC_TESTS:
            self._expand.arithmetic(node["X"])
            self._expand.arithmetic(node["Y"])
        elif operator in ("-v", "-R"):
            if not NAME.fullmatch(self._expand.text(node["X"])):
                self.findings.ask("tests a variable name that bash may evaluate as code")
        else:
            for side in filter(None, (node.get("X"), node.get("Y"))):
                self._test(side)

    def _assigned_value(self, node: Node) -> str:
        self._expand.arithmetic(node.get("Index"))
        for element in node.get("Array", {}).get("Elems", []):
            self._expand.arithmetic(element.get("Index"))
            self._expand.words([element.get("Value", {})])
        value = self._expand.text(node.get("Value"))
        if "Index" in node or "Array" in node:
            return UNKNOWN
        return (self.scope.get(node["Name"]["Value"]) or "") + value if node.get("Append") else value

    def _declaration(self, node: Node) -> None:
        args = [Arg(node["Variant"]["Value"])]
        for item in node.get("Args", []):
            if "Name" not in item:
                args += self._expand.words([item["Value"]])
            else:
                value = self._assigned_value(item)
                args.append(Arg(item["Name"]["Value"] + ("" if item.get("Naked") else f"={value}")))
        self._call(args, NOTHING_KNOWN, unquoted=True)

    def _simple(self, node: Node, args: list[Arg], stdin: PrintedText) -> PrintedText:
        saved = {}
        for item in node.get("Assigns", []):
            name, value = item["Name"]["Value"], self._assigned_value(item)
            if not args:
                assign(name, value, self.scope, self.findings)
                continue
            saved[name] = self.scope.get(name) or ""
            if name != "IFS" or args[0].text != "read":
                assign_for_program(name, value, self.scope, self.findings)
        parts = node["Args"][0].get("Parts", []) if "Args" in node else []
        if not all(map(_is_constant, parts)) and not (args and args[0].known and "/" in args[0].text):
            self.findings.opaque("runs a program whose name is not known until it runs")
        unquoted = len(parts) == 1 and parts[0]["Type"] == "Lit" and "\\" not in parts[0]["Value"]
        before = {name: self.scope.get(name) for name in saved}
        output = self._call(args, stdin, unquoted=unquoted) if args else NOTHING_KNOWN
        for name, value in saved.items():
            self.scope.set(name, value if self.scope.get(name) == before[name] != UNKNOWN else UNKNOWN)
        return output

    def _call(self, args: list[Arg], stdin: PrintedText, *, unquoted: bool) -> PrintedText:
        """Try an alias, a function and then a builtin or program, in bash's order."""
        name, facts = args[0].text, self.scope.facts
        if unquoted and name in facts.aliases and _Frame(name, is_alias=True) not in self._frames:
            self._alias(name, args[1:])
            # Aliases may be switched off, so the name is also judged as a function or program.
            if name not in RULES and name not in facts.functions and not self.lookup.exists(name, self.scope):
                return NOTHING_KNOWN
            stdin = NOTHING_KNOWN
        body = self.scope.functions.get(name)
        if body is None and name in facts.functions:
            self.findings.altered.append(f"{shown(name)} is a shell function")
            body = _earlier_function(name, facts.functions[name], self.findings)
        if body is None:
            output = self.run(args, stdin, builtins=True)
            return NOTHING_KNOWN if name in facts.aliases else output
        self._enter(_Frame(name), args[1:], lambda: self._statements([body]))
        if name in self.scope.functions and name in RULES:  # The definition may have been skipped.
            self.run(args, stdin, builtins=True)
        return NOTHING_KNOWN

    def _alias(self, name: str, args: list[Arg]) -> None:
        text = self.scope.facts.aliases[name]
        self.findings.altered.append(f"{shown(name)} is an alias for {shown(text)}")
        chains = text.endswith((" ", "\t")) and args and args[0].text in self.scope.facts.aliases
        if chains or re.search(r"#|\$\{?[0-9@*]|\\$", text):
            self.findings.opaque(f"{shown(name)} is an alias that the guard cannot follow")
        self._enter(_Frame(name, is_alias=True), args, lambda: self.source(f'{text} "$@"' if args else text))

    def _enter(self, frame: _Frame, args: list[Arg], body: Callable[[], None]) -> None:
        if frame in self._frames:
            self.findings.ask(f"the function {shown(frame.name)} calls itself")
            return
        outer, self.scope.parameters = self.scope.parameters, tuple(args)
        self._frames.append(frame)
        with self.scope.uncertain():
            body()
        self._frames.pop()
        self.scope.parameters = (ANY_WORDS,) if frame.is_alias else outer

    def _define(self, name: str, body: Node) -> None:
        self.findings.changes_meaning(f"defines the function {shown(name)}, which later commands can run")
        if _is_fork_bomb(name, body):
            self.findings.deny(_FORK_BOMB)
        self.scope.functions[name] = body
        later = self.subshell()
        later.scope.assume_any_state()
        later._enter(_Frame(name), [ANY_WORDS], lambda: later._statements([body]))


def _chain(node: Node, operators: tuple[str, ...]) -> list[tuple[str, Node]]:
    """The statements of a left-nested chain, each with the operator before it."""
    links = []
    while True:
        links.append((node["Op"], node["Y"]))
        left = node["X"]
        inner = left.get("Cmd", {})
        if inner.get("Type") != "BinaryCmd" or inner["Op"] not in operators or "Redirs" in left:
            return [("", left), *reversed(links)]
        node = inner


def _may_fail(redirect: Node) -> bool:
    return [part.get("Value") for part in redirect["Word"]["Parts"]] != ["/dev/null"]


def _is_constant(part: Node) -> bool:
    if part["Type"] == "DblQuoted":
        return all(inner["Type"] == "Lit" for inner in part.get("Parts", ()))
    return part["Type"] in ("Lit", "SglQuoted") and is_known(part.get("Value", ""))


# Following a function as long as nvm takes seconds, and ends in a question anyway.
_LONGEST_FUNCTION = 20_000
_FORK_BOMB = "is a fork bomb: a function that starts copies of itself without end"


def _earlier_function(name: str, definition: str, findings: Findings) -> Node:
    """The body of a function that an earlier command defined."""
    if len(definition) > _LONGEST_FUNCTION:
        findings.opaque(f"{shown(name)} is a function too long for the guard to follow")
        return {}
    body, is_fork_bomb = _parse_function(name, definition)
    if not body:
        findings.opaque(f"{shown(name)} is a function that the guard cannot read")
    if is_fork_bomb:
        findings.deny(_FORK_BOMB)
    return body


@lru_cache(maxsize=256)
def _parse_function(name: str, definition: str) -> tuple[Node, bool]:
    try:
        script = syntax.parse(definition)
    except syntax.PARSE_ERRORS:
        return {}, False
    match script:
        case syntax.Script([{"Cmd": {"Type": "FuncDecl", "Body": dict() as body}}], ""):
            return body, _is_fork_bomb(name, body)
    return {}, False


def _is_fork_bomb(name: str, body: Node) -> bool:
    nodes = [node for node, _ in syntax.descend(body)]
    if any(node.get("Type") in ("IfClause", "CaseClause", "TestClause", "ForClause") for node in nodes):
        return False  # Recursion that can stop is an ordinary program.
    calls = [node for node in nodes if node.get("Type") == "CallExpr" and "Args" in node]
    own = sum(call["Args"][0]["Parts"][0].get("Value") == name for call in calls)
    forks = any(node.get("Background") or node.get("Op") in ("|", "|&") for node in nodes)
    return own >= 2 and forks


_SOCKETS = ("/dev/tcp/", "/dev/udp/")


def _judge_redirect(node: Node, expand: Expander, call: Call) -> PrintedText:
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
                call.needs("hosts", str(target))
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
