"""The tools on offer. One entry gives both the schema that the model sees and what a call does."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bash_agent.events import Result

Arguments = Mapping[str, Any]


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
    """The bash command for a call, which then passes `ExecOnConfirm` like any other."""
    structure: Callable[[str], dict[str, Any]] | None = None
    """Makes a result of the command's stdout, if it succeeded."""
    compute: Callable[[Arguments], dict[str, Any]] | None = None
    """Instead of `command`, for a tool that touches nothing."""

    def schema(self) -> dict[str, Any]:
        properties = {
            name: {"type": each.type} | ({"description": each.description} if each.description else {})
            for name, each in self.parameters.items()
        }
        required = [name for name, each in self.parameters.items() if each.required]
        parameters = {"type": "object", "properties": properties, "required": required}
        return {"name": self.name, "description": self.description, "parameters": parameters}

    def call(self, arguments: Arguments, execute: Callable[[str], Result]) -> str:
        """The JSON that the model gets."""
        try:
            answer = self.compute(arguments) if self.compute else self._through_bash(arguments, execute)
        except ToolError as error:
            answer = {"error": str(error)}
        return json.dumps(answer, ensure_ascii=False).encode(errors="replace").decode()

    def _through_bash(self, arguments: Arguments, execute: Callable[[str], Result]) -> dict[str, Any]:
        assert self.command
        result = execute(self.command(arguments))
        if self.structure and result.exit_code == 0 and not result.notes:
            try:
                return self.structure(result.stdout)
            except ValueError:
                pass  # an unusual system's output is still of use as text
        return result.for_model()


BASH = Tool(
    "exec_bash_command",
    "Run a bash command, after the user confirms it. Returns stdout, stderr, exit_code and cwd.",
    {"cmd": Parameter()},
    command=lambda arguments: str(arguments["cmd"]),
)
