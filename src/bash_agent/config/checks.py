"""The kinds of value that a setting can have, each with its check."""

import json
import os
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from bash_agent.config.hosts import checked_host
from bash_agent.config.table import Rule


def _listed(value: object) -> object:
    """A flag or a variable holds a list as `a,b` or as JSON."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith('["') or value == "[]" else [value]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [part.strip() for item in value for part in item.split(",") if part.strip()]
    return value


def _paths(value: object) -> object:
    """A name may hold a comma, so only a variable's text is split at those."""
    if not isinstance(value, list):
        return json.loads(value) if isinstance(value, str) and value.startswith('["') else _listed(value)
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value if item != ""]


def base_of(url: str) -> str:
    """Idempotent, so that a URL is recognised however often it has been checked."""
    return re.sub(r"(/chat/completions|[/\s])+$", "", url.strip()[:2000])


def checked_url(value: str) -> str:
    parts = urlsplit(value := value.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[\s\\]", value):
        raise ValueError("give a URL such as http://localhost:11434/v1")
    if parts.port == 0 or "@" in parts.netloc or not value.isprintable():
        raise ValueError("give a plain URL, with a port from 1 to 65535 and no user name")
    return base_of(value)


def _server_url(value: str) -> str:
    """Kept as it is written, since a slash at the end may matter."""
    try:
        checked_url(value)
    except ValueError:
        raise ValueError("give a URL such as http://localhost:3001/mcp, with no user name") from None
    return value.strip()


def _number_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, int | float) else value


def _without_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("it holds a NUL character")
    return value


def checked_key(value: str) -> str:
    if not re.fullmatch(r"[ -~]*", value := value.strip()):
        raise ValueError("a key is plain ASCII on one line; copy it again")
    return value


def _regex(value: str) -> str:
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None


def _decoded(value: object) -> object:
    """A variable holds a table as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("put tables in config.toml") from None


def _request_fields(table: dict[str, Any]) -> dict[str, Any]:
    if own := sorted(table.keys() & {"model", "messages", "input", "tools", "stream"}):
        raise ValueError(f"bash-agent sets {own[0]} itself")
    try:
        json.dumps(table, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("JSON has no dates, inf or nan; put such a value in quotes") from None
    return table


def _matching(pattern: str, fix: str) -> Rule:
    def check(value: str) -> str:
        if not (value.isprintable() and re.fullmatch(pattern, value)):
            raise ValueError(fix)
        return value

    return Rule(after=check)


def within(least: float, most: float = float("inf"), *, inclusive: bool = True) -> Rule:
    def check(value: float) -> float:
        if not (value >= least if inclusive else value > least):  # also true of NaN
            bound = f"or equal to {least}" if inclusive else least
            raise ValueError(f"it should be greater than {bound}")
        if value > most:
            raise ValueError(f"it should be less than or equal to {most}")
        return value

    return Rule(after=check)


LISTED = Rule(before=_listed)
DECODED = Rule(before=_decoded)
Url = Annotated[str, Rule(after=checked_url)]
Key = Annotated[str, Rule(after=checked_key)]
Regex = Annotated[str, Rule(after=_regex)]
RequestFields = Annotated[dict[str, Any], DECODED, Rule(after=_request_fields)]
Words = Annotated[list[str], LISTED]
Hosts = Annotated[list[Annotated[str, Rule(after=checked_host)]], LISTED]
Folders = Annotated[list[Annotated[str, Rule(after=_without_nul)]], Rule(before=_paths)]
Count = Annotated[int, within(0, inclusive=False)]
Seconds = Annotated[float, within(0, 10**7, inclusive=False)]
ModelName = Annotated[str, _matching(".+", "give a model's name")]
Name = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]{0,63}", "use up to 64 letters, digits and _")]
# With `__` in a server's name, two servers could give a tool the same one.
ServerName = Annotated[
    str,
    _matching(
        r"(?=.{,32}$)[A-Za-z0-9]+([_-][A-Za-z0-9]+)*", "use up to 32 letters and digits, joined by - or _"
    ),
]
ServerUrl = Annotated[str, Rule(after=_server_url)]
Word = Annotated[str, Rule(before=_number_as_text, after=_without_nul)]
FieldName = Annotated[str, _matching(r"[A-Za-z0-9_.-]+", "use letters, digits, _ and -")]
Target = Annotated[
    str,
    _matching(
        r"local|(ssh|docker|podman)://\S.*",
        "use local, ssh://[user@]host[:port], docker://NAME or podman://NAME",
    ),
]
