"""Start the embedded model: fetch it on first use, then serve it on loopback."""

import json
import os
import re
import secrets
import stat
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, UsageError
from bash_agent.model.embedded import runtime
from bash_agent.model.embedded.catalog import MODELS, HubModel, Sampling, Source
from bash_agent.model.embedded.child import Child

ShowProgress = Callable[[str, int, int | None], None]
"""Takes a label, the bytes done and their total, which is None when unknown."""

# Models are trained on 128k tokens and more, which would take gigabytes of memory.
_DEFAULT_CONTEXT = 16384
_SMALLEST_WITH_EXAMPLES = 4096
# A small model can repeat itself for ever.
_REPLY_TOKENS = 2048


class DownloadRefused(AgentError):
    """The hub answered, and would not hand the model over."""


@dataclass(frozen=True, kw_only=True)
class EmbeddedServer:
    base_url: str
    api_key: str = field(repr=False)
    model: str
    context_window: int
    label: str
    sampling: Sampling
    """Request fields that suit the model."""
    tool_calls: str | None
    """The value of `--tool-calls` that the model needs, if it needs one."""
    _child: Child

    def preload(self, request: dict[str, Any], progress: ShowProgress, cancel: Cancel) -> None:
        """Have the model read a chat request that later ones begin with, or restore its saved KV cache."""
        self._child.send(request)
        for message in self._child.messages(cancel):
            if "progress" not in message:
                return
            progress(*message["progress"])

    def close(self) -> None:
        self._child.close()


def start(spec: str, *, context_window: int | None, progress: ShowProgress, cancel: Cancel) -> EmbeddedServer:
    """Serve a model of the catalog, or `local:FILE.gguf`, until `close` or until this process ends."""
    known = MODELS.get(spec)
    if known and not known.gguf.exists():
        runtime.check()
        _fetch(known, progress, cancel)
    gguf = known.gguf if known else _own_file(spec)
    tool_calls = known.tool_calls if known else None
    wanted = context_window or _DEFAULT_CONTEXT
    if tool_calls:
        wanted = max(wanted, _SMALLEST_WITH_EXAMPLES)
    if known and known.trained_context:
        wanted = min(wanted, known.trained_context)
    # llama.cpp speaks JSON, which cannot hold every file name.
    name = gguf.stem.encode(errors="replace").decode()
    api_key = secrets.token_urlsafe(32)
    request = {
        "gguf": str(gguf),
        "name": name,
        "api_key": api_key,
        "context_window": wanted,
        "template": _template(known.reply_start) if known and tool_calls else "",
        "saved_prompts": str(paths.cache_dir() / "prompts"),
    }
    progress(f"Loading {name}", 0, None)
    child = Child("serve", request, dict(os.environ))
    try:
        ready = next(child.messages(cancel), None)
        if ready is None:
            raise _load_failure(gguf, child.exit_log(), downloaded=known is not None)
    except BaseException:
        child.close()
        raise
    return EmbeddedServer(
        base_url=f"{ready['address']}/v1",
        api_key=api_key,
        model=name,
        context_window=min(wanted, ready["context_window"]),
        label=known.label if known else name,
        sampling=dict(known.sampling) if known else {"max_tokens": _REPLY_TOKENS},
        tool_calls=tool_calls,
        _child=child,
    )


def _template(reply_start: str) -> str:
    chatml = Path(__file__).with_name("chatml.jinja").read_text(encoding="utf-8")
    return f"{{%- set reply_start = {json.dumps(reply_start)} -%}}{chatml}"


def _own_file(spec: str) -> Path:
    path = Path(os.path.expanduser(spec.removeprefix("local:"))).absolute()
    choices = "Use --model local, local:small, local:tiny or local:FILE.gguf."
    try:
        # Opening a pipe would wait for a writer.
        is_gguf = stat.S_ISREG(path.stat().st_mode) and _starts_as_gguf(path)
    except OSError as error:
        raise UsageError(f"Cannot read the model {path}: {error.strerror}.\n{choices}") from None
    if not is_gguf:
        raise UsageError(f"{path} is not a GGUF file.\n{choices}")
    return path


def _starts_as_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def _fetch(model: HubModel, progress: ShowProgress, cancel: Cancel) -> None:
    *preferred, last = model.sources
    for source in preferred:
        with suppress(DownloadRefused):
            return _fetch_from(source, model, progress, cancel)
    return _fetch_from(last, model, progress, cancel)


def _fetch_from(source: Source, model: HubModel, progress: ShowProgress, cancel: Cancel) -> None:
    request = {**source._asdict(), "gguf": str(model.gguf), "quantisation": model.name.rpartition("-")[2]}
    environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
    progress(f"Downloading {source.repo}", 0, None)
    with closing(Child("fetch", request, environment)) as child:
        for message in child.messages(cancel):
            if "failure" in message:
                raise _fetch_failure(source, model, message["failure"], message["detail"])
            progress(*message["progress"])
        if not model.gguf.exists():
            raise _fetch_failure(source, model, "other", child.exit_log()[-1])


def _fetch_failure(source: Source, model: HubModel, kind: str, detail: str) -> AgentError:
    if kind == "refused":
        return DownloadRefused(f"The Hugging Face hub refused the download of {source.repo} ({detail}).")
    fix = {
        "network": "Check the network and try again, or use --model local:FILE.gguf.",
        "disk": f"Free {model.gigabytes} GB, or point XDG_CACHE_HOME and HF_HOME at a larger disk.",
        "other": "Check that the cache folders (XDG_CACHE_HOME, HF_HOME) can be written, and try again.",
    }[kind]
    return AgentError(f"Could not fetch {source.repo}: {detail}.\n{fix}")


def _load_failure(gguf: Path, log: list[str], *, downloaded: bool) -> AgentError:
    if any("libgomp" in line for line in log) or log[-1].startswith(("ImportError", "ModuleNotFoundError")):
        return runtime.import_failure(log)
    # llama.cpp's first error is the cause; those after it only pass it on.
    errors = [found[1] for line in log if (found := re.match(r"[\d.]+ E (?:\w+: )*(.+)", line))]
    cause = (errors[0] if errors else log[-1])[:200].rstrip(".")
    if re.search("alloc|SIGKILL|OverflowError", cause):
        fix = "Free some memory, or lower --context-window."
    else:
        fix = (
            "Delete that file to fetch it anew." if downloaded else "Download it again, or try another GGUF."
        )
    return AgentError(f"llama.cpp could not load {gguf.resolve()}: {cause}.\n{fix}")
