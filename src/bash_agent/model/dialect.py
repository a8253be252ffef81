"""The form of request that one server accepts, learnt from what that server refuses."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bash_agent.events import Message
from bash_agent.model import chat_api, providers, reasoning, responses_api
from bash_agent.model.failures import Refusal
from bash_agent.model.reasoning import Reasoning, Switch

APIS = {"chat": chat_api, "responses": responses_api}
_WANTS_TEXT = r"content.{0,40}must be a string|expected (a )?str|valid string|concatenate str|unmarshal array"
_NO_EFFORT = "The endpoint cannot set this model's effort, so --effort does nothing."
_NO_SWITCH = "The endpoint cannot switch this model's reasoning, so --thinking does nothing."
_NO_IMAGES = "[An image was attached here, and left out because the server refuses it.]"


def _short_ids(messages: list[Message]) -> Iterator[Message]:
    def short(call_id: str) -> str:
        if re.fullmatch("[A-Za-z0-9]{9}", call_id):
            return call_id
        return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]

    for message in messages:
        if message["role"] == "tool":
            yield message | {"tool_call_id": short(message["tool_call_id"])}
        elif calls := message.get("tool_calls"):
            yield message | {"tool_calls": [call | {"id": short(call["id"])} for call in calls]}
        else:
            yield message


def _one_system_message(messages: list[Message]) -> Iterator[Message]:
    for index, message in enumerate(messages):
        yield message | {"role": "user"} if index and message["role"] == "system" else message


def _answer_after_results(messages: list[Message]) -> Iterator[Message]:
    previous = ""
    for message in messages:
        if previous == "tool" and message["role"] == "user":
            yield {"role": "assistant", "content": "I stopped here."}
        yield message
        previous = message["role"]


def _calls_without_text(messages: list[Message]) -> Iterator[Message]:
    return (message | {"content": ""} if message.get("tool_calls") else message for message in messages)


def _always_reasoning(messages: list[Message]) -> Iterator[Message]:
    return ({"reasoning_content": ""} | each if each["role"] == "assistant" else each for each in messages)


def _without_images(messages: list[Message]) -> Iterator[Message]:
    for message in messages:
        if message.get("images"):
            yield without(message, {"images"}) | {"content": f"{message['content']}\n{_NO_IMAGES}".lstrip()}
        else:
            yield message


class _Rewrite(NamedTuple):
    refusal: str
    """What a server that needs it says, as a regular expression."""
    apply: Callable[[list[Message]], Iterator[Message]]
    status: int | None = None
    """A status that calls for it, whatever the server says."""
    warning: str = ""


# In the order in which they are applied. The conversation itself is never changed.
_REWRITES = {
    "one system message": _Rewrite(
        r"unexpected role .?system|last role .{0,80} got \S*system|system message must be at the beginning",
        _one_system_message,
    ),
    "answer after results": _Rewrite(
        r"unexpected role .?user.? after role .?tool|roles must alternate", _answer_after_results
    ),
    "short ids": _Rewrite(r"tool.call.ids? .{0,200}length (of )?9", _short_ids),
    "calls without text": _Rewrite(r"either content or tool_calls, but not both", _calls_without_text),
    "always reasoning": _Rewrite(
        r"reasoning_content.{0,60}(must be passed back|is missing)|missing .?reasoning_content",
        _always_reasoning,
    ),
    "no images": _Rewrite(
        rf"image|vision\b|multi.?modal|{_WANTS_TEXT}",
        _without_images,
        status=413,
        warning="The endpoint refuses images ({refusal}), so they are left out.",
    ),
}


class Request(NamedTuple):
    model: str
    messages: list[Message]
    tools: list[dict[str, Any]]
    fields: Mapping[str, Any]
    """Sampling and limits, by their chat-completions names."""
    reasoning: Reasoning


class Adjustment(NamedTuple):
    dialect: "Dialect"
    warning: str = ""


@dataclass(frozen=True)
class Dialect:
    """Each adjustment only adds to it, so a request is sent again a bounded number of times."""

    api: str
    api_is_fixed: bool
    switch: Switch
    marks_cache: bool = False
    highest_effort: str = "max"
    rewrites: frozenset[str] = frozenset()
    refused_fields: frozenset[str] = frozenset()
    limit_field: str = "max_tokens"

    def body(self, request: Request) -> dict[str, Any]:
        messages = self.rewritten(request.messages)
        if refused := self.refused_fields.intersection(providers.REASONING_FIELDS):
            messages = [without(message, refused) for message in messages]
        body = APIS[self.api].request(messages, request.tools, self._fields(request))
        if self.marks_cache and self.api == "chat":
            body = chat_api.with_cache_marks(body)
        return without({"model": request.model, "stream": True, **body}, self.refused_fields)

    def rewritten(self, messages: list[Message]) -> list[Message]:
        for name, rewrite in _REWRITES.items():
            if name in self.rewrites:
                messages = list(rewrite.apply(messages))
        return messages

    def _fields(self, request: Request) -> dict[str, Any]:
        fields = self._reasoning_fields(request) | dict(request.fields)
        if "max_tokens" in fields and self.api == "chat":
            fields[self.limit_field] = fields.pop("max_tokens")
        return without(fields, self.refused_fields)

    def _reasoning_fields(self, request: Request) -> dict[str, Any]:
        wanted, switch = request.reasoning, "effort" if self.api == "responses" else self.switch
        if wanted.effort == "max":
            wanted = wanted._replace(effort=self.highest_effort)
        fields = reasoning.fields(switch, wanted, max_tokens=request.fields.get("max_tokens"))
        if self.api == "responses" and wanted.is_shown and wanted.is_on is not False:
            fields["summary"] = "auto"
        if switch == "template" and providers.is_nemotron(request.model):
            kwargs = reasoning.nemotron_kwargs(wanted, has_tools=bool(request.tools))
            fields = merged(fields, {"chat_template_kwargs": kwargs} if kwargs else {})
        return without(fields, self.refused_fields)

    def learn(self, refusal: Refusal, request: Request, chosen: set[str]) -> Adjustment | None:
        """None if no other form would help. The loss of a field in `chosen`, the user's, is warned of."""
        # A name such as llama-vision or qwen-thinking is no complaint about images or thinking.
        text = re.sub(rf"(?<![\w-]){re.escape(request.model)}(?![\w-])", "", refusal.text)
        if refusal.status not in (400, 404, 413, 415, 422, 500, 501) or providers.BAD_CALL.search(text):
            return None
        if self.api == "chat" and providers.USE_RESPONSES.search(text):
            return None if self.api_is_fixed else Adjustment(replace(self, api="responses"))
        if providers.OVERFLOW.search(text):
            return None
        for name in providers.STEERING_FIELDS:
            if name in self._fields(request) and name in text:
                return self._leaving_out(name, request, chosen)
        if refusal.status not in (400, 422):
            return self._about_messages(text, refusal, request)
        return (
            self._about_fields(text, request, chosen)
            or self._about_messages(text, refusal, request)
            or self._about_reasoning(text, request)
        )

    def _about_messages(self, text: str, refusal: Refusal, request: Request) -> Adjustment | None:
        if self.marks_cache and re.search(f"cache_control|{_WANTS_TEXT}", text, re.I):
            warning = "The endpoint refuses cache_control, so a long task may cost several times as much."
            return Adjustment(replace(self, marks_cache=False), warning)
        sent = self.rewritten(request.messages)
        for name, rewrite in _REWRITES.items():
            asked = re.search(rewrite.refusal, text, re.I) or refusal.status == rewrite.status
            if asked and name not in self.rewrites and list(rewrite.apply(sent)) != sent:
                warning = rewrite.warning.format(refusal=refusal)
                return Adjustment(replace(self, rewrites=self.rewrites | {name}), warning)
        return None

    def _about_fields(self, text: str, request: Request, chosen: set[str]) -> Adjustment | None:
        fields, refuses = self._fields(request), providers.FIELD_REFUSED.search(text)
        if refuses and "max_tokens" in fields and self.api == "chat" and "max_completion_tokens" in text:
            return Adjustment(replace(self, limit_field="max_completion_tokens"))
        optional = [*fields, "stream_options" if self.api == "chat" else "include"]
        optional += [name for name in providers.REASONING_FIELDS if any(name in m for m in request.messages)]
        sent_as = responses_api.FIELD_NAMES if self.api == "responses" else {}
        named = [
            (mention.start(), name)
            for name in set(optional) - self.refused_fields
            if (mention := re.search(rf"\b{re.escape(sent_as.get(name, name))}\b", text))
        ]
        if "summary" in fields and "summar" in text:
            return self._leaving_out("summary", request, chosen)
        if self.switch == "budget" and "thinking" in fields and "adaptive" in text:
            return Adjustment(replace(self, switch="adaptive"))
        if refuses and named:
            # In "temperature is not supported with reasoning", the first is the one at fault.
            return self._leaving_out(min(named)[1], request, chosen)
        return None

    def _about_reasoning(self, text: str, request: Request) -> Adjustment | None:
        names = sorted(reasoning.SWITCHES.intersection(self._reasoning_fields(request)))
        if names and providers.EFFORT_REFUSED.search(text):
            return self._leaving_out(names[0], request, set())
        return None

    def _leaving_out(self, name: str, request: Request, chosen: set[str]) -> Adjustment:
        dialect = replace(self, refused_fields=self.refused_fields | {name})
        if name == "chat_template_kwargs":
            return Adjustment(replace(dialect, switch="effort" if self.switch == "template" else self.switch))
        if name == "summary":
            return Adjustment(dialect, "The endpoint gives no summary of this model's reasoning to show.")
        if name in (switches := self._reasoning_fields(request)):
            effort = None if request.reasoning.is_on is False else request.reasoning.effort
            if effort == "max" and (lower := reasoning.LOWER_EFFORT.get(self.highest_effort)):
                return Adjustment(replace(self, highest_effort=lower))
            if "chat_template_kwargs" in switches and providers.is_nemotron(request.model):
                return Adjustment(dialect)  # its template has been told the effort too
            return Adjustment(dialect, _NO_EFFORT if effort else _NO_SWITCH)
        was_chosen = ("max_tokens" if name == self.limit_field else name) in chosen
        return Adjustment(dialect, f"The endpoint refuses {name}, so it is left out." if was_chosen else "")


def merged(base: dict[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Tables that both have are merged too."""
    return base | {
        name: merged(base[name], value)
        if isinstance(value, dict) and isinstance(base.get(name), dict)
        else value
        for name, value in extra.items()
    }


def without(fields: dict[str, Any], names: set[str] | frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
