"""A conversation's durable side: what is saved as it happens, and what a resume rebuilds from that."""

import dataclasses
from pathlib import Path

from bash_agent.app.saved_shell import restored, shell_changes
from bash_agent.app.session import Session
from bash_agent.config.values import PICK, Config, workspace_of
from bash_agent.core import Origin, Proposal
from bash_agent.errors import AgentError, UsageError
from bash_agent.events import Event, Foreseen, Message, Notice, Result, Running, Start, Transient
from bash_agent.model.context import Context, Cut, estimate
from bash_agent.model.history import paired, result_message
from bash_agent.paths import data_dir
from bash_agent.shell.state import ShellState
from bash_agent.transcript import archive
from bash_agent.transcript.record_file import Record, RecordFile, read_records
from bash_agent.transcript.timeline import Timeline

_UNKNOWN = "The agent ended while this command was running, so its outcome is unknown. It was not run again."
_NOT_RUN = "The agent ended before this command started, so it did not run."


def resumed_settings(settings: Config) -> Config:
    """A conversation goes on in its own workspace, unless another is named."""
    if not settings.resume:
        return settings
    if settings.resume == PICK:
        raise UsageError(
            "Only the REPL has a list to pick from. Give --resume an id from bash-agent history."
        )
    path = archive.find(settings.resume, workspace=str(workspace_of(settings)), target=settings.target)
    header = archive.header_of(path)
    if (target := header.get("target", settings.target)) != settings.target:
        raise UsageError(f"That conversation ran on {target}. Add --target {target}.")
    own = Path(header["workspace"]) if target == "local" and "workspace" in header else None
    workspace = settings.workspace or (own if own and own.is_dir() else None)
    return settings.model_copy(update={"resume": path.stem, "workspace": workspace})


