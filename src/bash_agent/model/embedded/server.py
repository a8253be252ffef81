"""Start the embedded model: fetch it on first use, then serve it on loopback."""

import os
import re
import secrets
import stat
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, UsageError
from bash_agent.model.embedded.catalog import MODELS, HubModel, Sampling
from bash_agent.model.embedded.child import Child

Progress = Callable[[str, int, int | None], None]
"""Takes a label, the bytes done and their total, which is None when unknown."""

# Models are trained on 128k tokens and more, which would take gigabytes of memory.
_DEFAULT_CONTEXT = 16384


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
    _child: Child

    def alive(self) -> bool:
        return self._child.alive()

    def close(self) -> None:
        self._child.close()


def start(spec: str, *, context_window: int | None, progress: Progress, cancel: Cancel) -> EmbeddedServer:
    """Serve `local`, `local:tiny` or `local:FILE.gguf` until `close`, or until this process ends."""
    known = MODELS.get(spec)
    if known and not known.gguf.exists():
        _fetch(known, progress, cancel)
    gguf = known.gguf if known else _own_file(spec)
    hidden_tokens = known.template_tokens if known else 0
    wanted = context_window or _DEFAULT_CONTEXT
    if known and known.trained_context:
        wanted = min(wanted, known.trained_context - hidden_tokens)
    # llama.cpp speaks JSON, which cannot hold every file name.
    name = gguf.stem.encode(errors="replace").decode()
    api_key = secrets.token_urlsafe(32)
    order = {
        "gguf": str(gguf),
        "name": name,
        "api_key": api_key,
        "context_window": wanted + hidden_tokens,
        "template": known.template.read_text(encoding="utf-8") if known and known.template else "",
    }
    progress(f"Loading {name}", 0, None)
    child = Child("serve", order, dict(os.environ))
    try:
        ready = next(child.messages(cancel), None)
        if ready is None:
            raise _load_failure(gguf, child.last_words(), downloaded=known is not None)
    except BaseException:
        child.close()
        raise
    return EmbeddedServer(
        base_url=f"{ready['address']}/v1",
        api_key=api_key,
        model=name,
        context_window=min(wanted, ready["context_window"] - hidden_tokens),
        label=known.label if known else name,
        sampling=dict(known.sampling) if known else {},
        _child=child,
    )


def _own_file(spec: str) -> Path:
    path = Path(os.path.expanduser(spec.removeprefix("local:"))).absolute()
    choices = "Use --model local, local:tiny or local:FILE.gguf."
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


def _fetch(model: HubModel, progress: Progress, cancel: Cancel) -> None:
    order = {"repo": model.repo, "revision": model.revision, "files": model.files, "gguf": str(model.gguf)}
    environment = {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
    progress(f"Downloading {model.repo}", 0, None)
    with closing(Child("fetch", order, environment)) as child:
        for message in child.messages(cancel):
            if "failure" in message:
                raise _fetch_failure(model, message["failure"], message["detail"])
            progress(*message["progress"])
        if not model.gguf.exists():
            raise _fetch_failure(model, "other", child.last_words()[-1])


def _fetch_failure(model: HubModel, kind: str, detail: str) -> AgentError:
    if kind == "refused":
        return DownloadRefused(f"The Hugging Face hub refused the download of {model.repo} ({detail}).")
    fix = {
        "network": "Check the network and try again, or use --model local:FILE.gguf.",
        "disk": "Free 2 GB, or point XDG_CACHE_HOME and HF_HOME at a larger disk.",
        "other": "Check that the cache folders (XDG_CACHE_HOME, HF_HOME) can be written, and try again.",
    }[kind]
    return AgentError(f"Could not fetch {model.repo}: {detail}.\n{fix}")


def _load_failure(gguf: Path, log: list[str], *, downloaded: bool) -> AgentError:
    if any("libgomp" in line for line in log):
        return AgentError(
            "The embedded model needs the OpenMP library.\n"
            "Install it: sudo apt install libgomp1 (Fedora: sudo dnf install libgomp)."
        )
    if log[-1].startswith(("ImportError", "ModuleNotFoundError")):
        return AgentError(f"llama.cpp cannot be loaded: {log[-1]}.\nReinstall bash-agent, or use --base-url.")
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
