"""Which gate a shell gets, and what stands in where the other machine has none."""

import contextlib
from collections.abc import Iterator, Mapping

from bash_agent.cancel import Cancel
from bash_agent.config.values import FAR_SETTINGS, Config
from bash_agent.core import Effect, Proposal, Request
from bash_agent.drafts.store import DraftStore
from bash_agent.errors import UsageError
from bash_agent.events import Notice, Result
from bash_agent.gate.interface import Gate, GateContext
from bash_agent.gate.local import LocalGate
from bash_agent.origin import UNKNOWN_SOURCE, install_line
from bash_agent.policy.secrets import masker_for, without_keys
from bash_agent.remote.gate import RemoteGate
from bash_agent.remote.link import Link, NoGate
from bash_agent.remote.proxies import FarStore
from bash_agent.shell.bash import Bash
from bash_agent.undo.store import UndoStore


def open_gate(context: GateContext) -> Gate:
    """It connects to a remote target."""
    if not context.bash.target.remote:
        return LocalGate(context)
    try:
        return RemoteGate(context)
    except NoGate as absence:
        if context.settings.sandbox:
            raise _lacking(absence, "--sandbox cannot confine commands") from None
        return GuardOnlyGate(context, absence)
    finally:
        if warning := context.bash.target.warning:
            context.emit(Notice(warning, warning=True))


@contextlib.contextmanager
def far_store(
    settings: Config, environment: Mapping[str, str], *, search: bool, attended: bool
) -> Iterator[tuple[FarStore, str]]:
    """As `find_store` gives it on the target. No shell is started, since the workspace may be gone."""
    folder, masker = settings.workspace and str(settings.workspace), masker_for(settings)
    opening = "open_store", settings.pick(*FAR_SETTINGS), folder, search
    with Bash(target=settings.target, env=without_keys(environment, settings.secrets(), ())[0]) as bash:
        try:
            link = Link(bash, opening, Cancel(), masker.mask, attended=attended)
        except NoGate as absence:
            raise _lacking(absence, "there is no undo") from None
        yield FarStore(link, settings.model_copy(update={"no_save": False})), link.facts.start


def _lacking(absence: NoGate, consequence: str) -> UsageError:
    line = install_line(force=absence.is_other)
    source = ", with the URL of its repository" if line.endswith(UNKNOWN_SOURCE) else ""
    return UsageError(f"{absence}.\nWithout it, {consequence}.\nRun there{source}:\n{line}")


class GuardOnlyGate(LocalGate):
    """Where bash-agent does not run, commands are judged here. It says once how to get the rest."""

    protects_files = False

    def __init__(self, context: GateContext, absence: NoGate) -> None:
        super().__init__(context)
        self._absence, self._has_told = absence, False

    def prepare(self, request: Request) -> Proposal | Result:
        if request.cmd is not None and not self._has_told:
            self._has_told = True
            self._context.emit(Notice(self.why_no_preview(), warning=True))
        return super().prepare(request)

    def why_no_preview(self) -> str:
        return str(_lacking(self._absence, "there is no preview, undo or sandbox"))

    def preview(self, cmd: str, unasked: bool = False) -> Effect:
        effect = super().preview(cmd, unasked)
        self._context.emit(Notice(self.why_no_preview(), warning=True))
        return effect

    def add_folder(self, written: str, for_project: bool) -> str:
        raise _lacking(self._absence, "there is no sandbox")

    def drafts(self) -> DraftStore:
        raise _lacking(self._absence, "there are no drafts")

    def undo_store(self) -> UndoStore:
        raise _lacking(self._absence, "there is no undo")
