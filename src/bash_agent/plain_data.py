"""Dataclasses as JSON, and back."""

import functools
import json
from collections.abc import Callable
from typing import Any


def to_json(value: object) -> str:
    return json.dumps(value, default=vars)


def validated(shape: Any, content: object) -> Any:
    """Decoded JSON as an instance of `shape`. Raises `ValueError` or `TypeError` if it does not fit."""
    return _validator(shape)(content)


@functools.cache
def _validator(shape: Any) -> Callable[[object], Any]:
    from pydantic import TypeAdapter  # noqa: PLC0415 - over 50 ms, and few commands read such data

    return TypeAdapter(shape).validate_python
