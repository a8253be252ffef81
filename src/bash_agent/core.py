"""The types that state the design. Read this file first.

A model calls a tool. That is an `Action`, and on its way through the gate it becomes:

    Request     the action, whose it is, and what earlier answers and tries have made of it
    Judgement   the guard's verdict, from reading the command
    Effect      what a rehearsal saw: `Change`s to files, `Impact`s beyond them, and `Caveat`s on the rest
    Proposal    those three, with the rule that approves them, if one does
    Answer      what a person says where none does

It then runs, within a `SandboxSpec` if it is confined, and undo records the `Change`s that it really made.
Or it runs in a `Draft`, whose changes wait.
`gate/interface.py` has the steps of that way, and `events.py` what is reported along it.

All of these are plain data, which can be stored or sent to another machine. Changes and caveats become
sentences only in `wording`.
"""

import json
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

BASH_TOOL = "exec_bash_command"
DEFAULT_OUTPUT_BYTES = 12_000

# What the guard finds.

GrantSort = Literal["words", "kind", "program", "path", "host", "keys", "secret"]
"""`words` lets commands that start so run unasked, and `kind` a use such as creating files. `program`, which
only version 1 made, just adds a program to the allowlist. The others widen the sandbox, and never lift it: by
a `path` to change, a `host` to reach, `keys` to sign with, or a `secret` file to sign in with."""


@dataclass(frozen=True)
class Grant:
    sort: GrantSort
    subject: str
    """The words as bash would quote them, a kind, a program's name or resolved path, a host, ssh or gpg."""
    folder: str = ""
    """For a grant that concerns files, the path at and below which it holds. Otherwise empty."""
    label: str = field(default="", compare=False)
    project: str = ""
    """For a kept grant, the one workspace in which it holds. Empty if it holds in all."""

    @property
    def keeps_the_sandbox(self) -> bool:
        return self.sort in ("path", "host", "keys", "secret")

    def covers(self, wanted: "Grant") -> bool:
        if (self.sort, self.subject) != (wanted.sort, wanted.subject):
            return False
        return self.folder == wanted.folder or (
            bool(self.folder) and wanted.folder.startswith(self.folder + "/")
        )


class Verdict(StrEnum):
    """From the mildest to the strictest."""

    READ_ONLY = "read_only"
    CONFIRM = "confirm"
    UNLISTED = "unlisted"
    DENIED = "denied"


NeedKind = Literal["network", "secrets", "files", "outside"]


@dataclass(frozen=True)
class Need:
    """Something that a command plainly needs and the sandbox does not give."""

    kind: NeedKind
    subject: str = ""
    """The secret file, the absolute path that is changed, or else the program, such as `pip install`."""


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    """One short line in plain words."""
    programs: tuple[str, ...] = ()
    unlisted: tuple[str, ...] = ()
    """Programs off the allowlist, as written."""
    grants: tuple[Grant, ...] = ()
    """What the answer `a` would add. Empty when `a` must not be offered."""
    granted: bool = False
    """Grants and `trust` cover every part, so it runs unasked."""
    beyond_files: tuple[str, ...] = ()
    """Effects that undo cannot reach and a sandbox would break."""
    sensitive: bool = False
    """Reads a secret file, or changes what later commands mean."""
    parses: bool = True
    """False only for invalid bash."""
    needs: tuple[Need, ...] = ()
    """Why it is no use trying the command in the sandbox."""
    clients: tuple[str, ...] = ()
    """Its parts that will want some host, such as `pip install`. The sandbox asks when they do."""
    rest: Verdict | None = None
    """If leading words cover only some of its programs, the verdict on the other parts."""
    altered: tuple[str, ...] = ()
    """What the command's text hides, because earlier ones left it: "git is a shell function"."""
    needs_trust: bool = False
    """No mode lets it run unasked, only `trust` or a grant."""

    @property
    def only_reads(self) -> bool:
        return self.verdict is Verdict.READ_ONLY


