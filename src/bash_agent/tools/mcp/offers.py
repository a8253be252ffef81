"""Turning a server's tool into a name and a schema that endpoints accept, masked and limited in size."""

import hashlib
import math
import re
from collections.abc import Callable
from typing import Any

from bash_agent.config.values import MCP_PREFIX

Mask = Callable[[str], str]

_NAME_CHARS = 64
_TEXT_CHARS = 2000
_MOST_VALUES, _DEEPEST = 5000, 40
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_BRANCHES = ("anyOf", "oneOf", "allOf")
# An endpoint refuses a whole request for one keyword that is not valid, so only these are sent, if they are.
_KEYWORDS: dict[str, Callable[[Any], bool]] = {
    key: is_valid
    for keys, is_valid in {
        "description title format contentEncoding contentMediaType": lambda value: isinstance(value, str),
        "minimum maximum exclusiveMinimum exclusiveMaximum": lambda value: type(value) in (int, float),
        "multipleOf": lambda value: type(value) in (int, float) and value > 0,
        "minLength maxLength minItems maxItems": lambda value: type(value) is int and value >= 0,
        "minProperties maxProperties": lambda value: type(value) is int and value >= 0,
        "uniqueItems deprecated nullable additionalProperties": lambda value: isinstance(value, bool),
        "enum examples": lambda value: isinstance(value, list) and bool(value),
        "const default": lambda _value: True,
    }.items()
    for key in keys.split()
}


class SchemaTooLarge(Exception):
    pass


def name_for(server: str, tool: str) -> str:
    """It depends on nothing else, so that trust in a name never passes to another tool."""
    return _plain(f"{MCP_PREFIX}{server}__{tool}", r"[^A-Za-z0-9_-]")


def _plain(name: str, unfit: str) -> str:
    plain = re.sub(unfit, "_", name)
    if plain == name and 0 < len(name) <= _NAME_CHARS:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{plain[: _NAME_CHARS - 9]}_{digest}"


def bounded(text: str, mask: Mask, chars: int = _TEXT_CHARS) -> str:
    """Masked first, or a secret that the cut goes through would be missed."""
    text = mask(text[: chars + 2**14].encode(errors="replace").decode())
    return text if len(text) <= chars else text[: chars - 3] + "..."


def parameters_for(schema: dict[str, Any], mask: Mask) -> tuple[dict[str, Any], dict[str, str]]:
    """The schema to send, and the server's own name for each argument in it. Raises `SchemaTooLarge`.

    The server still checks the arguments against what is left out.
    """
    plain = _Copier(schema, mask).schema(schema, ("#",), 0)
    properties, required = _arguments_of(plain)
    properties |= {name: {} for name in required if name not in properties}
    # Anthropic refuses a whole request for another name, and OpenAI too for one of these keys at the top.
    sent = {name: _plain(name, r"[^A-Za-z0-9_.-]") for name in properties}
    parameters = {key: it for key, it in plain.items() if key not in (*_BRANCHES, "enum", "const", "title")}
    if "properties" not in plain:
        parameters.setdefault("additionalProperties", True)
    parameters |= {
        "type": "object",
        "properties": {sent[name]: each for name, each in properties.items()},
        "required": [sent[name] for name in required],
    }
    return parameters, {new: name for name, new in sent.items()}


def _arguments_of(schema: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Its properties with those of all its branches, and the names that every call needs."""
    choices: dict[str, list[Any]] = {}
    required = [*schema.get("required", ())]
    for key in _BRANCHES:
        for properties, names in map(_arguments_of, schema.get(key, ())):
            required += names if key == "allOf" else ()
            for name, each in properties.items():
                choices.setdefault(name, []).append(each)
    merged = {name: {"anyOf": each} if each[1:] else each[0] for name, each in choices.items()}
    return merged | schema.get("properties", {}), [*dict.fromkeys(required)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class _Copier:
    """Many endpoints refuse `$ref`. One that is circular, or leads nowhere, becomes "any value"."""

    def __init__(self, root: dict[str, Any], mask: Mask) -> None:
        self._root, self._mask, self._left = root, mask, _MOST_VALUES

    def schema(self, given: Any, within: tuple[str, ...], depth: int) -> dict[str, Any]:
        def inner(each: Any) -> dict[str, Any]:
            return self.schema(each, within, depth + 1)

        self._count(depth)
        if not isinstance(given, dict):
            return {}
        if isinstance(reference := given.get("$ref"), str) and reference not in within:
            rest = {key: each for key, each in given.items() if key != "$ref"}
            return self.schema(self._at(reference) | rest, (*within, reference), depth + 1)
        new: dict[str, Any] = {}
        kinds = [str(each).lower() for each in _as_list(given.get("type")) or [given.get("type")]]
        if all(each in _TYPES for each in kinds):
            new["type"] = [*dict.fromkeys(kinds)] if kinds[1:] else kinds[0]
        for key, value in given.items():
            if key in _KEYWORDS and _KEYWORDS[key](copied := self._data(value, depth)):
                new[key] = copied
            elif key in (*_BRANCHES, "prefixItems") and _as_list(value):
                new[key] = [*map(inner, value)]
            elif key == "additionalProperties" and isinstance(value, dict):
                new[key] = inner(value)
            elif key == "properties" and isinstance(value, dict):
                new[key] = {self._data(name, depth): inner(each) for name, each in value.items()}
            elif key == "required" and (names := [it for it in _as_list(value) if isinstance(it, str)]):
                new[key] = [*dict.fromkeys(self._data(names, depth))]
        if "array" in kinds or "items" in given:  # OpenAI refuses an array without
            items = given.get("items")
            new["items"] = inner({"anyOf": items} if isinstance(items, list) else items)
        # Each endpoint refuses other regular expressions, but a model can read them all.
        if isinstance(pattern := given.get("pattern"), str):
            new["description"] = f"{new.get('description', '')} Pattern: {self._data(pattern, depth)}".strip()
        if "patternProperties" in given:
            new["additionalProperties"] = True
        return new

    def _data(self, value: Any, depth: int) -> Any:
        self._count(depth)
        if isinstance(value, str):
            return bounded(value, self._mask)
        if isinstance(value, list):
            return [self._data(each, depth + 1) for each in value]
        if isinstance(value, dict):
            return {self._data(key, depth): self._data(each, depth + 1) for key, each in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def _count(self, depth: int) -> None:
        self._left -= 1
        if self._left < 0 or depth > _DEEPEST:
            raise SchemaTooLarge

    def _at(self, reference: str) -> dict[str, Any]:
        found: Any = self._root if reference.startswith("#/") else {}
        for part in reference.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}
