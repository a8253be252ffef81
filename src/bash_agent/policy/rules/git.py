"""git only reads with certain subcommands and options, and in a repository that names no programs."""

import os
import re
from dataclasses import dataclass, replace

from bash_agent.policy.allowlist import MAYBE_NETWORK, NETWORK, names
from bash_agent.policy.arguments import Arg, shown
from bash_agent.policy.call import Call
from bash_agent.policy.needs import is_far
from bash_agent.policy.rules import git_repository
from bash_agent.policy.rules.options import Options, Parsed, Rule
from bash_agent.policy.secret_files import has_secret_name, may_match_secret

_GLOBAL = Options(
    "PvC:c:",
    "no-pager no-optional-locks literal-pathspecs no-replace-objects",
    {"--git-dir --work-tree --exec-path --config-env": "changes which settings and programs git uses"},
    in_order=True,
)
_HARMLESS_SETTING = re.compile(r"(?i)color\.\w+=\w+|core\.quotepath=\w+|core\.pager=(cat)?|log\.date=\w+")
_HARMLESS_VARIABLE = re.compile(
    r"GIT_(PAGER|(SEQUENCE_)?EDITOR|TERMINAL_PROMPT|OPTIONAL_LOCKS|ASKPASS|SSH\w*|SSL_\w+"
    r"|(AUTHOR|COMMITTER)_\w+|CONFIG_NOSYSTEM|MERGE_AUTOEDIT|PS1_\w+|LFS_\w+)"
)
_REFUSED = {
    "--output": "writes a file",
    "--ext-diff --textconv --show-signature -O --open-files-in-pager": "runs another program",
}
_HISTORY = Options(
    "0123456789abcEfFgimpPqrRstuvwWzeB::C::M::U::l::n:S:G:L:",
    """abbrev abbrev-commit after= all all-match ancestry-path author= author-date-order before= binary
    boundary branches cached cc check cherry cherry-mark cherry-pick children color color-moved color-words
    committer= compact-summary count date= date-order decorate diff-algorithm= diff-filter= dirstat
    dst-prefix= email exclude= exit-code extended-regexp find-copies find-renames first-parent fixed-strings
    follow format full-diff full-history full-index function-context graph grep= histogram ignore-all-space
    ignore-blank-lines ignore-cr-at-eol ignore-space-at-eol ignore-space-change ignore-submodules
    invert-grep left-only left-right max-count= max-parents merge-base merges min-parents minimal name-only
    name-status no-abbrev no-color no-commit-id no-decorate no-ext-diff no-index no-merges no-notes no-patch
    no-prefix no-renames no-textconv no-walk not numbered numstat objects oneline parents patch
    patch-with-stat patience perl-regexp pickaxe-all pickaxe-regex pretty quiet raw regexp-ignore-case
    relative relative-date remotes reverse right-only root shortstat simplify-by-decoration since= skip=
    source src-prefix= staged stat summary tags text topo-order unified until= walk-reflogs word-diff
    word-diff-regex=""",
    _REFUSED,
)
_REF_FILTERS = (
    "list sort= format= contains no-contains merged no-merged points-at= color no-color column ignore-case"
)
_LISTS = "-l --list --contains --no-contains --merged --no-merged --points-at"


@dataclass(frozen=True)
class Subcommand:
    options: Options | None = None
    """None if no option makes it write."""
    max_operands: int | None = None
    unless: str = ""
    """Options, such as `--list`, with which it only reads however many operands it has."""
    otherwise: str = ""
    shows: bool = False


