"""A turn's events as the editor's updates, and its questions as permission prompts."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Literal, TypeVar

from acp import Client, RequestError, schema

from bash_agent import events
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.core import Answer, Effect
from bash_agent.errors import AgentError, Interrupted
from bash_agent.frontend.attachments import without_attachments
from bash_agent.gate.question import Question
from bash_agent.model.text_calls import split_reasoning, visible_so_far
from bash_agent.policy.grants import describe_grants
from bash_agent.policy.secrets import Masker
from bash_agent.protocols.acp.content import diffs, shown, text_block
from bash_agent.protocols.acp.output import OutputTail
from bash_agent.transcript.record_file import Record
from bash_agent.transcript.views import fenced
from bash_agent.ui.page import Page
from bash_agent.ui.text import clipped, harmless_output, one_line
from bash_agent.wording.changes import NO_COMMAND

_Response = TypeVar("_Response")


class Peer:
    """The editor, as the thread of one conversation talks to it."""

    def __init__(self, client: Client, cancel: Cancel) -> None:
        self._client, self._cancel, self._loop = client, cancel, asyncio.get_running_loop()
        self.session_id = ""
        self.is_closing = False

    def send(self, update: Any) -> None:
        """Waits until it is written, so that the end of a turn cannot overtake it."""
        if self.session_id and not self.is_closing:
            with contextlib.suppress(Interrupted):
                self._wait(self._client.session_update(self.session_id, update), lambda: self.is_closing)

    def choose(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str:
        """The id of the user's choice."""
        asking = self._client.request_permission(self.session_id, call, options)
        try:
            outcome = self._wait(asking, lambda: self._cancel.requested).outcome
        except (RequestError, ValueError) as error:
            raise AgentError(f"Not run, because the editor did not ask you: {error}") from None
        if not isinstance(outcome, schema.AllowedOutcome):
            self._cancel.request()
        self._cancel.check()
        return getattr(outcome, "option_id", "")

    def _wait(self, call: Coroutine[Any, Any, _Response], gives_up: Callable[[], bool]) -> _Response:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        with contextlib.suppress(ConnectionError, concurrent.futures.CancelledError):
            while not gives_up():
                with contextlib.suppress(TimeoutError):
                    return future.result(POLL_SECONDS)
        future.cancel()
        self._cancel.request()
        raise Interrupted


_TITLE_CHARS = 200
_REPLAYED = (events.Proposed, events.Result, events.Notice)
_SEARCHES_PER_REPLY = 200
"""What may be shown is worked out from the whole reply, so a long one is sent in larger pieces."""


