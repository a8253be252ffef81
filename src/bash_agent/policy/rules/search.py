"""Programs that go through a tree: find, fd, grep and rg."""

import re
from dataclasses import dataclass, field, replace

from bash_agent.policy import denylist
from bash_agent.policy.allowlist import names
from bash_agent.policy.arguments import ANY_WORDS, NUMBER, PLAIN, UNKNOWN, Arg
from bash_agent.policy.call import Call, PrintedText
from bash_agent.policy.rules.options import Options, Parsed, Rule, doubt

_FIND_FLAGS = names("""
    ( ) ! , -a -and -o -or -not -print -print0 -ls -prune -quit -true -false -empty -readable -writable
    -executable -nouser -nogroup -depth -d -daystart -follow -mount -xdev -noleaf -warn -nowarn
    -ignore_readdir_race -help --help -version --version
""")
_FIND_WITH_VALUE = re.compile(
    r"-(i?(name|path|wholename|regex|lname)|[acmB](time|min|newer)|newer([aBcm][aBcmt])?|x?type|size|perm"
    r"|user|group|[ug]id|links|inum|samefile|used|fstype|(max|min)depth|regextype|printf|context|flags)"
)
_FIND_RUNNERS = names("-exec -execdir -ok -okdir")
_FIND_WRITERS = names("-fprint -fprint0 -fprintf -fls")
_FIND_ACTIONS = _FIND_RUNNERS | _FIND_WRITERS | {"-delete"}
# These select no files, so with nothing else find acts on the whole tree.
_FIND_UNSELECTIVE = names("-depth -d -xdev -mount -mindepth -print -print0 -delete -exec -execdir -true")

_GREP = Options(
    "0123456789abcEFGHhIiLlnoPqRrsTUvwxyZzA:B:C:D:d:e:f:m:",
    "include= exclude= exclude-dir= regexp= file= max-count= context= after-context= before-context= label=",
)
_RG = Options(
    "0.abcFHhIiLlNnoPpqSsUuVvwxA:B:C:d:E:e:f:g:j:M:m:r:T:t:",
    """after-context= before-context= context= color= colors= column count count-matches files
    files-with-matches files-without-match fixed-strings follow glob= iglob= heading no-heading hidden
    no-hidden ignore-case json line-number no-line-number max-count= max-depth= max-filesize= max-columns=
    max-columns-preview multiline multiline-dotall no-ignore no-ignore-vcs no-messages null only-matching
    pcre2 pretty quiet regexp= file= replace= smart-case case-sensitive sort= sortr= stats text trim type=
    type-not= type-list type-add= vimgrep with-filename no-filename word-regexp line-regexp invert-match
    unrestricted no-config passthru encoding= byte-offset crlf threads= binary one-file-system
    context-separator= engine= ignore-file= include-zero""",
    {"--pre --hostname-bin -z --search-zip": "runs another program"},
)
_FD = Options(
    "01aFgHiIlLpqsuc:d:e:E:j:o:S:t:",
    "hidden no-ignore unrestricted case-sensitive ignore-case glob regex fixed-strings absolute-path follow "
    "full-path print0 max-depth= min-depth= exclude= type= extension= size= changed-within= changed-before= "
    "owner= color= max-results= list-details prune",
)