# What a command does.


@dataclass(frozen=True)
class Detail:
    """One respect in which a path differs. Content, attributes and date have no `old` and `new`."""

    aspect: Literal["content", "type", "mode", "owner", "target", "attributes", "date"]
    old: str = ""
    new: str = ""


@dataclass(frozen=True)
class Fact:
    """One thing that happens to a repository, or in an `Impact`. `wording/` lists the kinds."""

    kind: str
    name: str = ""
    number: int = 0
    items: tuple[str, ...] = ()
    """Such as the packages, or the first of the commits."""


@dataclass(frozen=True)
class Table:
    """How a table's rows differ. `rows` is how many it had before."""

    name: str
    rows: int = 0
    added: int = 0
    removed: int = 0
    changed: int = 0


@dataclass(frozen=True)
class Impact:
    """What a command does in a database, on a git remote or to the system's packages."""

    kind: str
    """`sqlite`, or the name of a kind in `beyond/`."""
    place: str = ""
    """Which one. It never holds a password."""
    tables: tuple[Table, ...] = ()
    facts: tuple[Fact, ...] = ()
    caveats: tuple["Caveat", ...] = ()
    """What is not known of it, and how far undo reaches."""
    can_save: bool = False
    """Undo reaches it only if it is saved first, which the user has to ask for."""


@dataclass(frozen=True)
class Hunk:
    """A run of changed lines with their context. Lines are counted from 0."""

    old_start: int
    old_count: int
    new_start: int
    new_count: int
    lines: tuple[str, ...]
    """Each starts with its sign in a unified diff."""


@dataclass(frozen=True)
class Diff:
    """How one file's content changes."""

    hunks: tuple[Hunk, ...] = ()
    missing: Literal["binary", "unread", "skipped", "secret"] | None = None
    """Why there are no hunks. Files past a preview's limit on their number are `skipped`."""
    lines_left_out: int = 0
    added_left_out: int = 0
    removed_left_out: int = 0
    has_clipped_lines: bool = False
    texts: tuple[str, str] | None = None
    """The whole file before and after, for an editor to compare."""
    rows: tuple[str, ...] = ()
    """In place of hunks, a few of a database's rows, masked. Each starts with a sign, as in a hunk."""


ChangeKind = Literal["created", "modified", "deleted", "moved"]
Role = Literal["", "git", "hook", "config", "cache", "ignored", "recoverable", "uncommitted"]
"""`git` is git's own bookkeeping, and `hook` and `config` are what steers git. `cache` and `ignored` are
generated. What is `recoverable` was rebuilt, or is held by git; what is `uncommitted` is not."""


@dataclass(frozen=True)
class Change:
    """One difference between a tree before a command and after it."""

    kind: ChangeKind
    path: str
    """Absolute, with the symlinks in its folder resolved."""
    source: str | None = None
    """Where a moved file was."""
    overwrites: bool = False
    """A move that destroys a file."""
    size: int | None = None
    """Of what is lost, if the change `is_loss`; otherwise the new size."""
    is_folder: bool = False
    details: tuple[Detail, ...] = ()
    replaced: bool = False
    """A modified file of whose old content nothing much is left, as after `cp b a` or `> a`."""
    role: Role = ""
    root: str = ""
    """The git directory, or the topmost generated path, that gives it its role."""
    facts: tuple[Fact, ...] = ()
    """What happened in the git directory `root`. One of its changes carries them all."""
    diff: Diff | None = field(default=None, repr=False, compare=False)
    impact: Impact | None = None
    """On the SQLite database that it is, or whose log it is. Its place is that database's path."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.source) if self.source else (self.path,)

    @property
    def existing_paths(self) -> tuple[str, ...]:
        """Those at which something was before."""
        if self.source:
            return (self.source, self.path) if self.overwrites else (self.source,)
        return () if self.kind == "created" else (self.path,)

    @property
    def aspects(self) -> set[str]:
        return {detail.aspect for detail in self.details}

    @property
    def is_loss(self) -> bool:
        return self.kind == "deleted" or self.overwrites or self.replaced

    @property
    def is_rewritten(self) -> bool:
        """A file that stays a file, with other content."""
        return self.kind == "modified" and "content" in self.aspects


@dataclass(frozen=True)
class Caveat:
    """A fact about how far a preview, the sandbox or undo reaches. `wording/caveats.py` lists the kinds."""

    kind: str
    subjects: tuple[str, ...] = ()
    """Mostly absolute paths, or the names of programs."""
    number: float = 0
    """Bytes, seconds or a process's id."""
    causes: tuple["Caveat", ...] = ()
    needs: tuple[Need, ...] = ()


