"""Decides which program a call means, and applies that program's rule."""

import os
import re

from bash_agent.policy import denylist
from bash_agent.policy.allowlist import BEYOND_FILES, DEFAULT_ALLOWLIST, NETWORK, SHELL_BUILTINS
from bash_agent.policy.arguments import UNKNOWN, Arg, shown
from bash_agent.policy.call import NOTHING_KNOWN, Call, PrintedText
from bash_agent.policy.findings import Use
from bash_agent.policy.needs import program_needs, unwrapped
from bash_agent.policy.rules import RULES
from bash_agent.policy.rules.inspections import only_inspects

# Homebrew's names for the GNU tools.
_GNU_NAMES = re.compile(r"g(date|find|grep|readlink|sed|sort|stat|tar|timeout|xargs)")


def dispatch(call: Call, program: Arg, *, builtins: bool) -> PrintedText:
    findings = call.findings
    findings.step()
    if not program.known or (program.pattern and program.text != "["):
        findings.opaque("runs a program whose name is not known until it runs")
        call.scope.ran_unseen_code = True
        return NOTHING_KNOWN
    name = os.path.basename(program.text)
    call.name = gnu[1] if (gnu := _GNU_NAMES.fullmatch(name)) else name
    findings.invocations.append((name, call.args))
    concerns = len(findings.concerns)
    use = Use(program.text, call.args, findings.current)
    findings.uses.append(use)
    redirection = ""
    with findings.about(None):  # What earlier commands left behind is not covered by trust in this one.
        if builtins and program.text in SHELL_BUILTINS:
            if name not in (".", "source"):  # For these, the script is what must be allowed.
                use.key, use.spellings = name, [[name]]
        else:
            is_genuine = _identify(call, use)
            redirection = _check_leftovers(call, use)
            use.inspects = is_genuine and not redirection and only_inspects(call)
    needs = len(findings.needs)
    with findings.about(use):
        _apply_rule(call, use)
    # Trust would take such a command out of the sandbox, and what was left behind with it.
    if redirection and any(need.kind != "secrets" for need in findings.needs[needs:]):
        with findings.about(None):
            call.ask(redirection)
    if len(findings.concerns) > concerns:
        return call.output if call.name == "find" else NOTHING_KNOWN
    findings.readers.append(use)
    return call.output


def _apply_rule(call: Call, use: Use) -> None:
    call.findings.needs += program_needs(call.name, call.args)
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
    _note_reach(call)
    call.inspects(call.args if call.name not in ("echo", "printf") else [])


def _identify(call: Call, use: Use) -> bool:
    """Returns whether it is the program that the rules describe."""
    lookup, written, name = call.shell.lookup, use.written, os.path.basename(use.written)
    untrusted = lookup.untrusted_path(written, call.scope)
    # `allow` takes any other name wherever PATH finds it, such as a virtual environment's python.
    by_path = "/" in written or name in DEFAULT_ALLOWLIST
    if untrusted == UNKNOWN and by_path:
        call.findings.opaque(f"which program {shown(written)} means is not known until it runs")
        return False
    use.key = untrusted if untrusted and by_path else name
    if not untrusted:
        use.spellings = [[name], [written]]
    elif untrusted != UNKNOWN:
        own_name = not by_path and not lookup.hides_another(name, call.scope)
        real = untrusted if call.scope.facts.remote else os.path.realpath(untrusted)
        use.spellings = [[name], [real]] if own_name else [[real]]
        if "/" not in written and not call.scope.facts.remote:
            call.findings.altered[f"{shown(name)} is {shown(untrusted)}"] = None
    return not untrusted


def _check_leftovers(call: Call, use: Use) -> str:
    """An earlier command, which may have run unasked, can leave things that change what a program does."""
    lookup, scope, name = call.shell.lookup, call.scope, shown(call.name)
    if variable := lookup.injected_code(scope):
        call.ask(reason := f"{variable} is set, and loads other code into {name}")
        call.findings.altered[reason] = None
    if "command_not_found_handle" in scope.facts.functions and not (
        lookup.exists(use.written, scope) and not scope.facts.remote
    ):
        call.ask(reason := f"{name} may be missing, and then command_not_found_handle runs")
        call.findings.altered[reason] = None
    if reason := lookup.redirection(call.name, scope):
        call.findings.altered[reason] = None
    return reason


def _note_reach(call: Call) -> None:
    name, args = unwrapped(call.name, call.args)
    words = [arg.text for arg in args]
    for effect, programs, triggers in BEYOND_FILES:
        if name in programs and (not triggers or triggers.intersection(words[:4])):
            call.findings.beyond_files[effect] = None
    if name == "rsync" and any(re.match(r"[^/-][^/]*:", word) for word in words):
        call.findings.beyond_files[NETWORK] = None
