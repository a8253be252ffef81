"""Other agents, each in an environment of its own and with its telemetry and downloads off."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bash_agent.paths import cache_dir
from tests.support.endpoint import Http, call_delta, stream

COMMAND = "seq 42423 42425"
NEW_NAME = "{new-name}"
"""Stands for a new conversation's name. Without one, gptme opens a menu before its prompt."""


@dataclass(frozen=True)
class Peer:
    name: str
    version: str
    program: str
    options: list[str]
    one_request: list[str]
    prompt: str
    env: dict[str, str]
    reply: Callable[[dict[str, Any]], Http]

    @property
    def folder(self) -> Path:
        return cache_dir() / "peers" / f"{self.name}-{self.version}"


def _answered(request: dict[str, Any]) -> int:
    return sum(message["role"] == "assistant" for message in request["messages"])


def _whole(request: dict[str, Any], message: dict[str, Any]) -> Http:
    if request.get("stream"):
        return stream(message, usage=(1, 1))
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "", **message}}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return Http(
        body={
            "id": "1",
            "object": "chat.completion",
            "model": "scripted",
            "choices": [choice],
            "usage": usage,
        }
    )


def _mini(request: dict[str, Any]) -> Http:
    command = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" if _answered(request) else COMMAND
    return _whole(request, call_delta("bash", {"command": command}, type="function"))


def _gptme(request: dict[str, Any]) -> Http:
    block = "complete\n" if _answered(request) else f"shell\n{COMMAND}\n"
    return _whole(request, {"content": f"Here.\n```{block}```\n"})


PEERS = [
    Peer(
        "mini-swe-agent",
        "2.4.6",
        "mini",
        ["-m", "openai/scripted"],
        ["-t", "say hi", "-y", "--exit-immediately"],
        "Submit message",
        {
            "MSWEA_CONFIGURED": "1",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        },
        _mini,
    ),
    Peer(
        "gptme",
        "0.35.1",
        "gptme",
        ["-m", "local/scripted", "--name", NEW_NAME],
        ["-n", "say hi"],
        "User",
        {"GPTME_TELEMETRY_ENABLED": "false", "GPTME_TIKTOKEN_TIMEOUT": "0", "GPTME_NO_LOCAL_DISCOVERY": "1"},
        _gptme,
    ),
]


def install(peers: list[Peer] = PEERS) -> None:
    for peer in peers:
        if not (peer.folder / "bin" / peer.program).exists():
            print(f"Installing {peer.name} in {peer.folder}", flush=True)
            subprocess.run([sys.executable, "-m", "venv", peer.folder], check=True)
            subprocess.run(
                [peer.folder / "bin/pip", "install", "-q", f"{peer.name}=={peer.version}"], check=True
            )