class _Stream:
    """Text that only grows. ACP cannot take back what was sent."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send, self._sent = send, ""

    def extend_to(self, text: str) -> None:
        if (text := text.strip()).startswith(self._sent) and text != self._sent:
            self._send(text[len(self._sent) :])
            self._sent = text

    def end(self, text: str = "") -> None:
        if not (text.strip().startswith(self._sent) or self._sent.startswith(text.strip())):
            self._send("\n\n")
            self._sent = ""
        self.extend_to(text)
        self._sent = ""


class View:
    def __init__(self, peer: Peer, page: Page, masker: Masker) -> None:
        self._peer, self._page = peer, page
        # Without the diffs, which would be sent anew each time.
        self.output = OutputTail(masker, lambda text: self._update(content=[*self._card[:1], shown(text)]))
        self._words, self._thoughts = _Stream(self._say), _Stream(self._think)
        self._content = self._reasoning = ""
        self._searched = 0
        self._gap = ""
        """What parts the next words from those before them."""
        self._is_after_words = False
        self._proposed: events.Proposed | None = None
        self._card: list[Any] = []

    def _say(self, text: str) -> None:
        block, self._gap, self._is_after_words = text_block(self._gap + text), "", True
        self._peer.send(schema.AgentMessageChunk(session_update="agent_message_chunk", content=block))

    def _think(self, text: str) -> None:
        self._peer.send(
            schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text_block(text))
        )

    def _end_reply(self, text: str = "", reasoning: str = "") -> None:
        self._thoughts.end(reasoning)
        self._words.end(text)
        self._content, self._reasoning, self._searched = "", "", 0
        self._gap = "\n\n" if self._is_after_words else ""

    def remark(self, text: str, language: str = "text") -> None:
        """Our own words, set apart from the model's."""
        if text:
            self._end_reply()
            self._say(fenced(text, language) + "\n")
            self._end_reply()

    def start_turn(self) -> None:
        self._is_after_words, self._proposed = False, None
        self._end_reply()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Streamed(text, reasoning):
                self._stream(text, reasoning)
            case events.Waiting():
                self._end_reply()
            case events.Reply():
                self._end_reply(event.text, event.reasoning)
            case events.Proposed():
                self._announce(event)
            case events.Foreseen(effect):
                self._update(content=self._describe(effect))
            case events.Running():
                self.output.clear()
                self._update(status="in_progress")
            case events.Result():
                self._finish(event)
            case events.Notice(text):
                self.remark(text)
            case events.Account():
                self._page.view(event)
                self.remark(self._page.take())
            case events.Answered(commands_run=0):
                self.remark(NO_COMMAND)

    def _stream(self, text: str, is_reasoning: bool) -> None:
        if is_reasoning:
            self._reasoning += text
        else:
            self._content += text
        size = len(self._content) + len(self._reasoning)
        if size - self._searched > size // _SEARCHES_PER_REPLY:
            self._searched = size
            self._thoughts.extend_to(self._reasoning or split_reasoning(self._content)[0].partition("<")[0])
            self._words.extend_to(visible_so_far(self._content))

    def _announce(self, proposed: events.Proposed) -> None:
        is_new = not self._proposed or self._proposed.id != proposed.id
        self._proposed, self._is_after_words, self._gap = proposed, False, ""
        if is_new:
            call = self._call(status="pending", content=self._describe(None))
            self._peer.send(schema.ToolCallStart(session_update="tool_call", **call))
        else:
            self._update(status="pending", content=self._describe(None))

    def _describe(self, effect: Effect | None) -> list[Any]:
        assert self._proposed
        self._card = [shown(self._page.proposal(self._proposed, effect))]
        return self._card

    def _call(self, **fields: Any) -> dict[str, Any]:
        """Never of the kind `read`, which some clients approve by themselves."""
        assert self._proposed
        call = self._proposed
        title = clipped(one_line((call.label or call.cmd).strip()[: _TITLE_CHARS + 1]), _TITLE_CHARS)
        command = {"command": call.cmd.encode(errors="replace").decode()}
        return {"tool_call_id": call.id, "title": title, "kind": "execute", "raw_input": command, **fields}

    def _update(self, **fields: Any) -> None:
        if self._proposed:
            update = {"session_update": "tool_call_update", "tool_call_id": self._proposed.id, **fields}
            self._peer.send(schema.ToolCallProgress(**update))

    def _finish(self, result: events.Result) -> None:
        if not self._proposed or self._proposed.id != result.id:
            return
        ending = {"ran": f"exit code {result.exit_code}" if result.exit_code else "", "timeout": "timed out"}
        outcome = [result.error or ending.get(result.status, result.status), result.changes, *result.notes]
        output = harmless_output(result.stdout + result.stderr).rstrip()
        parts = filter(None, [output, "\n".join(filter(None, outcome))])
        status: Literal["completed", "failed"] = "failed"
        if result.status == "ran" and not result.exit_code:
            status = "completed"
        self._update(status=status, content=[*self._card, *map(shown, parts)])
        self._proposed, self._is_after_words, self._gap = None, False, ""

    def ask(self, question: Question) -> Answer:
        """One option of each kind, since some editors pick a button's option by its kind alone."""
        proposal, where = question.proposal, "" if question.target == "local" else f" on {question.target}"
        yes, no = ("Allow it for this command", "Refuse") if proposal.is_held else ("Run it", "Do not run it")
        yes = "Apply the draft first" if proposal.effect.applies else yes
        options = [schema.PermissionOption(option_id="yes", name=f"{yes}{where}", kind="allow_once")]
        if grants := proposal.judgement.grants:
            what = one_line(describe_grants(grants))
            name = f"Always in this conversation: {what}"
            options.append(schema.PermissionOption(option_id="always", name=name, kind="allow_always"))
        options.append(schema.PermissionOption(option_id="no", name=no, kind="reject_once"))
        if proposal.is_held:
            assert self._proposed
            card = [shown(self._page.waits(self._proposed, proposal))]
            call = self._call(content=card, title=clipped(one_line(proposal.judgement.reason), _TITLE_CHARS))
        else:
            self._card = [*self._describe(proposal.effect), *diffs(proposal, self._page.mask)]
            call = self._call(status="pending", content=self._card)
        choice = self._peer.choose(schema.ToolCallUpdate(**call), options)
        if proposal.is_held:  # the editor has put the question in the call's place
            self._update(**self._call(status="in_progress", content=self._card))
        match choice:
            case "yes":
                return Answer(question.approvals[0])
            case "always" if grants:
                return Answer("always")
        return Answer("no")

    def replay(self, records: Iterable[Record]) -> None:
        """A saved conversation. Previews are not saved, but what each command really changed is."""
        for record in records:
            if record["type"] in ("start", "interjection"):
                self.start_turn()
                block = text_block(without_attachments(record.get("request") or record.get("text", "")))
                self._peer.send(schema.UserMessageChunk(session_update="user_message_chunk", content=block))
            elif record["type"] == "reply":
                self._end_reply(record.get("text", ""))
            elif record["type"] == "error":
                self.remark(record["message"])
            for kind in (kind for kind in _REPLAYED if kind.kind == record["type"]):
                self(kind.from_record(record))
        self._update(status="failed")  # the agent ended at a question
