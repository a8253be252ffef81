"""The shell's own commands, most of which change its state rather than files."""

import os
import re
from contextlib import nullcontext

from bash_agent.policy.arguments import ANY_WORDS, NUMBER, PIPE, PLAIN, UNKNOWN, Arg, is_known, shown
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Reader, Rule
from bash_agent.policy.scope import Scope
from bash_agent.policy.variables import NAME, assign, is_presentation, is_steering

_HARMLESS_SETTINGS = re.compile(r"([-+][euxvE]+ |[-+][euxvE]*o (pipefail|errexit|nounset|xtrace) )*([-+]o )?")


def change_folder(target: Arg, scope: Scope) -> None:
    text = target.text
    searched = scope.get("CDPATH") not in (None, "", UNKNOWN) and not text.startswith(("/", "./", "../"))
    if not target.known or target.many or searched:
        scope.move(frozenset({UNKNOWN}), may_fail=True)
        return
    paths = scope.intended_paths(text)
    targets = frozenset(os.path.normpath(path) if is_known(path) else UNKNOWN for path in paths)
    if ".." in text and not scope.facts.remote:  # After a link, `..` is its parent or its target's.
        real = {os.path.realpath(path) for path in paths if is_known(path)}
        scope.fallback_folders |= real - {os.path.realpath(path) for path in targets if is_known(path)}
    if not text.startswith("/"):
        others = {os.path.normpath(os.path.join(folder, text)) for folder in scope.fallback_folders}
        scope.fallback_folders |= {path if is_known(path) else UNKNOWN for path in others}
    certain = all(scope.on_disk(p) and os.path.isdir(p) and os.access(p, os.X_OK) for p in paths)
    scope.move(targets, may_fail=not certain)


def _cd(call: Call) -> None:
    args = [arg for arg in call.args if arg.text not in ("-L", "--")]
    if call.name == "popd" or len(args) > 1 or (call.name == "pushd" and not args):
        target = Arg(UNKNOWN)
    elif not args or args[0].text == "-":
        target = Arg(call.scope.get("OLDPWD" if args else "HOME") or UNKNOWN)
    else:
        target = Arg(UNKNOWN) if args[0].text.startswith(("-", "+")) else args[0]
    change_folder(target, call.scope)


def _pwd(call: Call) -> None:
    if not call.args:
        call.prints(call.scope.folder)


def _echo(call: Call) -> None:
    if not any(arg.may_be_option or arg.many or "\\" in arg.text or "\n" in arg.text for arg in call.args):
        call.prints(" ".join(arg.text for arg in call.args))


def _printf(call: Call) -> None:
    args = call.args
    if len(args) > 1 and args[0].text == "-v":
        assign(args[1].text, UNKNOWN, call.scope, call.findings)
        args = args[2:]
    args = args[1:] if args[:1] == [Arg("--")] else args
    if not args or (len(args) == 1 and not args[0].many):
        return
    form = args[0].text.replace(NUMBER, "1")
    if not is_known(form) or form.startswith("-v") or re.search(r"%[^A-Za-z%]*[hjlLtz]*n", form):
        call.findings.changes_meaning("printf may assign to a variable here")


def _test(call: Call) -> None:
    for arg, following in zip(call.args, [*call.args[1:], Arg("")], strict=False):
        may_name_variable = arg.text in ("-v", "-R") or (arg.may_be_option and not arg.known)
        if may_name_variable and (arg.many or not following.known or "[" in following.text):
            call.ask("tests a word that bash may evaluate as code; quoting it avoids that")


def _read(call: Call) -> None:
    is_read = call.name == "read"
    options = Options("rsa:d:n:N:p:t:u:" if is_read else "td:n:O:s:u:", in_order=True)
    parsed = options.check(call)
    for name in [*parsed.values("-a"), *parsed.operands]:
        assign(name.text, UNKNOWN, call.scope, call.findings)


def _declare(call: Call) -> None:
    parsed = Options("aAfFgprx", in_order=True).parse(call.args)
    if parsed.doubts or (parsed.has("-f") and call.name in ("export", "readonly")):
        call.findings.changes_meaning(f"{call.name} changes how later commands treat a name")
    for arg in parsed.operands:
        name, equals, value = arg.text.partition("=")
        if parsed.has("-p -f -F") and not equals and NAME.fullmatch(name):
            continue
        # For an array, `declare` expands a quoted `(...)` once more.
        may_be_array = parsed.has("-a -A") or (call.name != "export" and call.scope.get(name) is not None)
        if may_be_array and value.lstrip(NUMBER).startswith(("(", UNKNOWN, PLAIN)):
            call.ask(f"{call.name} may evaluate the value of {shown(name)} as code")
        if equals or not NAME.fullmatch(name) or is_steering(name):
            # `local` fails outside a function, and then the old value stays.
            may_fail = call.name == "local" and not call.shell.in_function
            with call.scope.uncertain() if may_fail else nullcontext():
                assign(name, value if equals else call.scope.get(name) or "", call.scope, call.findings)
        elif call.name not in ("export", "readonly"):
            call.scope.set(name, UNKNOWN)
        if call.name == "readonly" or parsed.has("-r"):
            call.findings.changes_meaning(f"makes {shown(name)} read-only for later commands")
        elif (call.name == "export" or parsed.has("-x")) and not is_presentation(name, value):
            call.ask(f"exports {shown(name)} to later programs")


