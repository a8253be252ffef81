"""The user's own shell (bash, zsh or fish), and what they have defined in it."""

from pathlib import Path

SHELLS = ("bash", "zsh", "fish")


def describer(shell: str) -> str:
    """Defines the function `_bash_agent_describe`, whose output `read_definitions` takes."""
    return Path(__file__).with_name(f"describe.{shell}").read_text(encoding="utf-8")
