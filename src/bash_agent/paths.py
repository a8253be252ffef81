"""Where settings, data and caches live, following the XDG variables."""

import os
from pathlib import Path


def _xdg(variable: str, default: str) -> Path:
    base = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative value.
    return (Path(base) if os.path.isabs(base) else Path.home() / default) / "bash-agent"


def config_dir() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def data_dir() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def cache_dir() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def make_private_dir(folder: Path) -> Path:
    """Create `folder` and any missing parents, readable by their owner alone."""
    if not folder.is_dir():
        make_private_dir(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def write_private(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a crash leaves either the old content or the new."""
    import tempfile  # slow to import, and the prompt is drawn before anything is written

    descriptor, partial = tempfile.mkstemp(dir=make_private_dir(path.parent), prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise
