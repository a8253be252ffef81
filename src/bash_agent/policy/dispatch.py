"""Decides which program a call means, and applies that program's rule."""

import os
import re

from bash_agent.policy import denylist
from bash_agent.policy.allowlist import BEYOND_FILES, DEFAULT_ALLOWLIST, NETWORK, SHELL_BUILTINS
from bash_agent.policy.arguments import UNKNOWN, Arg, shown
from bash_agent.policy.call import NOTHING_KNOWN, Call, PrintedText
from bash_agent.policy.needs import note_needs, unwrapped
from bash_agent.policy.rules import RULES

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
    if builtins and program.text in SHELL_BUILTINS:
        if name not in (".", "source", "eval"):  # For these, the code they run is what must be allowed.
            findings.programs[name, name] = None
    else:
        _identify(call, program.text)
    denylist.check_program(call.name, call.args, call.scope, findings)
    _note_reach(call)
    note_needs(call)
    if rule := RULES.get(call.name):
        rule(call)
    else:
        call.ask(f"{shown(name)} may change files")
        call.opens(call.args)
    call.inspects(call.args if call.name not in ("echo", "printf") else [])
    if len(findings.concerns) > concerns:
        return call.output if call.name == "find" else NOTHING_KNOWN
    findings.readers[name] = None
    return call.output


def _identify(call: Call, written: str) -> None:
    findings, lookup, name = call.findings, call.shell.lookup, os.path.basename(written)
    # Only a name on the default allowlist could be faked to pass as read-only, so no other is looked up.
    untrusted = (
        lookup.untrusted_path(written, call.scope) if "/" in written or name in DEFAULT_ALLOWLIST else None
    )
    if untrusted == UNKNOWN:
        findings.opaque(f"which program {shown(written)} means is not known until it runs")
    elif untrusted:
        findings.programs[written, untrusted] = None
        call.ask(f"runs {shown(untrusted)}, which may change files")
    else:
        findings.programs[written, name] = None
    if variable := lookup.injected_code(call.scope):
        call.ask(f"{variable} is set, and loads other code into {shown(name)}")
    if "command_not_found_handle" in call.scope.facts.functions and not (
        lookup.exists(written, call.scope) and not call.scope.facts.remote
    ):
        call.ask(f"{shown(name)} may be missing, and then command_not_found_handle runs")


def _note_reach(call: Call) -> None:
    name, args = unwrapped(call.name, call.args)
    words = [arg.text for arg in args]
    for effect, programs, triggers in BEYOND_FILES:
        if name in programs and (not triggers or triggers.intersection(words[:4])):
            call.findings.beyond_files[effect] = None
    if name == "rsync" and any(re.match(r"[^/-][^/]*:", word) for word in words):
        call.findings.beyond_files[NETWORK] = None
