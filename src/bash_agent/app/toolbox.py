"""All the tools on offer: our own, and those of the user's MCP servers, which start when first needed."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.events import Emit, Notice, Waiting
from bash_agent.origin import extra_install_line
from bash_agent.tools.registry import Tool
from bash_agent.tools.toolsets import tools_for

if TYPE_CHECKING:
    from bash_agent.tools.mcp.servers import Servers


class Toolbox:
    def __init__(self, settings: Config, mask: Callable[[str], str]) -> None:
        self._settings, self._mask = settings, mask
        self._servers: Servers | None = None
        self._wants_servers = bool(settings.mcp_servers)

    def tools(self, window: int, emit: Emit, cancel: Cancel) -> dict[str, Tool]:
        """`emit` and `cancel` are also used when the tools are called."""
        own = tools_for(self._settings)
        if self._wants_servers:
            self._wants_servers = False
            self._start_servers(emit)
        return own | self._servers.tools(own, window, emit, cancel) if self._servers else own

    @property
    def has_changed(self) -> bool:
        """`tools` would now give others than it last did."""
        return False

    def instructions(self) -> list[tuple[str, str]]:
        """What the servers say about the use of their tools, each under a title."""
        return []

    def _start_servers(self, emit: Emit) -> None:
        if find_spec("mcp") is None:
            emit(Notice(f"MCP servers need the extra mcp:\n{extra_install_line('mcp')}", warning=True))
            return
        emit(Waiting("Starting MCP servers"))
        from bash_agent.tools.mcp.servers import Servers  # noqa: PLC0415 (an optional extra)

        self._servers = Servers(self._settings, self._mask)

    def close(self) -> None:
        if self._servers:
            self._servers.close()
