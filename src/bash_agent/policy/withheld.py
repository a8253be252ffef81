"""Keeping the agent's own keys out of the environment of commands."""

import re
from collections.abc import Collection, Mapping

_KEY_VARIABLES = (
    *("BASH_AGENT_API_KEY", "NVIDIA_API_KEY", "OPENAI_API_KEY"),
    # With either of these, a command could approve the task service's questions.
    *("BASH_AGENT_SERVE_TOKEN", "BASH_AGENT_DATABASE"),
)
# A shorter key is a placeholder such as "x", which an innocent variable may equal.
_SHORTEST_KEY = 8


def without_keys(
    environment: Mapping[str, str], secrets: Collection[str], reveal: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """The environment for commands, and the names that were withheld from it."""
    withheld = [
        name
        for name, value in environment.items()
        if value
        and name not in reveal
        and (name.upper() in _KEY_VARIABLES or (value.strip() in secrets and len(value) >= _SHORTEST_KEY))
    ]
    return {name: value for name, value in environment.items() if name not in withheld}, sorted(withheld)


def withheld_note(withheld: Collection[str], *texts: str) -> str | None:
    """What to say if a command or its output mentions a withheld variable."""
    mentioned = [
        name
        for name in withheld
        if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.ASCII) for text in texts)
    ]
    if not mentioned:
        return None
    return (
        f"The user has set {', '.join(mentioned)}, but bash-agent withholds model keys from commands; "
        f"the user can allow it by starting with --reveal {','.join(mentioned)}."
    )
