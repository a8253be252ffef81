"""Where settings, data and caches live, following the XDG variables."""

import itertools
import os
import tempfile
from pathlib import Path

_LONGEST_PATH = 2048


def _xdg(variable: str, default: str) -> Path:
    base = os.environ.get(variable, "")
    # The XDG specification says to ignore a relative value.
    return (Path(base) if os.path.isabs(base) else Path.home() / default) / "bash-agent"


def config_dir() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def data_dir() -> Path:
    return _xdg("XDG_DATA_HOME", ".local/share")


def sign_ins_dir() -> Path:
    return data_dir() / "sign-ins"


def cache_dir() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def make_private_dir(folder: Path) -> Path:
    """Create `folder` and any missing parents, readable by their owner alone."""
    return make_dirs(folder, 0o700)


def make_dirs(folder: Path, mode: int = 0o777) -> Path:
    """`os.makedirs` gives the mode to the last folder only, and fails on a deep tree."""
    missing = itertools.takewhile(lambda each: not each.is_dir(), itertools.chain([folder], folder.parents))
    for each in reversed([*missing]):
        each.mkdir(mode, exist_ok=True)
    return folder


def remove_tree(top: str) -> None:
    """For a folder that nobody else writes. `shutil.rmtree` fails on unreadable or very deep folders."""
    folders = [top]
    for folder in folders:
        for entry in list(os.scandir(folder)):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.path)
                continue
            os.chmod(path := entry.path, 0o700)
            if len(os.fsencode(path)) > _LONGEST_PATH:
                os.rename(entry.path, path := f"{top}/{entry.inode()}")
            folders.append(path)
    for folder in reversed(folders):
        os.rmdir(folder)


def write_private(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that a crash leaves either the old content or the new."""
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
