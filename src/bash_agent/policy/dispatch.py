"""Decides which program a call means, and applies that program's rule."""

import os
import re
from typing import NamedTuple

from bash_agent.policy import denylist
from bash_agent.policy.allowlist import BEYOND_FILES, DEFAULT_ALLOWLIST, NETWORK, SHELL_BUILTINS
from bash_agent.policy.arguments import UNKNOWN, Arg, shown
from bash_agent.policy.call import NOTHING_KNOWN, Call, PrintedText, Shell
from bash_agent.policy.findings import Use
from bash_agent.policy.needs import program_needs, unwrapped
from bash_agent.policy.rules import RULES
from bash_agent.policy.rules.inspections import only_inspects

# Homebrew's names for the GNU tools.
_GNU_NAMES = re.compile(r"g(date|find|grep|readlink|sed|sort|stat|tar|timeout|xargs)")


class _Identity(NamedTuple):
    """Which program a name leads to. `key` and `spellings` are as in `Use`."""

    key: str
    spellings: list[list[str]]
    is_genuine: bool = False
    """It is the installed program that the rules describe."""


def dispatch(shell: Shell, args: list[Arg], stdin: PrintedText, *, builtins: bool) -> PrintedText:
    program, findings = args[0], shell.findings
    findings.step()
    if not program.known or (program.pattern and program.text != "["):
        findings.opaque("runs a program whose name is not known until it runs")
        shell.scope.ran_unseen_code = True
        return NOTHING_KNOWN
    name = os.path.basename(program.text)
    call = Call(gnu[1] if (gnu := _GNU_NAMES.fullmatch(name)) else name, args[1:], shell, stdin)
    findings.invocations.append((name, call.args))
    concerns = len(findings.concerns)
    redirection = ""
    if builtins and program.text in SHELL_BUILTINS:
        # For `source`, the script is what must be allowed, and its rule fills that in.
        identity = _Identity("", []) if name in (".", "source") else _Identity(name, [[name]])
    else:
        with findings.about(None):  # What earlier commands left behind is not covered by trust in this one.
            identity = _identify(call, program.text)
            redirection = _check_leftovers(call, program.text)
    inspects = identity.is_genuine and not redirection and only_inspects(call)
    use = Use(program.text, call.args, findings.current, identity.key, identity.spellings, inspects)
    findings.uses.append(use)
    needs, clients = len(findings.needs), len(findings.clients)
    with findings.about(use):
        _apply_rule(call, use)
    # Trust would run this outside the sandbox, with whatever an earlier command has redirected it to.
    reaches_out = findings.clients[clients:] or any(need.kind != "secrets" for need in findings.needs[needs:])
    if redirection and reaches_out:
        with findings.about(None):
            call.ask(redirection)
    if len(findings.concerns) > concerns:
        return call.output if call.name == "find" else NOTHING_KNOWN
    findings.readers.append(use)
    return call.output


def _apply_rule(call: Call, use: Use) -> None:
    for kind, subject in program_needs(call.name, call.args):
        call.needs(kind, subject)
    if use.inspects:
        return
    if "/" in use.key:
        call.ask(f"runs {shown(use.key)}, which may change files")
    denylist.check_program(call.name, call.args, call.scope, call.findings)
    if rule := RULES.get(call.name):
        rule(call)
    else:
        call.ask(f"{shown(call.name)} may change files")
        call.opens(call.args)
    _note_effects_beyond_files(call)
    if call.name not in ("echo", "printf"):
        call.inspects(call.args)


def _identify(call: Call, written: str) -> _Identity:
    lookup, name, remote = call.shell.lookup, os.path.basename(written), call.scope.facts.remote
    untrusted = lookup.untrusted_path(written, call.scope)
    if not untrusted:
        return _Identity(name, [[name], [written]], is_genuine=True)
    # `allow` takes any other name wherever PATH finds it, such as a virtual environment's python.
    by_path = "/" in written or name in DEFAULT_ALLOWLIST
    if untrusted == UNKNOWN and by_path:
        call.findings.opaque(f"which program {shown(written)} means is not known until it runs")
        return _Identity("", [])
    if untrusted == UNKNOWN:
        return _Identity(name, [])
    if "/" not in written and not remote:
        call.findings.altered.append(f"{shown(name)} is {shown(untrusted)}")
    real = untrusted if remote else os.path.realpath(untrusted)
    if by_path:
        return _Identity(untrusted, [[real]])
    return _Identity(name, [[real]] if lookup.hides_another(name, call.scope) else [[name], [real]])


def _check_leftovers(call: Call, written: str) -> str:
    """An earlier command, which may have run unasked, can leave things that change what a program does.

    Returns the result of `Lookup.redirection`.
    """
    lookup, scope, name = call.shell.lookup, call.scope, shown(call.name)
    if variable := lookup.injected_code(scope):
        call.ask(reason := f"{variable} is set, and loads other code into {name}")
        call.findings.altered.append(reason)
    if "command_not_found_handle" in scope.facts.functions and not (
        lookup.exists(written, scope) and not scope.facts.remote
    ):
        call.ask(reason := f"{name} may be missing, and then command_not_found_handle runs")
        call.findings.altered.append(reason)
    if reason := lookup.redirection(call.name, scope):
        call.findings.altered.append(reason)
    return reason


def _note_effects_beyond_files(call: Call) -> None:
    name, args = unwrapped(call.name, call.args)
    words = [arg.text for arg in args]
    for effect, programs, triggers in BEYOND_FILES:
        if name in programs and (not triggers or triggers.intersection(words[:4])):
            call.findings.beyond_files.append(effect)
    if name == "rsync" and any(re.match(r"[^/-][^/]*:", word) for word in words):
        call.findings.beyond_files.append(NETWORK)
