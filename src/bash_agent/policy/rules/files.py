"""Programs that list, create, move and delete files."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from bash_agent.policy import denylist
from bash_agent.policy.arguments import NUMBER, PLAIN, Arg
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Reader, Rule

_FLAGS_ONLY = Options()
_TREE = Options(
    "aAcCdDfFghiJlnNpqQrsStuUvxXL:I:P:",
    "dirsfirst filesfirst noreport prune du si inodes device gitignore matchdirs ignore-case charset= "
    "filelimit= sort= timefmt=",
    {"-o -R": "writes files"},
)


def _listed(args: list[Arg]) -> str:
    texts = list(dict.fromkeys(map(str, args)))
    if not args or not all(arg.known or arg.pattern for arg in args):
        return "files"
    return texts[0] + (f" and {len(texts) - 1} more" if len(texts) > 1 else "")


def _ls(call: Call) -> None:
    parsed = _FLAGS_ONLY.parse(call.args)
    hidden, recursive = parsed.has("-a -A -f --all --almost-all"), parsed.has("-R --recursive")
    call.lists(parsed.operands or [Arg(".")], hidden=hidden, recursive=recursive)


def _tree(call: Call) -> None:
    _TREE.check(call)
    # Unlike getopt, tree reads `-Lo 2 out` as two options with a value each.
    if any(re.match(r"-[A-Za-z]*[LIP](?![0-9]*$)", arg.text) for arg in call.args):
        call.ask("tree may read these joined options as one that writes a file")


def _stat(call: Call) -> None:
    words = [arg.text for arg in call.args]
    if "".join(words[:-1]) in ("-c%s", "-c%Y", "-f%z", "-f%m", "--format=%s") and not (
        call.args[-1].many or call.args[-1].may_be_option
    ):
        call.prints(NUMBER)


def _realpath(call: Call) -> None:
    args = call.args[1:] if call.name == "readlink" and call.args[:1] == [Arg("-f")] else call.args
    if len(args) == 1 and not args[0].may_be_option and (call.name == "realpath" or args != call.args):
        paths = call.scope.paths(args[0].text)
        exact = (
            len(paths) == 1 and not args[0].many and call.scope.on_disk(paths[0]) and os.path.exists(paths[0])
        )
        call.prints(os.path.realpath(paths[0]) if exact else PLAIN)


def _remove(call: Call) -> None:
    parsed = _FLAGS_ONLY.parse(call.args)
    recursive = parsed.has("-r -R") or any("--recursive".startswith(name) for name, _ in parsed.options)
    for target in {arg.covers or arg.text: arg for arg in parsed.operands}.values():
        # `find -exec rm` names every file in the tree, so it empties the tree without -r.
        if recursive or (target.covers and not target.pattern):
            denylist.check_wipe(target, call.scope, call.findings, action="delete")
        if call.name == "shred":
            denylist.check_overwrite(target, call.scope, call.findings)
    call.changes(parsed.operands, follow=False)
    call.ask(
        f"deletes {_listed(parsed.operands)}" + (", with all that is inside" if recursive else ""),
        deletes=True,
    )


def _sources(call: Call) -> list[Arg]:
    parsed = Options("t:S:", "target-directory=").parse(call.args)
    return parsed.operands if parsed.has("-t --target-directory") else parsed.operands[:-1]


def _destination(call: Call) -> list[Arg]:
    parsed = Options("t:S:m:o:g:", "target-directory=").parse(call.args)
    return parsed.values("-t --target-directory") or parsed.operands[1:][-1:]


def _move(call: Call) -> None:
    sources = _sources(call)
    for source in sources:
        # `mv ~/* ~/old` is ordinary tidying, so only moving the home folder itself is denied.
        denylist.check_wipe(
            source, call.scope, call.findings, action="move away", spare_home=not source.covers
        )
    call.changes(sources, follow=False)
    call.changes(_destination(call))
    call.opens(sources)  # A secret file could be read unasked once it has another name.
    call.ask(f"moves {_listed(sources)}, and may overwrite files")


def _copy(call: Call) -> None:
    parsed = Options("nvp").parse(call.args)
    sources, target = _sources(call), (parsed.operands or [Arg("")])[-1]
    call.shows(sources)
    call.changes(_destination(call))
    denylist.check_overwrite(target, call.scope, call.findings)
    path = call.own_path(target)
    if path and len(sources) == 1 and not parsed.doubts and not os.path.lexists(path):
        call.ask(
            f"copies {sources[0]} to the new file {target}", kind=call.kind("create", "creating new files")
        )
    else:
        call.ask(f"copies {_listed(sources)}, and may overwrite files")


def _change_attributes(call: Call) -> None:
    parsed = _FLAGS_ONLY.parse(call.args)
    if parsed.has("-R --recursive"):
        for target in parsed.operands:
            denylist.check_wipe(
                target, call.scope, call.findings, action="change access to", spare_home=False
            )
    call.changes(parsed.operands[1:])
    call.ask(f"changes the {'permissions' if call.name == 'chmod' else 'owner'} of files")


def _operands(call: Call) -> list[Arg]:
    return Options("s:r:").parse(call.args).operands


@dataclass(frozen=True)
class Creator:
    """The rule for a program that destroys nothing, and so may be granted inside the current folder."""

    options: Options
    reason: str
    action: str

    def __call__(self, call: Call) -> None:
        parsed = self.options.parse(call.args)
        narrow = not parsed.doubts and not parsed.late_options and all(map(call.own_path, parsed.operands))
        kind = call.kind(call.name, self.action) if narrow else None
        if not parsed.doubts:
            call.changes([arg for arg in parsed.operands if not call.scope.finds(arg.text, os.path.isdir)])
        call.ask(f"{call.name} {self.reason} {_listed(parsed.operands)}", kind=kind)


@dataclass(frozen=True)
class Writer:
    reason: str
    targets: Callable[[Call], list[Arg]] = lambda _: []
    deletes: bool = False

    def __call__(self, call: Call) -> None:
        call.changes(self.targets(call), follow=False)
        call.opens(_FLAGS_ONLY.parse(call.args).operands)
        call.ask(f"{call.name} {self.reason}", deletes=self.deletes)


RULES: dict[str, Rule] = {
    "du df namei lsattr getfacl mountpoint locate mdls": Reader(),
    "file": Reader(
        Options(
            "bchiIkLNnrs0EF:f:e:",
            "brief mime mime-type mime-encoding dereference no-dereference keep-going no-pad extension "
            "special-files separator= files-from= print0 raw",
            {"-C --compile": "writes a file", "-z -Z --uncompress": "runs other programs"},
        )
    ),
    "tree": _tree,
    "ls dir vdir": _ls,
    "stat": _stat,
    "readlink realpath": _realpath,
    "rm shred unlink": _remove,
    "mv": _move,
    "cp": _copy,
    "chmod chown chgrp": _change_attributes,
    "mkdir": Creator(Options("pv", "parents verbose"), "creates", "creating folders"),
    "touch": Creator(Options("acm"), "creates or updates", "touching files"),
    "rmdir": Writer("deletes empty folders", _operands, deletes=True),
    "ln link": Writer("creates links", _destination),
    "mktemp mkfifo": Writer("creates a file"),
    "split csplit": Writer("writes the pieces to files"),
    "truncate": Writer("changes the size of files, which can delete their content", _operands, deletes=True),
    "patch dos2unix unix2dos sponge": Writer("edits files in place"),
    "install ditto": Writer("copies files, and may overwrite others", _destination),
}
