"""The agent's side of a recording: a folder that it shares with the command's monitor."""

import contextlib
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from bash_agent import paths
from bash_agent.changes.versions import Version
from bash_agent.sandbox.recording import journal
from bash_agent.sandbox.recording.journal import JOURNAL, MONITOR, ORDERS, OWNER, WatchSettings
from bash_agent.undo.errors import UndoError

JOBS = "(background jobs)"
_TAKEN = "taken"


class Watch:
    """It lasts until the command and all its jobs have ended, and their journals are steps."""

    def __init__(self, folder: Path, owner: int) -> None:
        """`owner` is the descriptor of its lock."""
        self.folder, self._owner = folder, owner
        self.settings: WatchSettings = json.loads((folder / ORDERS).read_bytes())
        if self.settings["format"] > journal.FORMAT:
            raise UndoError(f"A newer bash-agent has recorded {folder}. Upgrade bash-agent.")
        self.held = f"held/{folder.name}"
        self.is_over = False
        self.still_open: dict[str, Version] = {}
        """The last known versions of files that a job goes on writing with no further call."""

    @classmethod
    def start(cls, store: Path, settings: WatchSettings) -> "Watch":
        """Call it with the store locked."""
        name = f"{time.time_ns():x}"
        folder = paths.make_private_dir(store / "watches" / name)
        try:
            paths.make_private_dir(store / "held" / name)
            for file in (OWNER, MONITOR, ORDERS, JOURNAL):
                (folder / file).touch(mode=0o600)
            with open(folder / JOURNAL, "wb") as empty:
                empty.write(bytes(journal.ROOM_BYTES))
            (folder / ORDERS).write_text(json.dumps(settings))
            return cls(folder, _lock(folder))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    @classmethod
    def abandoned(cls, store: Path) -> Iterator["Watch"]:
        """Those whose agent has died, oldest first. Call it with the store locked."""
        for folder in sorted(store.glob("watches/*")):
            try:
                owner = _lock(folder)
            except BlockingIOError:
                continue
            except FileNotFoundError:
                shutil.rmtree(folder)
                continue
            try:
                yield cls(folder, owner)
            except (ValueError, FileNotFoundError):  # it died before the command began
                shutil.rmtree(folder)
            finally:
                os.close(owner)

    @property
    def _is_past_its_command(self) -> bool:
        """The command's own journal has become a step, so the present one is that of its jobs."""
        return (self.folder / _TAKEN).exists()

    @property
    def label(self) -> str:
        return JOBS if self._is_past_its_command else self.settings["cmd"]

    @property
    def since(self) -> float:
        """When the present journal began."""
        return (self.folder / (_TAKEN if self._is_past_its_command else ORDERS)).stat().st_mtime

    @property
    def has_monitor(self) -> bool:
        return journal.is_locked(str(self.folder / MONITOR))

    @property
    def has_news(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return bool(self.still_open or (self.folder / JOURNAL).stat().st_size or not self.has_monitor)
        return True

    @contextlib.contextmanager
    def take(self, *, is_last: bool) -> Iterator[bytes]:
        """The journal. The command's calls wait until the block ends, and then go to a new one."""
        goes_on = not is_last and self.has_monitor
        with open(os.open(self.folder / JOURNAL, os.O_RDONLY | os.O_CREAT, 0o600), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.is_over = not goes_on
            yield file.read()
            if goes_on:
                for name in (_TAKEN, "next"):
                    (self.folder / name).touch(mode=0o600)
                (self.folder / "next").replace(self.folder / JOURNAL)
            else:
                shutil.rmtree(self.folder)

    def let_go(self) -> None:
        """Whoever next uses the store finishes it, if that is still to be done."""
        self.is_over = True
        os.close(self._owner)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder / OWNER, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
