"""Programs that run another program, which is then judged in its turn."""

import re
from dataclasses import dataclass, replace

from bash_agent.core import Grant
from bash_agent.policy.allowlist import SHELLS
from bash_agent.policy.arguments import ANY_WORDS, PIPE, UNKNOWN, Arg, with_marks_as
from bash_agent.policy.call import Call
from bash_agent.policy.grants import BACKGROUND
from bash_agent.policy.rules.builtins import change_folder
from bash_agent.policy.rules.options import Options, Parsed, Rule
from bash_agent.policy.variables import assign_for_program

_ENV = Options("i0vu:C:", "ignore-environment null unset= chdir=", in_order=True)
_XARGS = Options(
    "0oprtxa:d:E:I:J:L:n:P:s:i::l::e::",
    "null arg-file= delimiter= replace max-lines max-args= max-procs= max-chars= no-run-if-empty verbose "
    "exit interactive open-tty",
    in_order=True,
)
_SUDO = Options(
    "AbEHiknPSsvlu:g:p:C:D:", "user= group= preserve-env login shell non-interactive", in_order=True
)
_SHELL = Options("abcefhilmnprstuvxBCEo:O:", "login norc noprofile posix", in_order=True)


def _parse(call: Call, options: Options) -> Parsed:
    parsed = options.parse(call.args)
    if parsed.doubts:
        call.findings.opaque(f"which program {call.name} runs cannot be told from these arguments")
    return parsed


@dataclass(frozen=True)
class Wrapper:
    options: Options
    own_operands: int = 0
    """How many operands come before the program."""
    reason: str = ""
    """What it does besides running the program, if that is more than reading."""
    kind: Grant | None = None

    def __call__(self, call: Call) -> None:
        operands = _parse(call, replace(self.options, in_order=True)).operands
        if self.reason:
            call.ask(f"{call.name} {self.reason}", kind=self.kind)
        if any(arg.many for arg in operands[: self.own_operands]):
            call.findings.opaque(f"which program {call.name} runs is not known until it runs")
        call.starts(operands[self.own_operands :], stdin=call.stdin)


def _start_with_variables(call: Call, operands: list[Arg], folders: list[Arg]) -> None:
    shell = call.shell.subshell()
    for folder in folders:
        change_folder(folder, shell.scope)
    while operands and re.match(r"[^=\ud800-\ud802]*=", operands[0].text):
        name, _, value = operands.pop(0).text.partition("=")
        assign_for_program(name, value, shell.scope, call.findings)
    call.starts(operands, shell, call.stdin)


def _env(call: Call) -> None:
    parsed = _parse(call, _ENV)
    _start_with_variables(call, parsed.operands, parsed.values("-C --chdir"))


def _sudo(call: Call) -> None:
    parsed = _parse(call, _SUDO)
    call.ask("runs as another user")
    if parsed.has("-i -s --login --shell") and not parsed.operands:
        call.findings.opaque("starts a shell whose commands are not known")
    _start_with_variables(call, parsed.operands, parsed.values("-D"))


def _su(call: Call) -> None:
    call.findings.opaque("runs a shell as another user")
    for code in Options("c:", "command=").parse(call.args).values("-c --command"):
        _run_code(call, code.text, [])


def _xargs(call: Call) -> None:
    parsed = _parse(call, _XARGS)
    call.shows(parsed.values("-a --arg-file"))
    command = parsed.operands or [Arg("echo")]
    # xargs splits input at spaces unless it is NUL-separated, and a piece may then look like an option.
    intact = (
        call.stdin.separator == "\0"
        and parsed.has("-0 --null")
        and not parsed.has("-a --arg-file -d --delimiter")
    )
    item = call.stdin.item if intact else Arg(UNKNOWN, covers=call.stdin.item.covers)
    replacing = [
        value or Arg("{}") for name, value in parsed.options if name in ("-I", "-J", "-i", "--replace")
    ]
    for placeholder in replacing:
        if not placeholder.known or not placeholder.text:
            call.findings.opaque("the placeholder of xargs is not known until it runs")
            return
        command = [_fill(arg, placeholder.text, replace(item, many=parsed.has("-J"))) for arg in command]
    # A later -n or -L cancels -I, and then the input is appended to the arguments as usual.
    if not replacing or parsed.has("-n -L -l --max-args --max-lines -J"):
        command.append(replace(item, many=True))
    call.starts(command)


def _fill(arg: Arg, placeholder: str, item: Arg) -> Arg:
    return item if arg.text == placeholder else replace(arg, text=arg.text.replace(placeholder, item.text))


def _watch(call: Call) -> None:
    options = Options("bcegptwxd::n:", "interval= differences no-title color exec", in_order=True)
    parsed = _parse(call, options)
    call.ask("watch runs until it is stopped")
    if parsed.has("-x --exec"):
        call.starts(parsed.operands)
    else:
        _run_code(call, " ".join(arg.text for arg in parsed.operands), [])


def _run_code(call: Call, code: str, parameters: list[Arg]) -> None:
    """Follow shell code in a new shell, for its programs and for the denylist."""
    shell = call.shell.subshell()
    shell.scope.parameters = tuple(parameters)
    # The parser needs text, so each unknown part becomes a variable whose value is unknown.
    shell.scope.set("unknown_text", UNKNOWN)
    if (filled := with_marks_as(code, "${unknown_text}")) != code:
        call.findings.opaque(f"{call.name} runs code that is not known until it runs")
    shell.source(filled)


def _shell(call: Call) -> None:
    parsed = _parse(call, _SHELL)
    operands = parsed.operands
    call.ask(f"{call.name} runs a script, which may change files")
    if parsed.has("-c") and operands:
        _run_code(call, operands[0].text, [ANY_WORDS] if any(a.many for a in operands[:2]) else operands[2:])
    elif parsed.has("--version --help"):
        return
    elif parsed.has("-s") or not operands or operands[0].text in ("-", "/dev/stdin", PIPE):
        call.findings.opaque(f"{call.name} runs whatever commands it is fed")
        if call.stdin.item.known:
            _run_code(call, call.stdin.item.text, [ANY_WORDS])


RULES: dict[str, Rule] = {
    "timeout": Wrapper(Options("vk:s:", "foreground preserve-status kill-after= signal= verbose"), 1),
    "nice": Wrapper(Options("0123456789n:", "adjustment=")),
    "ionice": Wrapper(Options("tc:n:", "class= classdata=")),
    "stdbuf": Wrapper(Options("i:o:e:", "input= output= error=")),
    "time": Wrapper(Options("lpvf:", "portability verbose format=")),
    "nohup": Wrapper(Options(), reason="may write nohup.out", kind=BACKGROUND),
    "setsid": Wrapper(Options("cfw"), reason="detaches a program"),
    "caffeinate": Wrapper(Options("dimsut:"), reason="keeps the machine awake"),
    "busybox": Wrapper(Options(), reason="may change files"),
    "flock": Wrapper(Options("nsxuw:"), 1, "creates a lock file"),
    "env": _env,
    "su": _su,
    "sudo doas pkexec": _sudo,
    "watch": _watch,
    "xargs": _xargs,
    " ".join(SHELLS): _shell,
}
