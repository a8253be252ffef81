"""The secret files to hide from a command that nobody was asked about."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence

from bash_agent import paths
from bash_agent.changes import places
from bash_agent.changes.versions import read_start
from bash_agent.policy.secret_files import PUBLIC, SECRET_NAME, has_secret_name, secret_among
from bash_agent.sandbox.guards import text_of

_IN_HOME = ". .ssh .aws .kube .docker .cargo .config .config/gh .config/rclone .cache/huggingface"
_IN_SYSTEM = ("/etc", "/etc/ssh", "/etc/ssl", "/run")
DEPENDENCIES = {".git", "node_modules", "site-packages"}
_SAMPLE_BYTES = 1 << 16
_INDEX_BYTES = 1 << 26
WRITTEN_BY_GPG = r"trustdb\.gpg|tofu\.db|random_seed|public-keys\.d|S\..*|\.#lk.*|.*\.lock"
_PUBLIC_OF_GPG = rf"pubring\..*|.*\.conf|{WRITTEN_BY_GPG}"


def secret_names(folder: str, names: Sequence[str], folders: Sequence[str]) -> list[str]:
    """`folders` are among the `names`. One of which every file is secret counts as one."""
    whole = (name for name in folders if has_secret_name(f"{folder}/{name}/x"))
    return [f"{folder}/{name}" for name in {*secret_among(folder, names), *whole}]


def _real(candidates: Sequence[str]) -> Iterator[str]:
    for path in candidates:
        # `.env` is often a virtual environment, and ssh's config and known hosts are no secret.
        if os.path.exists(path) and has_secret_name(f"{path}/config" if os.path.isdir(path) else path):
            yield os.path.realpath(path)


def patterns(allowed: Sequence[str]) -> list[str]:
    """For those elsewhere, which nobody can list beforehand: a file's name, and the paths to let through."""
    folders = "|".join(re.escape(path) for path in ("/usr", "/etc", "/opt", "/nix", *allowed))
    parts = [
        f"^({folders})(/|$)",
        f"/({'|'.join(map(re.escape, DEPENDENCIES))})/",
        PUBLIC.pattern.removeprefix("(?i)"),
    ]
    return [SECRET_NAME.pattern, "|".join(parts)]


def _can_list(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.R_OK)


def gpg_folder() -> str:
    return os.path.realpath(os.environ.get("GNUPGHOME") or f"{places.home()}/.gnupg")


def of_the_user() -> Iterator[str]:
    home = places.home()
    gpg = gpg_folder()
    in_home = (os.path.normpath(f"{home}/{each}") for each in _IN_HOME.split())
    for folder in [*in_home, *_IN_SYSTEM, str(paths.config_dir())]:
        with contextlib.suppress(OSError):
            found = _real(secret_names(folder, names := os.listdir(folder), names))
            yield from (path for path in found if os.access(path, os.R_OK) and path != gpg)
    if _can_list(gpg):  # gpg needs its public keys, also to have its agent sign
        for path in [f"{gpg}/{name}" for name in os.listdir(gpg) if not re.fullmatch(_PUBLIC_OF_GPG, name)]:
            # One by one, since a hidden folder would be copied as if it were empty.
            yield from [f"{path}/{name}" for name in os.listdir(path)] if _can_list(path) else [path]
    # Transcripts and undo's copies hold whatever the user's files do.
    yield from filter(os.path.isdir, [os.path.realpath(paths.data_dir())])


def of_the_workspace(
    named: Sequence[str], repositories: Sequence[str], holds_secret: Callable[[str], bool]
) -> Iterator[str]:
    """A file that git tracks and that shows no secret, such as a test's fixture, is left for git to read."""
    index = functools.cache(lambda repository: read_start(f"{repository}/index", _INDEX_BYTES) or b"")
    for path in _real(named):
        is_tracked = any(
            os.fsencode(f"{places.shown(path, root)}\0") in index(repository)
            for repository in repositories
            if places.within(path, root := os.path.dirname(repository))
        )
        is_settings = is_tracked or path.endswith("/.npmrc")
        if not is_settings or holds_secret(os.fsdecode(read_start(path, _SAMPLE_BYTES) or b"")):
            yield path


def is_private_key(path: str) -> bool:
    return "PRIVATE KEY-----" in text_of(path).partition("\n")[0]


def is_certificate(path: str) -> bool:
    """Such as a company's authority. Only its name is that of a secret."""
    kinds = set(re.findall(rb"-----BEGIN (.*?)-----", text := os.fsencode(text_of(path))))
    return path.endswith(".pem") and kinds == {b"CERTIFICATE"} and len(text) == os.path.getsize(path)
