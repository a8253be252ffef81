"""Two copies that name the same version must mean the same data.

After raising `protocol.VERSION`, record the new shapes: .venv/bin/python tests/far/test_protocol.py
"""

import dataclasses
import enum
import json
import typing
from pathlib import Path

from bash_agent.config.values import FAR_SETTINGS
from bash_agent.remote import protocol
from bash_agent.shell.interfaces import Listening

RECORDED = Path(__file__).with_name("protocol.json")


def shapes():
    found = {}

    def name(kind):
        if isinstance(kind, type) and issubclass(kind, enum.Enum):
            return "|".join(each.value for each in kind)
        if (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")) and kind.__name__ not in found:
            found[kind.__name__] = ""  # a type may hold others of its kind
            hints = typing.get_type_hints(kind)
            fields = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind)]
            found[kind.__name__] = ", ".join(f"{field}: {name(hints[field])}" for field in fields)
        if parts := typing.get_args(kind):
            origin = typing.get_origin(kind).__name__
            return f"{origin.removesuffix('Type')}[{', '.join(map(name, parts))}]"
        return getattr(kind, "__name__", str(kind))

    calls = {call: f"{name(given)} -> {name(result)}" for call, (given, result) in protocol.CALLS.items()}
    others = [*protocol.EVENTS.values(), protocol.Context, protocol.JobFacts, Listening]
    frames = ", ".join(map(name, others))
    return {"version": protocol.VERSION, "settings": " ".join(FAR_SETTINGS), "frames": frames} | calls | found


def test_the_shapes_are_those_recorded_for_this_version():
    assert shapes() == json.loads(RECORDED.read_text()), __doc__


if __name__ == "__main__":
    RECORDED.write_text(json.dumps(shapes(), indent=1) + "\n")
