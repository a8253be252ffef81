"""The proposals that wait for an answer. Each can be taken out once, by whichever process comes first."""

import contextlib
import functools
import hashlib
import json
import os
import time
from pathlib import Path

from bash_agent.core import Origin, Proposal
from bash_agent.gate import stored_proposal
from bash_agent.gate.interface import GateContext, NotWaiting
from bash_agent.paths import data_dir, write_private

# Those of an agent that was killed would otherwise stay for ever.
_KEPT_SECONDS = 90 * 86_400


class WaitingRoom:
    """A file for each proposal. With `--no-save`, or where the folder cannot be written, memory serves."""

    def __init__(self, context: GateContext) -> None:
        self._folder = data_dir() / "proposals" if context.attended and not context.settings.no_save else None
        self._place = f"{context.bash.target.name} {context.workspace}"
        """It tells this gate's proposals from those of other workspaces and targets."""
        self._mask = context.masker.mask
        self._own: dict[str, tuple[Proposal, Path | None]] = {}

    def add(self, proposal: Proposal) -> None:
        path = None
        # One that a rule approves waits for nobody.
        if self._folder and not proposal.rule:
            with contextlib.suppress(OSError):
                _tidy(self._folder, time.time() // 86_400)
                write_private(
                    wanted := self._path(self._folder, proposal),
                    stored_proposal.dump(proposal, self._mask).encode(),
                )
                path = wanted
        self._own[proposal.id] = (proposal, path)

    def find(self, origin: Origin) -> Proposal | None:
        """The proposal that waits for this call."""
        for proposal, path in list(self._own.values()):
            if self._name(proposal.request.origin) == self._name(origin) and (path is None or path.exists()):
                return proposal
        for path in self._folder.glob(f"{self._name(origin)}-*.json") if self._folder else ():
            with contextlib.suppress(FileNotFoundError):
                return stored_proposal.load(path.read_bytes())
        return None

    def take(self, proposal: Proposal) -> Proposal:
        """The proposal as it was added, whatever the caller's copy says. Raises `NotWaiting`."""
        known, path = self._own.pop(proposal.id, (None, None))
        if known and not path:
            return known
        if not self._folder or not proposal.id.isalnum():
            raise NotWaiting
        path = path or self._path(self._folder, proposal)
        try:
            known = known or stored_proposal.load(path.read_bytes())
            path.unlink()
        except (FileNotFoundError, NotADirectoryError):
            raise NotWaiting from None
        # Or a power cut could bring it back after its command has run.
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        return known

    def _name(self, origin: Origin) -> str:
        return hashlib.sha256(
            json.dumps([self._place, origin.conversation, origin.call]).encode()
        ).hexdigest()[:24]

    def _path(self, folder: Path, proposal: Proposal) -> Path:
        return folder / f"{self._name(proposal.request.origin)}-{proposal.id}.json"


@functools.lru_cache(maxsize=1)
def _tidy(folder: Path, _day: float) -> None:
    """Once a day, since a worker opens a gate at every answer, and thousands of proposals may wait."""
    for path in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
