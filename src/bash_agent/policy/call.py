"""One program with its arguments, and the things that a rule can report about it."""

import os
import re
from dataclasses import dataclass
from typing import Protocol

from bash_agent.core import Grant, Need
from bash_agent.policy import denylist, secret_files
from bash_agent.policy.allowlist import PROCESSES, SYSTEM
from bash_agent.policy.arguments import PIPE, UNKNOWN, Arg, shown
from bash_agent.policy.findings import FileListing, Findings
from bash_agent.policy.lookup import Lookup
from bash_agent.policy.needs import Wanted, refused_path
from bash_agent.policy.scope import Scope

_SINKS = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2", PIPE)
_MOST_TARGETS = 200
# Read-only commands run under Landlock, which hides these files, so reading them needs approval instead.
_OTHER_PROCESS = re.compile(
    r"/+proc/+(?!self/|thread-self/)[^/]+/+(fd|fdinfo|cwd|exe|root|s?maps|mem|io|ns)\b"
)


@dataclass(frozen=True)
class PrintedText:
    """What is known about the text that a command prints."""

    item: Arg
    separator: str = ""
    """If not empty, the text is any number of such items, each ended by this character."""


NOTHING_KNOWN = PrintedText(Arg(UNKNOWN))


class Shell(Protocol):
    """What a rule may ask of the `Walker`."""

    scope: Scope
    findings: Findings
    lookup: Lookup

    @property
    def in_function(self) -> bool: ...
    def subshell(self) -> "Shell": ...
    def source(self, text: str) -> None: ...
    def run(self, args: list[Arg], stdin: PrintedText, *, builtins: bool) -> PrintedText: ...


@dataclass
class Call:
    name: str
    args: list[Arg]
    shell: Shell
    stdin: PrintedText
    output: PrintedText = NOTHING_KNOWN

    @property
    def scope(self) -> Scope:
        return self.shell.scope

    @property
    def findings(self) -> Findings:
        return self.shell.findings

    def ask(self, reason: str, *, kind: Grant | None = None, beyond: str = "", deletes: bool = False) -> None:
        self.findings.ask(reason, kind=kind, beyond=beyond, deletes=deletes)

    def needs(self, kind: Wanted, subject: str) -> None:
        if kind == "hosts":
            self.findings.clients.append(subject)
        else:
            self.findings.needs.append(Need(kind, subject))

    def changes(self, targets: list[Arg], *, follow: bool = True) -> None:
        """Report that the program is sure to change these paths. Without `follow`, a link itself."""
        for target in targets[:_MOST_TARGETS]:
            if path := refused_path(target, self.scope, follow=follow):
                self.needs("files", path)

    def prints(self, text: str) -> None:
        self.output = PrintedText(Arg(text))

    def starts(self, args: list[Arg], shell: Shell | None = None, stdin: PrintedText = NOTHING_KNOWN) -> None:
        """Report that the program runs another, and judge that one too."""
        if args:
            (shell or self.shell.subshell()).run(args, stdin, builtins=False)

    def steered_by(self, *variables: str) -> None:
        """Report that the program takes options or helper programs from these variables."""
        for name in variables:
            if self.scope.assigned.get(name, self.scope.facts.variables.get(name)):
                self.ask(f"{name} is set, and can make {self.name} write files or run programs")

    def inspects(self, paths: list[Arg]) -> None:
        for path in paths:
            if any(map(_OTHER_PROCESS.match, self.scope.paths(path.pattern or path.text))):
                self.ask("looks into another process", beyond=PROCESSES)

    def shows(self, paths: list[Arg]) -> None:
        """Report that the program prints the content of these files."""
        self.inspects(paths)
        for path in paths:
            secret_files.check_read(path, self.scope, self.findings)

    def opens(self, paths: list[Arg]) -> None:
        """Like `shows` for a program that prints little of a file, so only known names are checked."""
        self.shows([path for path in paths if path.known])

    def lists(
        self,
        roots: list[Arg],
        *,
        only: tuple[str, ...] = (),
        skip: tuple[str, ...] = (),
        hidden: bool = True,
        recursive: bool = True,
    ) -> None:
        """Report that the program prints the names of files under these folders, for another to read."""
        for root in roots:
            paths = self.scope.paths(root.text)
            self.findings.listings += [FileListing(path, only, skip, hidden, recursive) for path in paths]

    def searches(
        self, roots: list[Arg], *, only: tuple[str, ...] = (), skip: tuple[str, ...] = (), hidden: bool = True
    ) -> None:
        """Report that the program prints the content of files under these folders."""
        self.shows(roots)
        listings = [
            FileListing(path, only, skip, hidden) for root in roots for path in self.scope.paths(root.text)
        ]
        secret_files.check_listings(listings, self.scope, self.findings)

    def writes(self, target: Arg, *, append: bool = False) -> None:
        if target.text in _SINKS:
            return
        denylist.check_overwrite(target, self.scope, self.findings)
        path = self.own_path(target)
        if target.text.startswith(("/proc/", "/sys/")):
            self.ask(f"changes the kernel setting {target}", beyond=SYSTEM)
            if not target.text.startswith("/proc/self/"):
                self.needs("outside", shown(target.text))
            return
        self.changes([target])
        if path and not os.path.lexists(path):
            self.ask(f"creates {target}", kind=self.kind("create", "creating new files"))
        elif path and append and os.path.isfile(path):
            self.ask(
                f"appends to {target}", kind=Grant("kind", f"append {path}", label=f"appending to {path}")
            )
        else:
            verb = "appends to" if append else "overwrites" if path else "writes to"
            self.ask(f"{verb} {target if target.known else 'a file whose name is not known yet'}")

    def own_path(self, target: Arg) -> str | None:
        """The real path of an ordinary name inside the current folder, which a grant may cover."""
        paths = self.scope.paths(target.text)
        if len(paths) != 1 or target.pattern or not self.scope.on_disk(paths[0]):
            return None
        path, folder = os.path.realpath(paths[0]), os.path.realpath(self.scope.facts.cwd)
        inside = path.removeprefix(folder)
        # Hidden files hold settings and hooks, and a name with a dash can become an option.
        return path if path.startswith(folder + "/") and not re.search(r"/[.-]", inside) else None

    def kind(self, subject: str, action: str) -> Grant | None:
        """A grant that holds in the current folder and below."""
        if self.scope.facts.remote:
            return None
        folder = os.path.realpath(self.scope.facts.cwd)
        return Grant("kind", subject, folder, f"{action} in {shown(folder)}")