@dataclass
class _Expression:
    primaries: list[tuple[str, str]] = field(default_factory=list)
    commands: list[tuple[str, list[Arg]]] = field(default_factory=list)

    def has(self, *wanted: str) -> bool:
        return any(name in wanted for name, _ in self.primaries)

    @property
    def takes_everything(self) -> bool:
        return all(
            n in _FIND_UNSELECTIVE or (n, v) in (("-type", "f"), ("-name", "*")) for n, v in self.primaries
        )

    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Patterns of which a name must match one, and patterns that it must not match."""
        only: list[str] = []
        skip: list[str] = []
        alternatives_are_names = True
        before = ["", *(name for name, _ in self.primaries), ""]
        for index, (name, value) in enumerate(self.primaries):
            if name in ("-name", "-iname"):
                (skip if before[index] in ("!", "-not") else only).append(value)
            elif name in ("-o", "-or", ",") or (name == "(" and before[index] in ("!", "-not")):
                sides = {before[index], before[index + 2]}
                alternatives_are_names &= name != "(" and sides <= {"-name", "-iname"}
        if self.has("-prune") and sum(name in ("-o", "-or") for name, _ in self.primaries) == 1:
            start = next(i for i, (name, _) in enumerate(self.primaries) if name in ("-o", "-or"))
            if before[start] == "-prune":
                return _Expression(self.primaries[start + 1 :]).names()
        certain = alternatives_are_names and not any(re.search("[\ud800-\ud802\\\\[]", p) for p in only)
        return (tuple(only), () if self.has("-o", "-or") else tuple(skip)) if certain else ((), ())


def _find(call: Call) -> None:
    args = list(call.args)
    while args and re.fullmatch(r"-([HLPEXsx]|O[0-9])", args[0].text):
        args.pop(0)
    count = next((i for i, arg in enumerate(args) if arg.may_be_option or arg.text in ("(", "!")), len(args))
    roots = args[:count] or [Arg(".")]
    expression = _read_expression(call, args[count:])
    only, skip = expression.names()
    call.lists(roots, only=only, skip=skip)
    found = []
    for root in roots:
        covers = (root.covers or root.text) if expression.takes_everything else ""
        found.append(Arg((root.text[:1] if root.known else "") + PLAIN, covers=covers))
        if expression.has("-delete") and covers:
            denylist.check_wipe(found[-1], call.scope, call.findings, action="delete")
    if expression.has("-delete"):
        call.changes(roots)
    for runner, command in expression.commands:
        for name in dict.fromkeys(found):
            _run_on(call, runner, command, name)
    if not expression.commands and not expression.has(
        "-printf", "-ls", "-help", "--help", "--version", "-version"
    ):
        separator = "\0" if expression.has("-print0") and not expression.has("-print") else "\n"
        call.output = PrintedText(Arg(PLAIN, covers=found[0].covers), separator)


def _read_expression(call: Call, args: list[Arg]) -> _Expression:
    expression = _Expression()
    waiting = args[::-1]
    while waiting:
        arg, value = waiting.pop(), ""
        if _FIND_WITH_VALUE.fullmatch(arg.text) and waiting:
            operand = waiting.pop()
            value = operand.text
            if _may_hide_action(operand, waiting):
                call.ask(doubt("find", ""))
        elif arg.text in _FIND_RUNNERS:
            expression.commands.append((arg.text, _read_command(call, waiting)))
        elif arg.text == "-delete":
            call.ask("find -delete deletes the files that it finds", deletes=True)
        elif arg.text in _FIND_WRITERS:
            call.ask(f"find {arg} writes a file")
            del waiting[-2 if arg.text == "-fprintf" else -1 :]
        elif arg.text not in _FIND_FLAGS and (arg.may_be_option or not arg.pattern):
            call.ask(doubt("find", arg.text if arg.known else ""))
        expression.primaries.append((arg.text, value))
    return expression


def _may_hide_action(value: Arg, later: list[Arg]) -> bool:
    if value.text in _FIND_ACTIONS:
        return True  # As in `-name $empty -delete`, where the action is read as the value.
    if value.many and value.may_be_option:
        return not re.fullmatch(f"-[0-9{NUMBER}]+[a-zA-Z]?", value.text)
    # A value that expands to nothing makes the next word the value, and shifts all the rest.
    return value.many and any(arg.text.startswith(UNKNOWN) for arg in later)


def _read_command(call: Call, waiting: list[Arg]) -> list[Arg]:
    command: list[Arg] = []
    while waiting:
        arg = waiting.pop()
        if arg.text == ";":
            break
        if arg.text == "+" and command and "{}" in command[-1].text:
            command[-1] = replace(command[-1], many=True)
            break
        command.append(arg)
    # An unknown word may be the `;` that ends the command, and what follows it would be find's again.
    for index, arg in enumerate(command):
        may_end = not arg.known and not re.search(r"[^;+{}\ud800-\ud802]", arg.text)
        if may_end and (arg.many or any(later.may_be_option for later in command[index + 1 :])):
            call.ask(doubt("find", ""))
    return command


def _run_on(call: Call, runner: str, command: list[Arg], name: Arg) -> None:
    shell = call.shell.subshell()
    if runner.endswith("dir"):
        shell.scope.folders = frozenset({UNKNOWN})
    filled = [
        replace(name, many=arg.many)
        if arg.text == "{}"
        else replace(arg, text=arg.text.replace("{}", name.text))
        for arg in command
    ]
    reads = set(call.findings.unknown_reads)
    call.starts(filled, shell)
    if call.findings.unknown_reads != reads:
        call.findings.unknown_reads = reads | call.scope.folders


def _fd(call: Call) -> None:
    runners = [i for i, arg in enumerate(call.args) if arg.text in ("-x", "-X", "--exec", "--exec-batch")]
    parsed = _FD.check(call, call.args[: runners[0]] if runners else call.args)
    only = tuple(f"*.{extension.text}" for extension in parsed.values("-e --extension"))
    hidden = parsed.has("-H -u --hidden --unrestricted")
    call.lists(parsed.operands[1:] or [Arg(".")], only=only, hidden=hidden)
    if runners:
        command = call.args[runners[0] + 1 :]
        if any(arg.text == ";" or not arg.known for arg in command):
            call.ask(f"{call.name} may run more than one command")
        filled = [Arg(UNKNOWN) if "{" in arg.text else arg for arg in command]
        call.starts([*filled, ANY_WORDS])


def _searched_files(call: Call, parsed: Parsed) -> list[Arg]:
    call.shows(parsed.values("-f --file"))
    has_pattern = parsed.has("-e -f --regexp --file") or any(arg.many for arg in parsed.operands[:1])
    return parsed.operands if has_pattern else parsed.operands[1:]


def _grep(call: Call) -> None:
    """No option of grep writes, so what matters is which files it shows."""
    parsed = _GREP.parse(call.args)
    files = _searched_files(call, parsed)
    recursive = parsed.has("-r -R -d --recursive --dereference-recursive --directories")
    only = tuple(arg.text for arg in parsed.values("--include"))
    if not recursive:
        call.shows(files)
    elif parsed.has("-l -L -c -q --files-with-matches --files-without-match --count --quiet"):
        call.shows(files)
        call.lists(files or [Arg(".")], only=only)
    else:
        skip = tuple(arg.text for arg in parsed.values("--exclude --exclude-dir"))
        call.searches(files or [Arg(".")], only=only, skip=skip)
    counts = parsed.has("-c") and not parsed.has("-H -l -L --help --version") and not parsed.doubts
    if counts and not recursive and len(files) <= 1 and not any(arg.many for arg in call.args):
        call.prints(NUMBER)


def _rg(call: Call) -> None:
    parsed = _RG.check(call)
    if not parsed.has("--no-config"):
        call.steered_by("RIPGREP_CONFIG_PATH")
    patterns = [arg.text for arg in parsed.values("-g --glob --iglob")]
    only = [p.rpartition("/")[2] for p in patterns if not p.startswith("!")]
    only += [f"*.{kind.text}*" for kind in parsed.values("-t --type")]
    only = [choice for p in only for choice in _alternatives(p)]
    skip = tuple(p[1:] for p in patterns if p.startswith("!"))
    hidden = parsed.has("-. --hidden -u --unrestricted")
    roots = (parsed.operands if parsed.has("--files") else _searched_files(call, parsed)) or [Arg(".")]
    if parsed.has("--files -l -c -q --files-with-matches --files-without-match --count --quiet --type-list"):
        call.lists(roots, only=tuple(only), skip=skip, hidden=hidden)
        call.shows([] if parsed.has("--files") else roots)
    else:
        call.searches(roots, only=tuple(only), skip=skip, hidden=hidden)


def _alternatives(pattern: str) -> list[str]:
    match = re.fullmatch(r"([^{]*)\{([^{}]*)\}([^{]*)", pattern)
    return [match[1] + choice + match[3] for choice in match[2].split(",")] if match else [pattern]


RULES: dict[str, Rule] = {"find": _find, "fd fdfind": _fd, "grep egrep fgrep": _grep, "rg": _rg}
