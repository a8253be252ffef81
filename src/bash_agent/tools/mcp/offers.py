"""Turning a server's tool into a name and a schema that endpoints accept, masked and limited in size."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

from bash_agent.config.values import MCP_PREFIX

Mask = Callable[[str], str]

_NAME_CHARS = 64
_TEXT_CHARS = 2000
_MOST_VALUES, _DEEPEST = 5000, 40
_UNSENT = ("$schema", "$id", "$defs", "definitions", "title")
# OpenAI and Anthropic refuse a whole request for one of these at the top of a schema.
_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "const")


class SchemaTooLarge(Exception):
    pass


def name_for(server: str, tool: str) -> str:
    """It depends on nothing else, so that trust in a name never passes to another tool."""
    name = f"{MCP_PREFIX}{server}__{tool}"
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and len(name) <= _NAME_CHARS:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{plain[: _NAME_CHARS - 9]}_{digest}"


def bounded(text: str, mask: Mask, chars: int = _TEXT_CHARS) -> str:
    """Masked first, or a secret that the cut goes through would be missed."""
    text = mask(text[: chars + 2**14])
    return text if len(text) <= chars else text[: chars - 3] + "..."


def parameters_for(schema: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """Raises `SchemaTooLarge`. The server still checks the arguments against what is left out."""
    plain = _Inliner(schema, mask).copy(schema, ("#",), 0)
    properties, required = plain.get("properties"), plain.get("required")
    properties = properties if isinstance(properties, dict) else {}
    parameters = {key: value for key, value in plain.items() if key not in (*_UNSENT, *_NOT_AT_THE_TOP)}
    branches = [
        each for key in _NOT_AT_THE_TOP[:3] if isinstance(plain.get(key), list) for each in plain[key]
    ]
    choices: dict[str, list[Any]] = {}
    for branch in branches:
        if isinstance(branch, dict) and isinstance(branch.get("properties"), dict):
            for name, each in branch["properties"].items():
                choices.setdefault(name, []).append(each)
    properties = {name: {"anyOf": each} for name, each in choices.items()} | properties
    if "properties" not in plain:
        parameters.setdefault("additionalProperties", True)
    names = [name for name in required if isinstance(name, str)] if isinstance(required, list) else []
    properties = {name: each if isinstance(each, dict) else {} for name, each in properties.items()}
    properties |= {name: {} for name in names if name not in properties}
    return parameters | {"type": "object", "properties": properties, "required": [*dict.fromkeys(names)]}


class _Inliner:
    """Many endpoints refuse `$ref`. One that is circular, or leads nowhere, becomes "any value"."""

    def __init__(self, root: dict[str, Any], mask: Mask) -> None:
        self._root, self._mask, self._left = root, mask, _MOST_VALUES

    def copy(self, value: Any, within: tuple[str, ...], depth: int) -> Any:
        self._left -= 1
        if self._left < 0 or depth > _DEEPEST:
            raise SchemaTooLarge
        if isinstance(value, str):
            return bounded(value, self._mask)
        if isinstance(value, list):
            return [self.copy(each, within, depth + 1) for each in value]
        if not isinstance(value, dict):
            return value
        unsent = ("$ref", *(_UNSENT if depth == 0 else ()))
        rest = {key: each for key, each in value.items() if key not in unsent}
        if isinstance(reference := value.get("$ref"), str) and reference not in within:
            return self.copy(self._at(reference) | rest, (*within, reference), depth + 1)
        if rest.get("type") == "array":
            rest.setdefault("items", {})  # OpenAI refuses an array without
        return {self._mask(key): self.copy(each, within, depth + 1) for key, each in rest.items()}

    def _at(self, reference: str) -> dict[str, Any]:
        found: Any = self._root if reference.startswith("#/") else {}
        for part in reference.split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): each for index, each in enumerate(found)}
            found = found.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found if isinstance(found, dict) else {}
