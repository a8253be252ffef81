"""Codex from npm, pointed at the scripted endpoint, which speaks the Responses API to it."""

import json
import subprocess
from pathlib import Path
from typing import Any

from bash_agent.paths import cache_dir
from benchmarks.peers import COMMAND
from tests.support.endpoint import Http, event, output_text

VERSION = "0.177.3"
_FOLDER = cache_dir() / "peers" / f"codex-{VERSION}"
_PROGRAM = _FOLDER / "node_modules/.bin/codex"
ONE_REQUEST = [str(_PROGRAM), "exec", "--skip-git-repo-check", "say hi"]


def install() -> None:
    if not _PROGRAM.exists():
        print(f"Installing Codex in {_FOLDER}", flush=True)
        subprocess.run(
            ["npm", "install", "--silent", "--prefix", _FOLDER, f"@openai/codex@{VERSION}"], check=True
        )


def environment(url: str) -> dict[str, str]:
    # Its sandbox refuses a home under /tmp.
    (home := Path(_FOLDER, "home")).mkdir(exist_ok=True)
    (home / "config.toml").write_text(
        f'''model = "scripted"
model_provider = "loopback"
approval_policy = "never"
analytics.enabled = false
model_providers.loopback = {{ name = "loopback", base_url = "{url}", wire_api = "responses" }}
'''
    )
    return {"CODEX_HOME": str(home)}


def reply(request: dict[str, Any]) -> Http:
    arguments = json.dumps({"cmd": COMMAND, "login": False})
    item = {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
    if any(each.get("type") == "function_call_output" for each in request["input"]):
        item = output_text("Done.", role="assistant")
    events = [
        {"type": "response.created", "response": {"id": "1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "1"}},
    ]
    return Http(headers={"Content-Type": "text/event-stream"}, pieces=[*map(event, events)])
