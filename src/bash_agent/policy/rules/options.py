"""Reads arguments the way getopt does, against a list of the options known to be harmless."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from bash_agent.policy.arguments import NUMBER, Arg, is_known, shown, with_marks_as
from bash_agent.policy.call import Call

Rule = Callable[[Call], None]

_MAX_SCRIPT = 10_000


@dataclass
class Parsed:
    options: list[tuple[str, Arg | None]] = field(default_factory=list)
    operands: list[Arg] = field(default_factory=list)
    late_options: int = 0
    """How many options follow the first operand. BSD programs take those as operands."""
    doubts: list[str] = field(default_factory=list)
    """Options not known to be harmless. An empty string stands for an unknown word that may be one."""

    def has(self, names: str) -> bool:
        return any(name in names.split() for name, _ in self.options)

    def values(self, names: str) -> list[Arg]:
        return [value for name, value in self.options if value and name in names.split()]


@dataclass(frozen=True)
class Options:
    short: str = ""
    """As for getopt: `k:` takes a value, and `i::` takes one only if it is attached."""
    long: str = ""
    """Names without dashes. `key=` takes the next word as its value; any may have one after `=`."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """Options that do more than read, each group with its reason."""
    in_order: bool = False
    """The first operand ends the options."""
    deleting: str = ""
    """Those of the refused options that delete something."""

    @cached_property
    def _arity(self) -> dict[str, str]:
        short = {f"-{letter}": colons for letter, colons in re.findall(r"([^:])(:*)", self.short)}
        long = {f"--{name.rstrip('=')}": ":" if name.endswith("=") else "" for name in self.long.split()}
        return {"--help": "", "--version": "", **short, **long}

    def parse(self, args: list[Arg]) -> Parsed:
        parsed = Parsed()
        waiting = args[::-1]
        while waiting:
            arg = waiting.pop()
            if arg.text == "--":
                parsed.late_options += bool(parsed.operands)
                break
            if arg.text.startswith("-") and arg.text != "-":
                parsed.late_options += bool(parsed.operands)
                self._read_option(arg, waiting, parsed)
                continue
            if arg.may_be_option and arg.text != "-":
                parsed.doubts.append("")
            parsed.operands.append(arg)
            if self.in_order:
                break
        parsed.operands += reversed(waiting)
        return parsed

    def check(self, call: Call, args: list[Arg] | None = None, *, name: str = "") -> Parsed:
        """Parse, and ask about the first option that is not known to be harmless."""
        parsed = self.parse(call.args if args is None else args)
        program = name or call.name
        if refusal := next(filter(None, map(self._refusal, parsed.doubts)), None):
            option, reason = refusal
            call.ask(f"{program} {option} {reason}", deletes=option in self.deleting.split())
        elif parsed.doubts:
            call.ask(doubt(program, parsed.doubts[0]))
        return parsed

    def _refusal(self, option: str) -> tuple[str, str] | None:
        """The full name of the refused option that `option` is or abbreviates, and the reason."""
        for group, reason in self.refused.items():
            for name in group.split():
                if option == name or (len(option) > 3 and name.startswith(option)):
                    return name, reason
        return None

    def _read_option(self, arg: Arg, waiting: list[Arg], parsed: Parsed) -> None:
        if arg.text.startswith("--"):
            name, equals, attached = arg.text.partition("=")
            found = [(name, attached if equals else None)]
        else:
            found = []
            for index, letter in enumerate(arg.text[1:].replace(NUMBER, "0"), 2):
                takes_value = self._arity.get(f"-{letter}")
                found.append((f"-{letter}", arg.text[index:] or None if takes_value else None))
                if takes_value:
                    # An unknown value may be empty, and then the next word is taken instead.
                    may_be_empty = arg.text[index:] and not with_marks_as(arg.text[index:], "")
                    if may_be_empty and waiting and waiting[-1].may_be_option:
                        parsed.doubts.append("")
                    break
        for name, text in found:
            value = None if text is None else Arg(text, pattern=arg.pattern)
            if name not in self._arity:
                parsed.doubts.append(name if is_known(name) else "")
            elif self._arity[name] == ":" and value is None and waiting:
                value = waiting.pop()
                if value.many and any(word.may_be_option for word in (value, *waiting[-1:])):
                    parsed.doubts.append("")
                elif self._refusal(option := value.text.partition("=")[0]):
                    parsed.doubts.append(option)  # Another version may take no value here.
            parsed.options.append((name, value))


def doubt(program: str, option: str) -> str:
    if option:
        return f"{program} {shown(option)} is not known to only read"
    return f"an argument of {program} is not known until it runs, and could be an option that writes"


@dataclass(frozen=True)
class Reader:
    """The rule for a program that only reads, as long as it is given these options."""

    options: Options | None = None
    """None if no option of any common version makes it write."""
    shows: bool = False
    """Whether it prints the content of the files in its arguments."""
    max_operands: int | None = None
    operand: str = ""
    """A pattern that every operand must match."""
    otherwise: str = ""
    """The reason to give when there are too many operands, or one does not match."""
    needs: str = ""
    """Options of which one must be given, with `otherwise` as the reason."""
    beyond: str = ""
    """What it reaches other than files, when it does more than read."""
    variables: str = ""
    """Variables from which it takes further options."""

    def __call__(self, call: Call) -> None:
        call.steered_by(*self.variables.split())
        if self.shows:
            call.shows(possible_paths(call.args))
        if self.options is None:
            return
        concerns = len(call.findings.concerns)
        parsed = self.options.check(call)
        if not parsed.doubts and not parsed.has("--help --version") and not self._accepts(parsed):
            call.ask(f"{call.name} {self.otherwise}")
        if self.beyond and len(call.findings.concerns) > concerns:
            call.findings.beyond_files.append(self.beyond)

    def _accepts(self, parsed: Parsed) -> bool:
        operands = parsed.operands
        if self.max_operands is not None and (
            len(operands) + parsed.late_options > self.max_operands or any(arg.many for arg in operands)
        ):
            return False
        if self.operand and not all(re.fullmatch(self.operand, arg.text, re.S) for arg in operands):
            return False
        return not self.needs or parsed.has(self.needs)


def possible_paths(args: list[Arg]) -> list[Arg]:
    """The arguments, with a value that is attached to an option taken by itself."""
    paths = []
    for arg in args:
        if not arg.text.startswith("-"):
            paths.append(arg)
        elif "=" in arg.text:
            paths.append(Arg(arg.text.partition("=")[2]))
        elif len(arg.text) > 3 and arg.known:
            paths.append(Arg(arg.text[2:]))
    return paths


def script_text(arg: Arg) -> str | None:
    """A program given as an argument, if it is known apart from numbers and short enough to check."""
    if len(arg.text) > _MAX_SCRIPT:
        return None
    text = arg.text.replace(NUMBER, "1")
    return text if is_known(text) and not arg.many and arg.pattern in ("", arg.text) else None
