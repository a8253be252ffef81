"""Which variables change how the shell, or the programs that it starts, behave."""

import hashlib
import os
import re

from bash_agent.core import Grant
from bash_agent.policy.arguments import UNKNOWN, either, is_known, shown
from bash_agent.policy.findings import Findings
from bash_agent.policy.scope import Scope

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_STEERING = re.compile(
    r"PATH|\w+_PATH_?|(CD|MAN|LOC|NLS|PYTHON|AWK|AWKLIB|F|CLASS|INFO|GO)PATH|IFS|HOME|ENV|SHELL|(OLD)?PWD"
    r"|BASH\w*|PS[0-4]|PROMPT_COMMAND|SHELLOPTS|(GLOB|EXEC)IGNORE|GLOBSORT|POSIX\w*|_POSIX2_VERSION|HIST\w+"
    r"|(LD|DYLD|GIT|XDG|SSH|GPG|SYSTEMD|GLIBC|MALLOC|GAWK|TEXTDOMAIN|SUDO)_?\w*|\w*(PAGER|EDITOR|ASKPASS)"
    r"|VISUAL|BROWSER|LESS\w*|MORE|MAN(OPT|ROFFOPT)|\w+_(OPTIONS|OPTS?|ARGS|DEFAULTS)|PERL5\w+|PYTHON\w+"
    r"|GZIP|BZIP2?|(UN)?ZIP(INFO)?(OPT)?|TAPE|[EF]?GREP|DIFF|CMP|MAGIC|TMPDIR|TERMINFO\w*|GNUPGHOME|FUNCNEST"
    r"|RANDOM|SRANDOM|SECONDS|LINENO|OPTIND|E?UID|PPID|(?i:\w+_proxy)"
)
# Names such as FILE_PATH are a script's own variables, not search paths.
_OWN_PATHS = re.compile(r"(FILE|DIR|LOG|SRC|SOURCE|DEST|TARGET|BASE|FULL|INPUT|OUTPUT|DATA|PROJECT)_PATH")
_PRESENTATION = re.compile(
    r"(LC_[A-Z]+|LANG|LANGUAGE|TERM)=[\w.@:-]*"
    r"|(COLUMNS|LINES|NO_COLOR|CLICOLOR|MANWIDTH|GIT_OPTIONAL_LOCKS)=\d*"
    r"|(TZ|TIME_STYLE|BLOCK_?SIZE|QUOTING_STYLE|GREP_COLORS?|LS_COLORS)=.*|(GIT_|MAN|SYSTEMD_)?PAGER=(cat)?"
)


def is_presentation(name: str, value: str) -> bool:
    """Whether the setting only changes how output looks."""
    return bool(_PRESENTATION.fullmatch(f"{name}={value}"))


def is_steering(name: str) -> bool:
    return bool(_STEERING.fullmatch(name)) and not _OWN_PATHS.fullmatch(name)


def assign(name: str, value: str, scope: Scope, findings: Findings) -> None:
    """Set a variable that outlasts the simple command."""
    if not NAME.fullmatch(name):
        findings.changes_meaning(f"assigns to {shown(name)}, a name that bash may evaluate as code")
        scope.ran_unseen_code = True
        return
    # A variable from the agent's own environment is exported, so programs will see the new value.
    if (is_steering(name) or (name in os.environ and name != "_")) and not is_presentation(name, value):
        findings.changes_meaning(f"sets {name}, which changes what later commands do")
    findings.mentions.add(value)
    if scope.may_abort and (earlier := scope.get(name)):
        value = either(earlier, value)
    scope.set(name, value if len(value) < 100_000 else UNKNOWN)


def assign_for_program(name: str, value: str, scope: Scope, findings: Findings) -> None:
    """Set a variable in one program's environment."""
    if not is_presentation(name, value):
        reason = f"sets {shown(name)}, which may change what the program does"
        (findings.changes_meaning if is_steering(name) else findings.ask)(reason, kind=_exactly(name, value))
    findings.mentions.add(value)
    scope.set(name, value)


def _exactly(name: str, value: str) -> Grant | None:
    """The value may be a secret, so the grant holds only its digest."""
    if not is_known(name + value) or (is_steering(name) and not name.startswith("PYTHON")):
        return None
    digest = hashlib.sha256(value.encode(errors="surrogateescape")).hexdigest()
    return Grant("kind", f"set {name} {digest}", label=f"this value of {shown(name)}")
