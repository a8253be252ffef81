"""The folder that the agent works in."""

from pathlib import Path

from bash_agent.config.values import Config
from bash_agent.errors import UsageError


def workspace_of(settings: Config) -> Path:
    """On a remote target, the launch folder: there it only names where conversations belong."""
    wanted = settings.workspace if settings.workspace and settings.target == "local" else Path(".")
    try:
        workspace = wanted.expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError):
        raise UsageError(f"The folder {wanted} does not exist. Give another as --workspace.") from None
    if not workspace.is_dir():
        raise UsageError(f"{wanted} is not a folder. Give one as --workspace.")
    return workspace
