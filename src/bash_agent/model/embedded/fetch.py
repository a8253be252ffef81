"""The child process that downloads a model and, if need be, converts it.

As a process it can be ended in the middle of a network read, and its imports cost the agent nothing.
"""

import errno
import fcntl
import io
import signal
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from tqdm import tqdm  # type: ignore[import-untyped]

from bash_agent import paths
from bash_agent.model.embedded.child import Parent


def _exit_cleanly(*_: object) -> None:
    """By an exception, so that partial files are removed. A second signal must not cut that short."""
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(1)


def main() -> None:
    signal.signal(signal.SIGTERM, _exit_cleanly)
    parent = Parent()
    try:
        _install(parent, Path(parent.request["gguf"]))
    except Exception as error:
        parent.send(**_describe(error))


def _install(parent: Parent, target: Path) -> None:
    paths.make_private_dir(target.parent)
    with target.with_suffix(".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            parent.send(progress=["Waiting for another bash-agent's download", 0, None])
            fcntl.flock(lock, fcntl.LOCK_EX)
        if target.exists():
            return
        files = [_download(parent, name) for name in parent.request["files"]]
        partial = target.with_suffix(".partial")
        try:
            partial.unlink(missing_ok=True)
            if files[0].suffix == ".gguf":
                partial.symlink_to(files[0])
            else:
                # It loads numpy and llama.cpp, which a plain download does not need.
                from bash_agent.model.embedded.convert import convert  # noqa: PLC0415

                label = f"Converting {parent.request['repo']}"
                total = sum(file.stat().st_size for file in files)
                quantisation = parent.request["quantisation"]
                convert(files, partial, quantisation, lambda done: parent.send(progress=[label, done, total]))
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _download(parent: Parent, name: str) -> Path:
    repo, revision = parent.request["repo"], parent.request["revision"]
    if isinstance(cached := try_to_load_from_cache(repo, name, revision=revision), str):
        return Path(cached)
    # With no network this fails at once, where the download would retry in silence for 23 seconds.
    get_hf_file_metadata(hf_hub_url(repo, name, revision=revision))
    label = f"Downloading {repo}"

    class Reporter(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            # Xet transfers come with a second bar, one line up, for compressed bytes of unknown total.
            self._counts_the_file = options.get("position") != 0
            super().__init__(**options, file=io.StringIO())

        def display(self, *_args: object, **_options: object) -> None:
            if self._counts_the_file:
                parent.send(progress=[label, int(self.n), self.total])

    return Path(hf_hub_download(repo, name, revision=revision, tqdm_class=Reporter))


def _describe(error: BaseException) -> dict[str, str]:
    """The hub's client wraps what went wrong, so look through the causes."""
    cause: BaseException | None = error
    while cause is not None:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            return {"failure": "refused" if status < 500 else "network", "detail": f"HTTP {status}"}
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return {"failure": "disk", "detail": str(cause.strerror)}
        error, cause = cause, cause.__cause__
        if type(error).__name__ == "OfflineModeIsEnabled":
            return {"failure": "network", "detail": "HF_HUB_OFFLINE is set"}
        if type(error).__module__.startswith("http"):
            return {"failure": "network", "detail": _first_line(error)}
    return {"failure": "other", "detail": _first_line(error)}


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


if __name__ == "__main__":
    main()
