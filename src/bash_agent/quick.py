"""`dataclass` and `re.compile`, at a fraction of their cost at import, where they took a third of a start."""

import dataclasses
import re
from dataclasses import MISSING
from operator import attrgetter
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass", "regex"]


def _dataclass(cls: Any = None, /, *, frozen: bool = False, eq: bool = True, kw_only: bool = False) -> Any:
    """`__init__` is compiled for the class's first instance. The other methods are shared."""
    if cls is None:
        return lambda cls: _dataclass(cls, frozen=frozen, eq=eq, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # else one is made from the signature
    dataclasses.dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)

    def first_init(self: Any, /, *arguments: Any, **named: Any) -> None:
        cls.__init__ = _compiled_init(cls, frozen)
        cls.__init__(self, *arguments, **named)

    cls.__init__, cls.__repr__ = first_init, _repr
    if frozen:
        cls.__setattr__ = _refuse
    if eq:
        values = attrgetter("__class__", *(field.name for field in dataclasses.fields(cls) if field.compare))
        cls.__eq__ = lambda self, other: type(other) is type(self) and values(self) == values(other)
        cls.__hash__ = (lambda self: hash(values(self))) if frozen else None
    return cls


def _compiled_init(cls: Any, frozen: bool) -> Any:
    scope: dict[str, Any] = {"_missing": MISSING, "_set": object.__setattr__}
    by_position: list[str] = []
    by_name: list[str] = []
    body = []
    for field in dataclasses.fields(cls):
        name = value = field.name
        scope[f"_default_{name}"], scope[f"_make_{name}"] = field.default, field.default_factory
        is_required = field.default is field.default_factory is MISSING
        (by_name if field.kw_only else by_position).append(name if is_required else f"{name}=_default_{name}")
        if field.default_factory is not MISSING:
            value = f"_make_{name}() if {name} is _missing else {name}"
        body.append(f"_set(self, {name!r}, {value})" if frozen else f"self.{name} = {value}")
    body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    parameters = ", ".join(["self", *by_position, *["*"] * bool(by_name), *by_name])
    exec(f"def __init__({parameters}): {'; '.join(body)}", scope)
    return scope["__init__"]


def _repr(self: Any) -> str:
    shown = (
        f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr
    )
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse(_self: Any, name: str, _value: Any) -> None:
    raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")


class _Regex:
    """Compiled at its first use. The functions of `re` do not take one; use its methods."""

    def __init__(self, pattern: Any, flags: int = 0) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        found = self.__dict__[name] = getattr(re.compile(self.pattern, self._flags), name)
        return found


if TYPE_CHECKING:
    from dataclasses import dataclass
    from re import compile as regex
else:
    dataclass, regex = _dataclass, _Regex