@dataclass(frozen=True)
class SandboxSpec:
    """The limits of one confined command, filled in by three stages. Paths are absolute.

    A proposal sets what the user is told of: the first six fields. `Guarding` adds what must
    be protected at the moment that the command runs, and `Sandbox.launch` derives the mounts from both.
    """

    network: bool = False
    """It shares the machine's whole network, in place of reaching allowed hosts through the proxy."""
    secrets: tuple[str, ...] = ()
    """The secret files that it may read. One in the workspace stands for all there."""
    paths: tuple[str, ...] = ()
    """What it may change although that is outside the workspace, or guarded inside.
    `FOLDER/*` stands for new entries there, other than hidden ones."""
    folders: tuple[str, ...] = ()
    """Those that it may change as it does the workspace, and that are guarded alike."""
    guarded: bool = True
    """False under `--sandbox` after a yes: it may then read all, and change all of the workspace."""

    is_drafted: bool = False
    """It runs in a draft, so that no real file changes."""

    read_only: tuple[str, ...] = ()
    """What it may not change inside a writable folder, such as a home folder's dotfiles."""
    for_git: tuple[str, ...] = ()
    """The rest of the repositories that hold its folders, which only git and what git starts may change."""
    steers_git: tuple[str, ...] = ()
    """Hooks and config files. What it does to them is judged when it returns, so its jobs may not."""
    hidden: tuple[str, ...] = ()
    """Secret files and folders, which are covered with blank ones."""
    secret_patterns: tuple[str, ...] = ()
    """For secrets that nobody has listed: a regex for their names and one for exempt paths, or neither."""
    copies: tuple[tuple[str, str], ...] = ()
    """Files that it sees with other content, such as a login file with only its hosts' logins."""
    logins: tuple[str, ...] = ()
    """Those of the copies whose real content it asks for when it opens them."""

    writable: tuple[str, ...] = ()
    """The real folders that are mounted writable, among them those that hold `paths`."""
    layers: tuple[tuple[str, str], ...] = ()
    """Folders whose changes stay in the sandbox, the caches and $TMPDIR, each with what it sees there."""
    name_servers: tuple[str, ...] = ()
    """The addresses at which the proxy answers for names."""
    tmp: str = ""
    """The folder that it sees as /tmp."""
    shown_in_tmp: tuple[str, ...] = ()
    """The names of the real /tmp's entries that show there, read-only."""
    pinned: tuple[str, ...] = ()
    """Folders that it may not rename or remove, because bash-agent's own files lie below them."""
    must_nest: bool = False
    """It may not run without a user namespace of its own, which makes up for a missing Landlock."""
    draft: str = ""
    """The folder of its draft."""
    draft_layers: tuple[tuple[str, str], ...] = ()
    """The folders that the draft covers, in the order of their upper layers, each with what it sees there."""
    draft_room: int = 0
    """The bytes that the draft may still take."""
    drafted_caches: tuple[str, ...] = ()
    """Those whose changes go into the draft, because they hold a tool that is being installed."""
    locked: tuple[str, ...] = ()
    """Names on the way to bash-agent's own files, which a draft may neither make nor replace."""
    linked_secrets: tuple[tuple[int, int, int], ...] = ()
    """Set only by a rehearsal: the inode, size and date of each hidden file that has other hard links."""


