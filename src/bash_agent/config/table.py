"""Tables of typed values, which can be filled without loading pydantic.

Loading it takes about 0.2 s. So values in their usual form are converted here, and all others are left to
pydantic, to convert or to reject.
"""

import copy
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Self, TypeVar, Union, get_args, get_origin

_Mark = TypeVar("_Mark")
_SWITCHES = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


class Rule:
    """In an annotation: what is done before and after the type is checked. May raise `ValueError`."""

    def __init__(
        self,
        *,
        before: Callable[[Any], Any] = lambda value: value,
        after: Callable[[Any], Any] = lambda value: value,
    ) -> None:
        self.before, self.after = before, after

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema  # noqa: PLC0415 (only pydantic calls this)

        checked = core_schema.no_info_after_validator_function(self.after, handler(source))
        return core_schema.no_info_before_validator_function(self.before, checked)


class Table:
    """The class's annotations are the keys, and its attributes the defaults. Making one checks nothing."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    @classmethod
    def kinds(cls) -> dict[str, Any]:
        tables = [each for each in reversed(cls.__mro__) if issubclass(each, Table)]
        return {key: kind for table in tables for key, kind in table.__annotations__.items()}

    @classmethod
    def marks(cls, mark: type[_Mark]) -> dict[str, _Mark]:
        """By key, the object of that class in its annotation. Keys that have none are left out."""
        kinds = cls.kinds().items()
        return {key: each for key, kind in kinds for each in get_args(kind) if isinstance(each, mark)}

    @classmethod
    def plain_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` as their types. Raises `ValueError` unless all are valid and in their usual form."""
        kinds = cls.kinds()
        return {key: _plain(kinds.get(key), value) for key, value in values.items()}

    def pick(self, *keys: str) -> dict[str, Any]:
        return {key: getattr(self, key) for key in keys}

    def model_copy(self, *, update: Mapping[str, Any]) -> Self:
        """Named as in pydantic, whose method takes over in `Settings`."""
        changed = copy.copy(self)
        vars(changed).update(update)
        return changed


def _plain(kind: Any, value: Any) -> Any:
    origin, parts, given = get_origin(kind), get_args(kind), type(value)
    if origin is Annotated:
        inner, *marks = parts
        rules = [mark for mark in marks if isinstance(mark, Rule)]
        for rule in reversed(rules):  # As in pydantic, a later rule wraps the earlier ones.
            value = rule.before(value)
        value = _plain(inner, value)
        for rule in rules:
            value = rule.after(value)
        return value
    if origin in (Union, UnionType):
        return None if value is None else _plain(parts[0], value)
    if given is kind or (origin is Literal and given is type(parts[0]) and value in parts):
        return value
    if origin is given is list:
        return [_plain(parts[0], item) for item in value]
    if origin is given is dict:
        return {_plain(parts[0], key): _plain(parts[1], item) for key, item in value.items()}
    if given is dict and isinstance(kind, type) and issubclass(kind, Table):
        table = kind(**kind.plain_values(value))
        if all(hasattr(table, key) for key in kind.kinds()):
            return table
    if kind in (int, float) and given in (str, int) and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", str(value)):
        return kind(value)
    if kind is bool and given is str and value in _SWITCHES:
        return _SWITCHES[value]
    if kind is Path and given is str:
        return Path(value)
    raise ValueError("left to pydantic")
