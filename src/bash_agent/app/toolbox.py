"""All the tools on offer: our own, and those of the user's MCP servers, which start when first needed."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.events import Emit, Event, Notice, Sent, Waiting
from bash_agent.origin import extra_install_line
from bash_agent.tools.registry import Tool
from bash_agent.tools.toolsets import tools_for

if TYPE_CHECKING:
    from bash_agent.tools.mcp.servers import Servers


class Toolbox:
    def __init__(self, settings: Config, mask: Callable[[str], str], *, at_terminal: bool = False) -> None:
        """Only a user `at_terminal` is asked to sign in to a server."""
        self._settings, self._mask, self._at_terminal = settings, mask, at_terminal
        self._servers: Servers | None = None
        self._has_started = self._is_outdated = False
        self._may_change = True
        """Once for each model call, or a server that keeps changing its tools would hold that up."""

    def tools(self, window: int, emit: Emit, cancel: Cancel) -> dict[str, Tool]:
        """`emit` and `cancel` are also used when the tools are called, or listed again."""
        own = tools_for(self._settings)
        if not self._has_started:
            self._has_started = True
            self._start_servers(emit)
        self._is_outdated = False
        return own | self._servers.tools(own, window, emit, cancel) if self._servers else own

    @property
    def has_changed(self) -> bool:
        """`tools` would now give others than it last did. This may wait for a server's list."""
        if self._servers and self._may_change and self._servers.refresh():
            self._is_outdated, self._may_change = True, False
        return self._is_outdated

    def hear(self, event: Event) -> None:
        self._may_change |= isinstance(event, Sent)

    def instructions(self) -> list[tuple[str, str]]:
        """What the servers say about the use of their tools, each under a title."""
        return self._servers.instructions() if self._servers else []

    def _start_servers(self, emit: Emit) -> None:
        for name, why in self._settings.mcp_left_out.items():
            emit(Notice(self._mask(f"The MCP server {name} is left out: {why}."), warning=True))
        if not self._settings.mcp_servers:
            return
        if find_spec("mcp") is None:
            emit(Notice(f"MCP servers need the extra mcp:\n{extra_install_line('mcp')}", warning=True))
            return
        emit(Waiting("Starting MCP servers"))
        from bash_agent.tools.mcp.servers import Servers  # noqa: PLC0415 (an optional extra)

        self._servers = Servers(self._settings, self._mask, at_terminal=self._at_terminal)

    def close(self) -> None:
        if self._servers:
            self._servers.close()