@dataclass(frozen=True)
class Draft:
    """Commands that ran where nothing is real, and whose changes wait to be applied or discarded."""

    id: str
    workspace: str
    conversation: str = ""
    time: float = 0
    turns: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    """The first that changed files."""
    ending: Literal["", "applied", "discarded"] = ""
    picked: tuple[str, ...] = ()
    """The files and folders that were applied ahead of the rest."""

    changes: tuple[Change, ...] = ()
    """This and what follows are filled in only when the draft is read."""
    runs_later: tuple[str, ...] = ()
    """Those of the changed paths that will run without anyone starting them, such as hooks."""
    caveats: tuple[Caveat, ...] = ()
    stamp: str = ""
    """Differs once the changes do, so that a yes covers only what was shown."""


@dataclass(frozen=True)
class Effect:
    """What an action is expected to do, and how far it is protected."""

    workspace: str
    previewed: bool = False
    changes: tuple[Change, ...] = ()
    removed_folders: tuple[str, ...] = ()
    """Also those that are not among `changes` because their files are."""
    exit_code: int | None = None
    """How the rehearsal ended, if it is complete."""
    impacts: tuple[Impact, ...] = ()
    """On what is no file of this machine."""
    incomplete: tuple[Caveat, ...] = ()
    """Why the preview does not tell the whole story."""
    alerts: tuple[Caveat, ...] = ()
    """What it does that can be neither previewed nor undone."""
    warnings: tuple[Caveat, ...] = ()
    """Why it is asked about whatever the mode."""
    remarks: tuple[Caveat, ...] = ()
    """What else is and is not protected."""
    undoable: bool = False
    """Everything that the action is known to do can be taken back."""
    undo_is_temporary: bool = False
    needs_own_yes: bool = False
    """A yes that was given beforehand, for any question, does not cover its warnings."""
    sandbox: SandboxSpec | None = None
    """How it is confined. None if it is not."""
    is_contained: bool = False
    """The sandbox and undo together, or a draft, make it safe to run unasked, with no rehearsal."""
    applies: "Draft | None" = None
    """It cannot be drafted. A yes applies this draft, and the action is then proposed anew."""

    @property
    def is_drafted(self) -> bool:
        return bool(self.sandbox and self.sandbox.is_drafted)

    @property
    def is_complete(self) -> bool:
        return self.previewed and not self.incomplete

    @property
    def changes_nothing(self) -> bool:
        """No file, as far as can be known: a server or another machine may do so for it."""
        return self.is_complete and not (self.changes or self.alerts or self.impacts)

    @property
    def can_save(self) -> bool:
        return any(each.can_save for each in self.impacts)

    def limit(self, kind: str) -> Caveat | None:
        """The one of that kind that the rehearsal ran into."""
        return next((each for each in self.incomplete if each.kind == kind), None)


# What passes the gate.

Cause = Literal["guard", "folder", "user", "nobody", "interrupt", "failure"]
"""Why a call did not run. After `folder` the shell has left a deleted one; `failure` also ends the turn."""
Rule = Literal["mode", "grant", "harmless", "joint_yes"]
"""What approves without a question. A joint yes is one that the user gave to several calls at once."""
Choice = Literal[
    "yes",
    "no",
    "once",
    "always",
    "project",
    "outside",
    "edit",
    "preview",
    "together",
    "later",
    "save",
    "keep_saving",
]
"""`later` is for a command that is held: it is rolled back, so that its question can outlive the process.
`save` is a yes that saves first what can be saved, and `keep_saving` also remembers that for the project."""
SAVING: tuple[Choice, ...] = ("save", "keep_saving")


