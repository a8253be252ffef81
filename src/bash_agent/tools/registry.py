"""The tools on offer. One entry gives both the schema that the model sees and what a call does."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from bash_agent.core import BASH_TOOL, Action
from bash_agent.events import Result
from bash_agent.gate.interface import Invoke, ToolReturn

Arguments = Mapping[str, Any]
Execute = Callable[[Action, Invoke | None], Result]
_MOST_SECONDS = 10**7


class ToolError(Exception):
    """The arguments make no sense. The model is told why."""


class Parameter(NamedTuple):
    description: str = ""
    type: str = "string"
    required: bool = True


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    command: Callable[[Arguments], str] | None = None
    """The bash command for a call, which the gate then treats like any other."""
    structure: Callable[[str], dict[str, Any]] | None = None
    """Makes a result of the command's stdout, if it succeeded."""
    compute: Callable[[Arguments], dict[str, Any]] | None = None
    """Instead of `command`, for a tool that touches nothing."""
    shown: Callable[[Arguments], tuple[str, str]] | None = None
    """The `label` and `sketch` of its `Action`, for a call that says more than its command does."""
    request: Callable[[dict[str, Any]], ToolReturn] | None = None
    """Instead of `command`, for a tool that another program carries out."""
    json_schema: dict[str, Any] | None = None
    """Instead of `parameters`."""
    timeout: Callable[[Arguments], float | None] = lambda _arguments: None
    """The time that a call gives its command."""

    def schema(self) -> dict[str, Any]:
        properties = {
            name: {"type": each.type} | ({"description": each.description} if each.description else {})
            for name, each in self.parameters.items()
        }
        required = [name for name, each in self.parameters.items() if each.required]
        parameters = self.json_schema or {"type": "object", "properties": properties, "required": required}
        return {"name": self.name, "description": self.description, "parameters": parameters}

    def action(self, arguments: dict[str, Any]) -> Action:
        """Raises `ToolError`."""
        if self.request:
            return Action(self.name, arguments, label=Action(self.name, arguments).text)
        if self.command is None:
            return Action(self.name, arguments, touches_nothing=True)
        cmd = self.command(arguments)
        label, sketch = self.shown(arguments) if self.shown else ("", "")
        return Action(self.name, arguments, cmd, label=label, sketch=sketch, timeout=self.timeout(arguments))

    def call(self, arguments: dict[str, Any], execute: Execute) -> str:
        """The JSON that the model gets."""
        try:
            action = self.action(arguments)
            if compute := self.compute:
                result = execute(action, lambda: _json(compute(arguments)))
                return result.stdout if result.error is None else _json(result.for_model())
            return _json(self._answer(execute(action, self.request and partial(self.request, arguments))))
        except ToolError as error:
            return _json({"error": str(error)})

    def _answer(self, result: Result) -> dict[str, Any]:
        if self.structure and result.exit_code == 0 and not result.note:
            try:
                return self.structure(result.stdout)
            except ValueError:
                pass  # an unusual system's output is still of use as text
        return result.for_model()


def _json(answer: dict[str, Any]) -> str:
    return json.dumps(answer, ensure_ascii=False).encode(errors="replace").decode()


def _seconds(arguments: Arguments) -> float | None:
    """Some models fill in 0 for an argument that they do not need."""
    if not 0 <= (seconds := arguments.get("timeout") or 0) <= _MOST_SECONDS:
        raise ToolError(f"Not run: timeout is in seconds, from 1 to {_MOST_SECONDS}.")
    return float(seconds) or None


BASH = Tool(
    BASH_TOOL,
    "Run a bash command, after the user confirms it. Returns stdout, stderr, exit_code and cwd.",
    {"cmd": Parameter(), "timeout": Parameter("Time limit in seconds", "number", required=False)},
    command=lambda arguments: str(arguments["cmd"]),
    timeout=_seconds,
)