_READERS = {
    "log show diff diff-tree diff-index diff-files whatchanged rev-list": Subcommand(_HISTORY, shows=True),
    "shortlog": Subcommand(replace(_HISTORY, short="0123456789cens")),
    "rev-parse merge-base show-ref ls-tree count-objects check-ignore check-attr name-rev cherry show-branch "
    "version var": Subcommand(),
    "status": Subcommand(
        Options(
            "bsvzu::", "short branch porcelain long verbose untracked-files ignored show-stash no-renames"
        )
    ),
    "ls-files": Subcommand(
        Options(
            "cdikmostuvzx:",
            "cached deleted modified others ignored stage unmerged exclude= exclude-standard directory eol "
            "full-name error-unmatch no-empty-directory",
        )
    ),
    "blame annotate": Subcommand(
        Options(
            "bcefklnpstwC::M::L:",
            "porcelain line-porcelain date= show-email show-name since= abbrev",
            _REFUSED,
        ),
        shows=True,
    ),
    "cat-file": Subcommand(Options("epst", "batch-check batch-all-objects", _REFUSED), shows=True),
    "grep": Subcommand(
        Options(
            "0123456789acEFGhHiIlLnopPqvwWzA:B:C:e:m:",
            "cached count ignore-case line-number name-only files-with-matches word-regexp extended-regexp "
            "fixed-strings perl-regexp heading break color no-color and or not invert-match untracked",
            _REFUSED,
        ),
        shows=True,
    ),
    "describe": Subcommand(
        Options("", "all tags always long abbrev contains match= exact-match dirty first-parent")
    ),
    "for-each-ref": Subcommand(Options("", f"count= {_REF_FILTERS}")),
    "branch": Subcommand(
        Options(
            "ailrv",
            f"all remotes verbose show-current abbrev no-abbrev {_REF_FILTERS}",
            {"-d -D --delete": "deletes a branch", "-m -M --move": "renames a branch"},
            deleting="-d -D --delete",
        ),
        0,
        _LISTS,
        "creates a branch",
    ),
    "tag": Subcommand(
        Options("iln::", _REF_FILTERS, {"-d --delete": "deletes a tag"}, deleting="-d --delete"),
        0,
        _LISTS,
        "creates a tag",
    ),
    "config": Subcommand(
        Options(
            "lz",
            "get get-all get-regexp list global system local show-origin show-scope name-only null bool int",
            in_order=True,  # `git config a.b --get` stores the text "--get".
        ),
        1,
        "--get --get-all --get-regexp",
        "changes a setting",
    ),
    "symbolic-ref": Subcommand(Options("q", "short quiet"), 1, otherwise="changes a reference"),
    "remote": Subcommand(Options("v", "verbose"), 0, otherwise="changes or contacts a remote"),
    "reflog": Subcommand(_HISTORY, 0, otherwise="may erase history"),
}
_READERS_BY_NAME = {name: rule for group, rule in _READERS.items() for name in group.split()} | {
    "stash list": Subcommand(_HISTORY),
    "stash show": Subcommand(_HISTORY),
    "reflog show": Subcommand(_HISTORY),
    "remote get-url": Subcommand(Options("", "push all")),
    "worktree list": Subcommand(Options("vz", "porcelain")),
    "submodule status": Subcommand(Options("", "cached")),
    "notes list": Subcommand(Options()),
    "config get": Subcommand(Options("", "all global local")),
    "config list": Subcommand(Options("", "global local show-origin")),
}
_GRANTABLE = {
    "add": (Options("Auv", "all update verbose"), "stages changes"),
    "commit": (Options("aqsm:", "all quiet signoff message="), "records a commit"),
}
_KEEP_SEPARATOR = names("log show diff grep status ls-files")
_CONTACTS = names("push pull fetch clone ls-remote send-email submodule lfs")
_MAY_NAME_A_FOLDER = names("push pull fetch clone")
_EFFECTS = {
    "checkout restore switch": "may overwrite changes in the working files",
    "reset": "moves the branch, and may discard changes",
    "clean": "deletes untracked files",
    "rm": "deletes files",
    "stash": "sets changes aside, or brings back or drops earlier ones",
    "push": "sends commits to another repository",
    "pull fetch clone": "downloads from another repository",
    "merge rebase cherry-pick revert am apply": "changes the working files and the history",
}


def _git(call: Call) -> None:
    parsed = _GLOBAL.check(call)
    for setting in parsed.values("-c"):
        if not _HARMLESS_SETTING.fullmatch(setting.text):
            call.findings.changes_meaning(f"git -c {setting} may start another program")
    if not parsed.operands:
        return
    if parsed.has("--help"):
        call.ask("git --help starts a viewer")
    folder = os.path.join(".", *(arg.text for arg in parsed.values("-C")))
    name, args = parsed.operands[0].text, parsed.operands[1:]
    if args and f"{name} {args[0].text}" in _READERS_BY_NAME:
        name, args = f"{name} {args[0].text}", args[1:]
    _note_needs(call, name, args, folder)
    if name in _READERS_BY_NAME:
        _check_reader(call, name, args, folder)
        if reason := _hazard(call, folder):
            call.ask(reason)
    elif name in _GRANTABLE:
        options, effect = _GRANTABLE[name]
        own = options.parse(args)
        has_message = name != "commit" or own.has("-m --message")
        here = call.scope.paths(folder) == [os.path.join(call.scope.facts.cwd, ".")]
        narrow = here and has_message and not own.doubts and not _hazard(call, folder, committing=True)
        call.ask(f"git {name} {effect}", kind=call.kind(f"git {name}", f"git {name}") if narrow else None)
        call.shows(own.operands)
    else:
        effect = next((text for group, text in _EFFECTS.items() if name in group.split()), "may change files")
        seems_near = name in _MAY_NAME_A_FOLDER and f"git {name}" not in call.findings.clients
        call.ask(
            f"git {shown(name)} {effect}",
            beyond=MAYBE_NETWORK if seems_near else NETWORK if name in _CONTACTS else "",
            deletes=name in ("clean", "rm"),
        )


