"""A draft on the disk, format 1.

draft.json   its `Facts`, which stay for a while after it has ended
upperN       the overlay's upper layer for the Nth of `layers`, and upperN.work that overlay's scratch folder
bases/       the real files that it has changed, as they were then
passing/     the same for its own files, until the command has been described
lock         shared by whatever runs in it, and held alone to apply or discard it
journal      lines of JSON:

["real", path, version]   a real path before the draft changed it, or as it was when it was applied
["seen", path, version]   any other path before a command first changed it
["begin", cmd, turn]      a command starts
["end", changed, caveats] it has returned, having changed files or not; and what it has left undone
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from bash_agent import paths
from bash_agent.core import Caveat, Draft
from bash_agent.errors import AgentError
from bash_agent.sandbox.jail.draft_monitor import BASES, JOURNAL, LOCK, PASSING, journal_line, journal_records
from bash_agent.sandbox.spec import upper_layers

VERSION = 1
_FACTS = "draft.json"
_LOCK_SECONDS, _LOCK_POLL_SECONDS = 3, 0.02
"""The monitors of a command that has just ended, or of an agent that was killed, need a moment."""
_MOST_COMMANDS = 20


class DraftError(AgentError):
    pass


@dataclass(frozen=True)
class Facts:
    workspace: str
    conversation: str
    time: float
    layers: list[str] = field(default_factory=list)
    ending: Literal["", "applied", "discarded"] = ""
    picked: list[str] = field(default_factory=list)
    applying: str = ""
    """The token of the undo step, from before an apply begins until it has ended."""
    picking: list[str] = field(default_factory=list)
    """The paths of that apply, unless it is of all."""


class DraftFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.id = path, path.name

    @classmethod
    def create(cls, parent: Path, workspace: str, conversation: str) -> "DraftFolder":
        # With a letter first, it cannot be taken for a step's number.
        folder = cls(paths.make_private_dir(parent).resolve() / f"d{os.urandom(4).hex()}")
        for each in (folder.path, folder.path / BASES, folder.path / PASSING):
            each.mkdir(0o700)
        for name in (JOURNAL, LOCK):
            (folder.path / name).touch(0o600)
        folder._write(Facts(workspace, conversation, time.time()))
        return folder

    @property
    def facts(self) -> Facts:
        """As they are now, since another process may have applied it."""
        try:
            fields = json.loads((self.path / _FACTS).read_bytes())
            if fields.pop("version") > VERSION:
                raise DraftError(f"Draft {self.id} was made by a newer bash-agent. Upgrade to use it.")
            return Facts(**fields)
        except FileNotFoundError:
            return Facts("", "", 0, ending="discarded")
        except (ValueError, TypeError, KeyError, AttributeError):
            raise DraftError(f"Draft {self.id} is damaged. Delete {self.path}.") from None

    def update(self, **fields: Any) -> None:
        self._write(replace(self.facts, **fields))

    def _write(self, facts: Facts) -> None:
        paths.write_private(self.path / _FACTS, json.dumps({"version": VERSION, **asdict(facts)}).encode())

    def uppers(self) -> dict[str, str]:
        return upper_layers(str(self.path), self.facts.layers)

    @contextlib.contextmanager
    def locked(self, *, alone: bool) -> Iterator[None]:
        deadline = time.monotonic() + _LOCK_SECONDS
        with (self.path / LOCK).open("rb") as lock:
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise DraftError(
                        f"Draft {self.id} is in use: a command or a job runs in it, or it is being applied. "
                        "Try again when that has ended."
                    )
                time.sleep(_LOCK_POLL_SECONDS)
            yield

    # The journal.

    def add(self, *records: tuple[object, ...]) -> int:
        """Returns the journal's new length."""
        with (self.path / JOURNAL).open("ab") as file:
            file.write(b"".join(journal_line(*record) for record in records))
            file.flush()
            return file.tell()

    def records(self, *kinds: str, start: int = 0) -> Iterator[list[Any]]:
        with contextlib.suppress(FileNotFoundError), (self.path / JOURNAL).open("rb") as file:
            file.seek(start)
            yield from journal_records(file, *kinds)

    def summary(self) -> Draft:
        """Without its changes."""
        facts, turns, cmd = self.facts, [], ""
        ends: dict[str, tuple[bool, list[list[str]]]] = {}  # a command's latest run makes up for earlier ones
        changing = set()
        for kind, *fields in self.records("begin", "end"):
            if kind == "begin":
                cmd = fields[0]
                turns.append(fields[1])
                ends[cmd] = True, [["draft.cut_short", ""]]
            else:
                ends[cmd] = fields[0], fields[1]
                changing |= {cmd} if fields[0] else set()
        commands = [cmd for cmd, (changed, _) in ends.items() if changed or cmd in changing]
        caveats = [
            Caveat(kind, (cmd, subject)) for cmd, (_, lacks) in ends.items() for kind, subject in lacks
        ]
        return Draft(
            self.id,
            facts.workspace,
            facts.conversation,
            facts.time,
            tuple(filter(None, dict.fromkeys(turns))),
            tuple(commands[:_MOST_COMMANDS]),
            facts.ending,
            tuple(facts.picked),
            caveats=(*([Caveat("draft.half_applied")] if facts.applying else []), *caveats),
        )

    # Its end.

    def end(self, ending: Literal["applied", "discarded"]) -> None:
        self.update(ending=ending, applying="", picking=[])
        self.remove_contents()

    def remove_contents(self) -> None:
        with contextlib.suppress(OSError):  # what is left goes when the drafts are next listed
            for entry in list(os.scandir(self.path)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, 0o700)
                    paths.remove_tree(entry.path)
                elif entry.name == JOURNAL:
                    os.unlink(entry.path)
