"""Where this copy was installed from, so that a message can say how to install another."""

import json
import re
import shlex
import sys
from importlib import metadata, util
from typing import Any
from urllib.parse import unquote

from bash_agent.errors import UsageError

UNKNOWN_SOURCE = "git+URL"


def _origin() -> Any:
    """Installers record this for whatever does not come from an index (PEP 610)."""
    try:
        return json.loads(metadata.distribution("bash-agent").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return {}


def _without_login(url: str) -> str:
    return re.sub(r"^(https?://)[^/]*@", r"\1", url)


def install_line(*, force: bool = False) -> str:
    """Never by name: the project is not in a package index, where that name could be anyone's."""
    origin = _origin()
    commit = origin.get("vcs_info", {}).get("commit_id")
    if not commit or origin["url"].startswith("file:"):
        source = UNKNOWN_SOURCE
    else:
        source = f"git+{_without_login(origin['url'])}@{commit}"
    return shlex.join(["pipx", "install", *(["--force"] if force else []), source])


def extra_install_line(extra: str) -> str:
    """Adds the extra to this copy's own environment, from where the copy came."""
    origin = _origin()
    url = origin.get("url", "file://.")
    if url.startswith("file://"):
        wanted = f"{unquote(url.removeprefix('file://'))}[{extra}]"
    else:
        scheme = "git+" if "vcs_info" in origin else ""
        wanted = f"bash-agent[{extra}] @ {scheme}{_without_login(url)}"
    python = sys.executable
    pip = [python, "-m", "pip"] if util.find_spec("pip") else ["python3", "-m", "pip", "--python", python]
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    return shlex.join([*pip, "install", *editable, wanted])


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(util.find_spec, modules)):
        raise UsageError(
            f"This command needs the extra {extra}. Install it with:\n{extra_install_line(extra)}"
        )