def _check_reader(call: Call, name: str, args: list[Arg], folder: str) -> None:
    rule = _READERS_BY_NAME[name]
    if rule.options is None:
        if args[:1] == [Arg("--help")]:
            call.ask("git --help starts a viewer")
        return
    parsed = rule.options.check(call, args, name=f"git {name}")
    operands = parsed.operands
    too_many = rule.max_operands is not None and (
        len(operands) > rule.max_operands or any(a.many for a in operands)
    )
    is_verb = name == "config" and any("." not in arg.text for arg in operands)
    if (too_many or is_verb) and not parsed.has(rule.unless) and not parsed.doubts:
        contacts = name == "remote" and operands[0].text in ("show", "update", "prune")
        call.ask(f"git {name} {rule.otherwise}", beyond=NETWORK if contacts else "")
        if name == "config":
            _note_config_file(call, parsed)
            call.findings.changes_meaning("git settings can change what later commands do")
    # Some subcommands drop the `--` and pass the rest on to `git log` or `git diff`.
    if name not in _KEEP_SEPARATOR and not parsed.doubts and any(arg.may_be_option for arg in operands):
        call.ask(f"git {name} may take a word after -- for an option")
    if parsed.has("--help") or any(re.search(r"%G|%\(signature", arg.text) for arg in args):
        call.ask(f"git {name} starts another program for this")
    if rule.shows:
        _check_shown(call, name, parsed, folder)
    elif name == "ls-files":
        only = (
            tuple(os.path.basename(arg.text) for arg in operands)
            if all("*" in a.text for a in operands)
            else ()
        )
        call.lists([Arg(folder)], only=only)


def _check_shown(call: Call, name: str, parsed: Parsed, folder: str) -> None:
    operands = parsed.operands[1:] if name == "grep" and not parsed.has("-e") else parsed.operands
    if parsed.has("--no-index --untracked"):
        call.searches([Arg(os.path.join(folder, arg.text)) for arg in operands] or [Arg(folder)])
    if name in ("log", "rev-list") and not parsed.has(
        "-p -u -L -c -U --patch --cc --unified --patch-with-stat"
    ):
        return
    for arg in [*operands, *parsed.values("-L")]:
        path = re.split(r"[:)]", arg.text)[-1]
        if has_secret_name(path) or ("*" in path and path.strip("*") and may_match_secret(path)):
            call.findings.secret(f"reads the secret file {shown(path)}")
            call.needs("secrets", shown(path))  # The sandbox cannot hide what the history holds.
        else:
            call.shows([Arg(os.path.join(folder, path))])


def _hazard(call: Call, folder: str, *, committing: bool = False) -> str:
    for name, value in {**call.scope.facts.variables, **call.scope.assigned}.items():
        if (
            name.startswith("GIT_")
            and value not in ("", "/dev/null")
            and not _HARMLESS_VARIABLE.fullmatch(name)
        ):
            return f"{name} is set, and can change what git runs or writes"
    for path in call.scope.paths(folder):
        if not call.scope.on_disk(path):
            return "the repository's settings cannot be checked, and could make git start a program"
        if reason := git_repository.hazard(path, committing=committing):
            return reason
    return ""


# What a git command plainly needs beyond the sandbox.

_TRANSFER = Options("b:o:c:j:", "branch= depth= origin= config= jobs= filter= reference=")
_OTHER_TRANSFERS = ("lfs fetch", "lfs pull", "lfs push", "submodule add", "submodule update", "remote update")
_CHANGES_REPOSITORY = names("add commit checkout switch restore reset merge rebase pull fetch rm mv")


def _note_needs(call: Call, name: str, args: list[Arg], folder: str) -> None:
    operands = _TRANSFER.parse(args).operands
    if name in _CHANGES_REPOSITORY and call.scope.finds(os.path.join(folder, ".git")):
        call.changes([Arg(folder)])
    if name == "clone" and operands:
        call.changes([Arg(os.path.join(folder, operands[1].text if len(operands) > 1 else "."))])
        if _is_served(operands[0].text):
            call.needs("hosts", "git clone")
    elif operands and f"{name} {operands[0].text}" in _OTHER_TRANSFERS:
        call.needs("hosts", f"git {name}")
    elif name in ("push", "pull", "fetch", "ls-remote") and Arg("--help") not in args:
        _note_transfer(call, name, operands[0].text if operands else "origin", folder)


def _note_config_file(call: Call, parsed: Parsed) -> None:
    """A change to the repository's own is judged by what it says, once it is made."""
    files = {"--global": f"{call.scope.get('HOME')}/.gitconfig", "--system": "/etc/gitconfig"}
    call.changes([Arg(file) for option, file in files.items() if parsed.has(option)])


def _is_served(url: str) -> bool:
    """By a server, also on this machine."""
    return is_far(url) or url.startswith(("http://", "https://", "ssh://", "git://"))


def _note_transfer(call: Call, name: str, remote: str, folder: str) -> None:
    path = call.scope.only_path(folder)
    urls = git_repository.remote_urls(os.path.realpath(path)) if path and call.scope.on_disk(path) else {}
    url = urls.get(remote, remote).removeprefix("file://")
    # A bare name with no URL yet is a remote, and nearly every remote is on another machine.
    if _is_served(url) or (remote not in urls and not set("/:.").intersection(url)):
        call.needs("hosts", f"git {name}")
    elif name == "push" and ":" not in url:
        call.changes([Arg(os.path.join(folder, url))])


RULES: dict[str, Rule] = {"git": _git}
