"""The uses that only read, of programs that are otherwise off the allowlist."""

import os
import re
from dataclasses import dataclass

from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options

_DIGITS = "0123456789"


@dataclass(frozen=True)
class Inspection:
    programs: str
    """A pattern, as are `start` and `unless`."""
    start: str
    """The first arguments, with spaces between them."""
    options: Options | None = None
    """The harmless options that may follow, among any operands. None if nothing may follow."""
    unless: str = "(?!)"

    def matches(self, call: Call) -> bool:
        if not re.fullmatch(self.programs, call.name) or not all(arg.known for arg in call.args):
            return False
        text = " ".join(arg.text.replace(" ", "\0") for arg in call.args)
        match = re.match(rf"({self.start})( |$)", text)
        if not match or re.search(self.unless, text):
            return False
        rest = call.args[len(match[1].split(" ")) if match[1] else 0 :]
        if self.options is None:
            return not rest
        parsed = self.options.parse(rest)
        return not parsed.doubts and not any(arg.may_be_option for arg in parsed.operands)


_PIP = r"pip[\d.]*"
_NAMESPACE = r"((-n|--namespace|--context)[ =][\w.:/@-]+ )*"
_KUBECTL = "namespace context selector container all-namespaces"
_INSPECTIONS = (
    Inspection(
        rf"python[\d.]*|{_PIP}|uv|node|npm|ruby|gem|perl|php|java|javac|cargo|rustc|(gcc|g\+\+|clang)(-\d+)?|cc"
        "|make|cmake|ninja|gdb|bash|zsh|curl|wget|rsync|sqlite3|psql|mysql|redis-(cli|server)|docker"
        "|systemctl|dpkg|apt|apt-get|vim|gh|pandoc|ldd",
        "--version",
    ),
    Inspection(rf"python[\d.]*|{_PIP}|uv|cargo|rustc|ssh|tmux|nginx", "-V"),
    Inspection("node|npm|ruby|gem|perl|php|gcc|make|nginx|docker", "-v"),
    Inspection("java|javac|ffmpeg|ffprobe", "-version"),
    Inspection("go|openssl|docker|docker-compose", "version"),
    Inspection(
        _PIP, "list|show|freeze|check", Options("eflqv", "format all local editable not-required files user")
    ),
    Inspection("npm", "ls|list", Options("agp", "all depth global json long omit parseable")),
    Inspection(
        "systemctl",
        r"(--(user|no-pager|failed) )*(status|show|cat|is-(active|enabled|failed|system-running)|get-default"
        r"|list-(units|unit-files|timers|sockets|dependencies|jobs))",
        Options(
            "alqn:o:p:t:",
            "all failed full lines no-legend no-pager output plain property quiet reverse state type "
            "user value",
        ),
    ),
    Inspection("systemctl", r"( ?--(failed|all|user|no-pager|(type|state)=[\w,]+))*"),
    Inspection("timedatectl|hostnamectl|localectl|resolvectl", "(status)?"),
    Inspection("timedatectl", "show|list-timezones"),
    Inspection("loginctl", "list-(sessions|users)"),
    Inspection("systemd-analyze", "(time|blame|critical-chain)?"),
    Inspection(
        "docker",
        "ps|images|logs|inspect|info|stats|top|port|diff|history|system df|compose (ps|ls|logs|version)"
        "|(container|image|volume|network|context) (ls|list|inspect|logs|history)",
        Options(
            f"afnlqstv{_DIGITS}",
            "all digests filter follow format last latest no-stream no-trunc quiet since size tail "
            "timestamps type until verbose",
        ),
    ),
    Inspection(
        "kubectl",
        f"{_NAMESPACE}(get|describe|top|events|explain|api-resources|version|cluster-info)"
        "|config (current-context|get-contexts)",
        Options("Awl:n:o:", f"{_KUBECTL} client field-selector no-headers output show-labels sort-by watch"),
        unless=r"(?i)secret|-file|dump",
    ),
    Inspection(
        "kubectl",
        f"{_NAMESPACE}logs",
        Options("fpc:l:n:", f"{_KUBECTL} all-containers follow previous since tail timestamps"),
    ),
    Inspection("dpkg|dpkg-query", "-[lLsS]|--(list|listfiles|status|search|get-selections)", Options()),
    Inspection("dpkg", "--print-architecture"),
    Inspection("dpkg-query", "-W|--show", Options("f:", "showformat")),
    Inspection(
        "apt|apt-cache",
        "list|show|search|policy|r?depends|madison",
        Options("aq", "all-versions installed manual-installed names-only upgradable upgradeable"),
    ),
    Inspection("apt-mark", "show(manual|auto|hold)"),
    Inspection("rpm", "-q[afil]*", Options("afil", "last"), unless=r"[%:]|\.rpm"),
    Inspection("pacman", "-Q[deilmoqst]*", Options()),
    Inspection("snap", "list|services"),
)
# Files with which a project chooses the toolchain, or where the program writes.
_PROJECT_FILES = {
    "cargo": "rust-toolchain rust-toolchain.toml",
    "rustc": "rust-toolchain rust-toolchain.toml",
    "go": "go.mod go.work",
    "npm": ".npmrc",
}


def only_inspects(call: Call) -> bool:
    return any(each.matches(call) for each in _INSPECTIONS) and not _is_steered_by_project(call)


def _is_steered_by_project(call: Call) -> bool:
    for name in _PROJECT_FILES.get(call.name, "").split():
        for path in call.scope.paths("."):
            if not call.scope.on_disk(path):
                return True
            folder = os.path.realpath(path)
            while folder not in ("/", call.scope.facts.variables.get("HOME")):
                if os.path.lexists(os.path.join(folder, name)):
                    return True
                folder = os.path.dirname(folder)
    return False