@dataclass(frozen=True)
class Action:
    """A call of a tool."""

    tool: str
    arguments: dict[str, Any]
    cmd: str | None = None
    """The bash command that carries it out, if one does."""
    touches_nothing: bool = False
    """Set only for tools of our own that merely compute."""
    label: str = ""
    """A heading to show in place of `cmd`, such as "edit a.py"."""
    sketch: str = ""
    """What a call with a label asks for, as lines of a diff. Shown where no preview tells it."""
    timeout: float | None = None
    """The seconds that the caller gives the command."""

    @classmethod
    def bash(cls, cmd: str) -> "Action":
        return cls(BASH_TOOL, {"cmd": cmd}, cmd)

    @property
    def text(self) -> str:
        """What the user is shown."""
        if self.cmd is not None:
            return self.cmd
        return f"{self.tool} {json.dumps(self.arguments, ensure_ascii=False, default=str)}"


@dataclass(frozen=True)
class Origin:
    """The ids of the call, and of the turn and conversation that it belongs to."""

    call: str
    turn: str = ""
    conversation: str = ""


@dataclass(frozen=True)
class Queued:
    """A later call of the same reply. The gate fills in its verdict."""

    call: str
    action: Action
    verdict: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Tried:
    """The runs of a command that were stopped and rolled back, `times` of them by the sandbox."""

    times: int = 0
    refused: tuple[Need, ...] = ()
    output: str = ""
    had_network: bool = False
    obstacles: tuple[Caveat, ...] = ()
    """What kept undo from saving its changes."""
    would_repeat: bool = False
    """The run that met the last of those did something that was not rolled back."""
    answers: tuple[tuple[Grant, bool], ...] = ()
    """What they waited for, each with whether the user allowed it."""
    unsaved: tuple[Caveat, ...] = ()
    """Why what was to be saved first could not be, so that it has not run."""


@dataclass(frozen=True)
class Request:
    """An action on its way through the gate. The caller gives the first five fields."""

    action: Action
    origin: Origin
    following: tuple[Queued, ...] = ()
    refusal: Cause | None = None
    """Why an earlier call of the same reply did not run, if one did not."""
    output_bytes: int = DEFAULT_OUTPUT_BYTES
    """How much of each stream the caller has room for."""
    edited: str | None = None
    """The command that the user wrote in place of the action's."""
    answers: int = 0
    """How many answers it has had."""
    outdated: int = 0
    """How many of those were a yes that came after its effect had changed."""
    timeout_factor: int = 0
    """How many times the usual time the user has given its rehearsal, by the answer `preview`."""
    together: bool = False
    """Its effect includes that of the calls that follow, and a yes approves them all."""
    beside_draft: bool = False
    """It cannot be drafted, and the user would have it run without applying the draft."""
    tried: Tried = Tried()

    @property
    def cmd(self) -> str | None:
        return self.edited or self.action.cmd

    @property
    def text(self) -> str:
        return self.edited or self.action.text


@dataclass(frozen=True, kw_only=True)
class Proposal:
    id: str
    request: Request
    target: str
    cwd: str
    judgement: Judgement
    effect: Effect
    rule: Rule | None
    basis: dict[str, str]
    """Digests of what a yes relies on, by which the gate notices that it no longer holds."""
    can_preview: bool = False
    """Whether the answer `preview` would show more."""
    can_widen: bool = False
    """Whether the answer `outside` would run it without the sandbox."""
    is_held: bool = False
    """The command has started, and waits for what `judgement.reason` names. It goes on after a no too."""

    @property
    def answered(self) -> Request:
        """Its request, once the question about it is closed."""
        return self.request if self.rule else replace(self.request, answers=self.request.answers + 1)


@dataclass(frozen=True)
class Answer:
    choice: Choice
    text: str = ""
    """The new command with `edit`; a reason for the model with `no`."""


class BlanketYes(Answer):
    """Given beforehand, whatever the question would show. So nothing can have changed while it waited."""

    def __init__(self) -> None:
        super().__init__("yes")