class ConversationRecord:
    def __init__(
        self,
        session: Session,
        resume: str | None,
        first_state: ShellState | None = None,
        *,
        is_paused: bool = False,
    ) -> None:
        """If the resumed conversation `is_paused`, its calls that have not started are still to be made."""
        self._session = session
        settings = session.settings
        place = {"workspace": str(session.workspace), "target": settings.target}
        self.id = archive.find(resume, **place).stem if resume else archive.new_id()
        self.trace_id = ""
        self.messages: list[Message] = []
        self.records: list[Record] = []
        self.notes: list[str] = []
        """What the model will be told with the next request."""
        self.cut = Cut()
        self.loaded: dict[str, str] = {}
        """The skills and subfolders' instructions that the model has had, by path."""
        self._modes: dict[int, str] = {}
        self._log = RecordFile(
            None if settings.no_save else archive.path_of(self.id), place, settings.secrets()
        )
        self.first_state = self._saved_state = first_state or session.bash.state
        """The shell as it was launched. Saved states are changes to this."""
        self._states_before: dict[str, ShellState] = {}
        """For the turns of this process, with the secrets that are not saved."""
        self._states_rewound: list[ShellState] = []
        self._may_run_unrecorded = False
        if resume:
            self._resume(is_paused)

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.records)

    def tokens(self) -> int:
        """The size of the context, for when no model is at work. The server's count, if it still holds."""
        if not self.messages:
            return 0
        records, context = self.timeline.records, Context(self.cut, standing=lambda: self.loaded)
        context.overhead = estimate([{"content": each["text"]} for each in self.saved("system")[-1:]])
        last = next((each for each in reversed(records) if each["type"] in ("reply", "cut")), {})
        return max(context.tokens(self.messages), last.get("usage", {}).get("total_tokens", 0))

    def rewind(self, turns: list[str], **about_files: object) -> None:
        """Go back to before the first of `turns`."""
        self.save({"type": "rewind", "turns": turns, **about_files}, sync=True)
        self._states_rewound.append(self._session.bash.state)
        self._replay(self._states_before.get(turns[0]))
        self.answer_open_calls()

    def redo_rewind(self) -> None:
        if rewind := self.timeline.last_rewind:
            self.save({"type": "redo", "turns": rewind["turns"]}, sync=True)
            self._replay(self._states_rewound.pop() if self._states_rewound else None)
            self.answer_open_calls()

    def close(self) -> None:
        self._log.close()

    def save(self, record: Record, *, sync: bool = False) -> None:
        self.records.append({"trace_id": self.trace_id, **record})
        was_working = self._log.failure is None
        self._log.append(self.records[-1], sync=sync)
        if was_working and (failure := self._log.failure):
            self._session.emit(Notice(f"The conversation cannot be saved: {failure.strerror}.", warning=True))

    def saved(self, kind: str) -> list[Record]:
        return [record for record in self.records if record["type"] == kind]

    def add_message(self, message: Message, mode: str | None = None) -> None:
        """`mode` is the approval mode, if the message tells the model of a new one."""
        if mode:
            self._modes[len(self.messages)] = mode
        self.messages.append(message)
        self.save({"type": "message", "message": message} | ({"mode": mode} if mode else {}))

    @property
    def told_mode(self) -> str | None:
        """The last that a message has told of, unless that message has since been summed up."""
        last = max(self._modes, default=-1)
        return self._modes[last] if last >= self.cut.start else None

    def add_note(self, text: str) -> None:
        self.notes.append(text)
        self.save({"type": "note", "text": text})

    def add_loaded(self, path: str, text: str) -> None:
        if self.loaded.get(path) != text:
            self.loaded[path] = text
            self.save({"type": "loaded", "path": path, "text": text})

    def add_cut(self, cut: Cut) -> None:
        self.cut = cut
        self.save({"type": "cut", **dataclasses.asdict(cut)})

    def on_event(self, event: Event) -> None:
        if isinstance(event, Foreseen):
            self._may_run_unrecorded = event.effect.needs_own_yes
        if isinstance(event, Transient):
            return
        if isinstance(event, Start):
            self.trace_id = event.trace_id
            self._states_before[event.trace_id] = self._session.bash.state
        changing = isinstance(event, Running) and not event.read_only
        self.save(event.as_record(), sync=changing)
        # A command that frees space must be able to run. Its records are written afterwards.
        if isinstance(event, Running) and self._log.failure and not self._may_run_unrecorded:
            raise AgentError(
                f"Not run, because it cannot be recorded in {data_dir()}. Mend that, or use --no-save."
            )
        if isinstance(event, Result):
            self._save_shell_state(event.draft)

    def open_drafts(self) -> dict[str, int]:
        """Those of whose end the model has not heard, each with how many picked paths it has heard of."""
        drafts: dict[str, int] = {}
        for record in self.timeline.records:
            if record["type"] == "result" and record.get("draft"):
                drafts.setdefault(record["draft"], 0)
            elif record["type"] == "draft" and record["ending"]:
                drafts.pop(record["draft"], None)
            elif record["type"] == "draft":
                drafts[record["draft"]] = record["picked"]
        return drafts

    def take_back_shell(self, draft: str) -> None:
        """What the draft's commands did to the shell, and not what others have done since."""
        bash, states = self._session.bash, [each for each in self.timeline.records if each["type"] == "state"]
        without = restored(self.first_state, (each for each in states if each.get("draft") != draft))
        changes = shell_changes(restored(self.first_state, states), without, self._session.masker)
        bash.state = restored(bash.state, [changes])
        self._save_shell_state()

    def _save_shell_state(self, draft: str = "") -> None:
        before, self._saved_state = self._saved_state, self._session.bash.state
        if changes := shell_changes(before, self._saved_state, self._session.masker):
            self.save({"type": "state", **changes} | ({"draft": draft} if draft else {}))

    def _resume(self, is_paused: bool) -> None:
        if self._log.path:
            self._log.lock()
        self.records = list(read_records(archive.path_of(self.id)))
        self._replay()
        self.answer_open_calls(keep_unstarted=is_paused)

    def _replay(self, state: ShellState | None = None) -> None:
        """Rebuild the messages, the notes, the cut and, unless it is given, the shell's state."""
        records, self.notes, self.cut = self.timeline.records, [], Cut()
        saved: list[Message] = []
        self._modes = {}
        self.loaded = {each["path"]: each["text"] for each in records if each["type"] == "loaded"}
        for record in records:
            if record["type"] == "message":
                if "mode" in record:
                    self._modes[len(saved)] = record["mode"]
                saved.append(record["message"])
                self.notes = [] if saved[-1]["role"] == "user" else self.notes
            elif record["type"] == "note":
                self.notes.append(record["text"])
            elif record["type"] == "cut":
                limits = [(index, chars) for index, chars in record["limits"]]
                self.cut = Cut(record["start"], record["summary"], record["task"], limits)
        states = (record for record in records if record["type"] == "state")
        self._saved_state = restored(self.first_state, states)
        self._session.bash.state = state or self._saved_state
        self._save_shell_state()
        self._pair_up(saved)

    def _pair_up(self, saved: list[Message]) -> None:
        """A damaged line in the middle must not leave a call without its result, or the reverse."""
        self.messages = paired(saved, "The result was lost.")
        indexes = [self.cut.start - 1, self.cut.task - 1, *(index for index, _ in self.cut.limits)]
        splits_a_call = any(message["role"] == "tool" for message in self.messages[self.cut.start :][:1])
        if self.messages != saved or max(indexes) >= len(saved) or splits_a_call:
            self.cut = Cut()

    def open_calls(self) -> list[str]:
        answered = set()
        for message in reversed(self.messages):
            if message["role"] != "tool":
                return [call["id"] for call in message.get("tool_calls", ()) if call["id"] not in answered]
            answered.add(message["tool_call_id"])
        return []

    def waiting(self, call_id: str) -> Proposal | None:
        return self._session.gate.waiting(Origin(call_id, self.trace_id, self.id))

    def answer_open_calls(self, *, keep_unstarted: bool = False) -> None:
        """Give each call that was cut short its one result. Nothing runs."""
        for call_id in self.open_calls():
            own = {record["type"]: record for record in self.records if record.get("id") == call_id}
            # One that the sandbox stopped has run, was rolled back, and waits again.
            if keep_unstarted and "result" not in own and ("running" not in own or self.waiting(call_id)):
                return
            if "result" in own:
                result = Result.from_record(own["result"])
            elif "running" in own:
                self.trace_id = own["running"]["trace_id"]
                result = Result(call_id, "unknown", None, "", "", own["running"]["cwd"], error=_UNKNOWN)
                self.on_event(result)
                warning = f"Outcome unknown, and not run again: {own['running']['cmd']}"
                self._session.emit(Notice(warning, warning=True))
            else:
                result = Result(call_id, "interrupted", None, "", "", "", error=_NOT_RUN)
            self.add_message(result_message(call_id, result.for_model()))
            # The calls behind it were written for a situation that may no longer hold.
            keep_unstarted = keep_unstarted and result.status != "unknown"
