"""Programs that report on the machine. Many of them change it when given one more word."""

import os
import pwd
import re
import shutil
from contextlib import suppress

from bash_agent.policy.allowlist import NETWORK, PROCESSES, SYSTEM
from bash_agent.policy.arguments import NUMBER, UNKNOWN, with_marks_as
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Reader, Rule

_INTO_PROCESSES = "looks into other processes"
_DATE = Options(
    "uRjI::d:r:v:f:",
    "utc universal date= reference= iso-8601 rfc-3339= rfc-email rfc-2822 debug file=",
    {"-s --set": "sets the clock"},
)


def _date(call: Call) -> None:
    parsed = _DATE.check(call)
    call.shows(parsed.values("-f --file"))
    formats = [arg.text for arg in parsed.operands]
    if parsed.doubts or not (parsed.has("-j") or all(text.startswith("+") for text in formats)):
        call.ask("date may set the clock", beyond=SYSTEM)
    elif len(formats) == 1 and not parsed.has("-f --file --help --version"):
        if re.fullmatch(r"\+(%-?[sYmdHMSjuNyV])+", formats[0]):
            call.prints(NUMBER)
        elif re.fullmatch(r"\+%[YFmdH](%[YFmdHMS]|[-_:.T])*", formats[0]):
            call.prints("0" + re.sub("%.", NUMBER, formats[0][1:]))  # One word, which starts with a digit.


def _number(call: Call) -> None:
    if [arg.text for arg in call.args] in {"nproc": ([], ["--all"]), "id": (["-u"], ["-g"])}[call.name]:
        call.prints(NUMBER)


def _own_name(call: Call) -> None:
    if not call.args and not call.scope.facts.remote:
        with suppress(KeyError):
            call.prints(pwd.getpwuid(os.geteuid()).pw_name)


def _which(call: Call) -> None:
    if len(call.args) == 1 and call.args[0].known and not call.scope.facts.remote:
        found = shutil.which(call.args[0].text, path=with_marks_as(call.scope.get("PATH") or "", "?"))
        call.prints(found if found and os.path.isabs(found) else UNKNOWN)


def _ps(call: Call) -> None:
    if any(
        re.search(r"\b(exe|wchan|(pid|net|mnt|ipc|user|uts|cgroup|time)ns)\b", arg.text) for arg in call.args
    ):
        call.ask(f"ps {_INTO_PROCESSES} for these columns", beyond=PROCESSES)
    if any(re.fullmatch(r"[auxwf]*e[auxwf]*|-E", arg.text) for arg in call.args):
        call.findings.secret("shows the environment of other processes, which may hold secrets")


def _getent(call: Call) -> None:
    database = call.args[0].text if call.args else ""
    if database not in ("passwd", "group", "services", "protocols"):
        (call.findings.secret if "shadow" in database else call.ask)(
            "getent may show secrets or ask a server"
        )
    if "hosts" in database:
        call.findings.beyond_files.append(NETWORK)


def _ip(call: Call) -> None:
    options = r"(-(4|6|br|brief|c|color|d|details|h|j|json|o|oneline|p|pretty|s|stats) )*"
    objects = r"(a|addr|address|l|link|r|route|n|neigh|neighbou?r|rule|maddr)"
    words = " ".join(arg.text for arg in call.args)
    if not re.fullmatch(rf"{options}{objects}( (show|list|ls|get)( .*)?)?", words):
        call.ask("ip may change the network settings", beyond=SYSTEM)


def _top(call: Call) -> None:
    parsed = Options("bcHiS1n:d:p:u:U:o:w::l:s:").check(call)
    if not parsed.has("-b -l"):
        call.ask("top is interactive without -b, and can end processes", beyond=PROCESSES)


def _reaches(reason: str, beyond: str) -> Rule:
    return lambda call: call.ask(f"{call.name} {reason}", beyond=beyond)


def _setter(options: Options, operands: int | None, otherwise: str, operand: str = "") -> Reader:
    return Reader(options, max_operands=operands, operand=operand, otherwise=otherwise, beyond=SYSTEM)


RULES: dict[str, Rule] = {
    "cal ncal clear free getconf groups iostat last logname locale lsb_release lsblk lscpu lsmem lsmod lsusb "
    "mpstat pgrep printenv pstree sleep tty uname uptime users uuidgen vmstat w whereis who findmnt sw_vers "
    "vm_stat": Reader(),
    # On macOS, arch runs the program that it is given.
    "arch": Reader(Options(), max_operands=0, otherwise="may run another program"),
    "lspci": Reader(Options("bDkmntvxd:s:")),
    "man whatis apropos": Reader(
        Options("afkw", "all where path whatis apropos", {"-P --pager -H --html": "runs another program"}),
        operand=r"[\w.:+\[-]+",
        otherwise="may run the commands in a page given by its path",
        variables="MANOPT MANROFFOPT",
    ),
    "tput": Reader(
        Options(), operand=r"cols|lines|colors|bold|sgr0|setaf|\d+", otherwise="changes the terminal"
    ),
    "hostname": _setter(
        Options("aAdfiIs", "fqdn short long domain ip-address all-ip-addresses"), 0, "sets the name"
    ),
    "ifconfig": _setter(Options("alsuv"), 1, "changes the network settings"),
    "mount": _setter(Options("lvt:"), 0, "mounts a file system"),
    "sysctl": _setter(Options("aAbehnN", "all values names"), None, "changes a kernel setting", r"[\w./-]+"),
    "dmesg": _setter(
        Options("HkLPrtTuxel:f:", "human ctime level= facility= kernel color nopager"), 0, "may write"
    ),
    "journalctl": _setter(
        Options(
            "abefklmqrxn::u:p:o:t:g:S:U:" + "0123456789",
            "no-pager unit= user user-unit= system since= until= lines priority= output= boot dmesg reverse "
            "follow grep= identifier= list-boots disk-usage utc quiet catalog pager-end no-hostname",
            {
                "--vacuum-size --vacuum-time --vacuum-files": "deletes logs",
                "--rotate --flush": "rewrites logs",
            },
            deleting="--vacuum-size --vacuum-time --vacuum-files",
        ),
        None,
        "",
    ),
    "ss": Reader(
        Options(
            "046aeHilmnostuwx",
            "all listening numeric tcp udp summary",
            {
                "-p --processes": _INTO_PROCESSES,
                "-K --kill": "closes connections",
                "-D --diag": "writes a file",
            },
        ),
        beyond=PROCESSES,
    ),
    "netstat": Reader(
        Options("46aeilnorstuvwxW", "all listening numeric tcp udp route", {"-p --program": _INTO_PROCESSES}),
        beyond=PROCESSES,
    ),
    "lsof fuser pidof": _reaches(_INTO_PROCESSES, PROCESSES),
    "kill killall pkill": _reaches("ends or signals processes", PROCESSES),
    "pbpaste": lambda call: call.findings.secret("reads the clipboard, which may hold a password"),
    "date": _date,
    "getent": _getent,
    "id nproc": _number,
    "ip": _ip,
    "ps": _ps,
    "top": _top,
    "which": _which,
    "whoami": _own_name,
}