def _unset(call: Call) -> None:
    parsed = Options("v", in_order=True).parse(call.args)
    for arg in parsed.operands:
        if parsed.doubts or arg.text in call.scope.facts.functions:
            call.findings.changes_meaning(f"removes {arg}, which changes what later commands mean")
        assign(arg.text, "", call.scope, call.findings)


def _set(call: Call) -> None:
    words = [arg.text for arg in call.args]
    if "--" in words:
        words = words[: words.index("--")]
        call.scope.parameters = (ANY_WORDS,)
    if any("x" in word for word in words) and re.search(
        r"\$[(\[]|`|\$\{\w*\W.*}", call.scope.facts.variables.get("PS4", "")
    ):
        call.findings.opaque("PS4 holds code, which tracing would run")
    if not _HARMLESS_SETTINGS.fullmatch("".join(word + " " for word in words)):
        call.scope.parameters = (ANY_WORDS,)
        call.findings.changes_meaning("set changes how later commands are run")


def _shift(call: Call) -> None:
    call.scope.parameters = (ANY_WORDS,)


def _command(call: Call) -> None:
    parsed = Options("pvV" if call.name == "command" else "", in_order=True).parse(call.args)
    if parsed.doubts and not parsed.has("-v -V"):
        call.findings.opaque(f"which program {call.name} runs cannot be told from these arguments")
    if parsed.operands and not parsed.has("-v -V"):
        call.shell.run(parsed.operands, call.stdin, builtins=call.name != "exec")
    elif call.name == "exec":
        call.findings.changes_meaning("exec redirects the rest of the command")


def _eval(call: Call) -> None:
    call.findings.opaque("eval runs code that is not known until it runs")
    if is_known(code := " ".join(arg.text for arg in call.args)):
        call.shell.source(code)
    call.scope.ran_unseen_code = True


def _source(call: Call) -> None:
    """The script counts as the program, so that allowing one does not allow every other."""
    use, script = call.findings.uses[-1], call.args[0] if call.args else Arg(UNKNOWN)
    path = call.shell.lookup.untrusted_path(os.path.join(".", script.text), call.scope) or script.text
    if not script.known or not is_known(path) or script.text in (PIPE, "/dev/stdin"):
        call.findings.opaque(f"{call.name} runs code that is not known until it runs")
    else:
        use.written, use.key, use.args = script.text, path, call.args[1:]
        use.spellings = [["source", path], ["source", script.text], [".", script.text]]
        call.findings.changes_meaning(
            f"runs {script} in this shell, which can change what later commands mean"
        )
        call.shows([script])
    call.scope.ran_unseen_code = True


def _trap(call: Call) -> None:
    if call.args and call.args[0].text not in ("-p", "-l"):
        call.findings.changes_meaning("trap sets a command to run later")
        _follow_stored_code(call, [arg for arg in call.args if arg.text != "--"][:1])


def _alias(call: Call) -> None:
    if definitions := [arg for arg in call.args if "=" in arg.text or not arg.known]:
        call.findings.changes_meaning("defines an alias, which changes what later commands mean")
        _follow_stored_code(call, [Arg(arg.text.partition("=")[2] or arg.text) for arg in definitions])


def _follow_stored_code(call: Call, codes: list[Arg]) -> None:
    for code in codes:
        if not code.known:
            call.findings.opaque(f"{call.name} stores code that is not known until it runs")
        elif code.text != "-":
            later = call.shell.subshell()
            later.scope.assume_any_state()
            later.source(code.text)


def _setting(harmless: str) -> Rule:
    """For a builtin that only reports as long as its arguments match `harmless`."""

    def rule(call: Call) -> None:
        if not re.fullmatch(harmless, " ".join(arg.text for arg in call.args), re.ASCII):
            call.findings.changes_meaning(f"{call.name} changes the shell for later commands")

    return rule


RULES: dict[str, Rule] = {
    ": true false break continue exit return type help dirs times caller": Reader(),
    "shopt": _setting(r"(-[pqo]++ ?)*[\w ]*"),
    "umask": _setting(r"(-[pS])?"),
    "ulimit": _setting(r"(-[A-Za-z]+ ?)*"),
    "hash": _setting(r"(-[lt] ?)?(\w[\w.-]*+ ?)*"),
    "history": _setting(r"\d*"),
    "jobs": _setting(r"(-[lprs]+ ?)*"),
    "wait": _setting(rf"(-n ?)?[%\d {NUMBER}]*"),
    "compgen": _setting(r"-[abcdefgjksuv]+( \w[\w.-]*)?"),
    "unalias enable getopts bind complete let": _setting("(?!)"),
    ". source": _source,
    "[ test": _test,
    "alias": _alias,
    "cd pushd popd": _cd,
    "command builtin exec": _command,
    "declare typeset local export readonly": _declare,
    "echo": _echo,
    "eval": _eval,
    "printf": _printf,
    "pwd": _pwd,
    "read mapfile readarray": _read,
    "set": _set,
    "shift": _shift,
    "trap": _trap,
    "unset": _unset,
}
