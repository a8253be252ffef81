"""The scratch folders, settings and environment in which a command runs."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.everyday.servers import serving

_DATE = "2024-01-02T03:04:05Z"


class BrokenRunError(Exception):
    """A fixture or the agent failed, so there is nothing to compare."""


@dataclass(frozen=True)
class Case:
    name: str
    cmd: str
    """`{url}` stands for the server."""
    setup: str
    """A bash script. It starts in the empty ~/work/project, with URL and REMOTES set."""
    workspace: str = "project"
    """Below ~/work."""
    variables: dict[str, str] = field(default_factory=dict)
    """For the setup and the command. `{root}` stands for the folder that holds the home folder."""
    exit_code: int = 0


def _settings(url: str) -> dict[str, str]:
    # The system's pip.conf may name other sources, and a command's section wins over [global].
    sources = f"index-url = {url}/simple\nextra-index-url =\nfind-links =\nconstraint =\nno-index = false\n"
    pip = "".join(f"[{section}]\n{sources}" for section in ("install", "download", "wheel", "list", "global"))
    return {
        ".gitconfig": (
            "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n"
            '[filter "lfs"]\nclean = git-lfs clean -- %f\nsmudge = git-lfs smudge -- %f\n'
            "process = git-lfs filter-process\nrequired = true\n"
        ),
        # pip caches plain HTTP from trusted hosts only.
        ".config/pip/pip.conf": f"{pip}trusted-host = localhost\n",
        ".config/uv/uv.toml": (
            f'python-downloads = "never"\n[[index]]\nurl = "{url}/simple"\ndefault = true\n'
        ),
        # Otherwise pre-commit's virtualenv looks for a newer pip on the internet.
        ".config/virtualenv/virtualenv.ini": "[virtualenv]\nno_periodic_update = true\n",
        ".npmrc": f"registry={url}/npm/\n",
        ".cargo/config.toml": (
            f'[source.crates-io]\nreplace-with = "local"\n[source.local]\nregistry = "sparse+{url}/cargo/"\n'
        ),
    }


@dataclass(frozen=True)
class Stage:
    """Each run has the same paths and port, since tools write both into files."""

    root: Path
    host: str

    @property
    def url(self) -> str:
        return f"http://{self.host}"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def work(self) -> Path:
        return self.home / "work"

    @property
    def remotes(self) -> Path:
        return self.root / "remotes"

    def command(self, case: Case) -> str:
        return case.cmd.replace("{url}", self.url)

    def environment(self, case: Case) -> dict[str, str]:
        return {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "USER": "dev",
            "LANG": "C.UTF-8",
            "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
            "RUSTUP_AUTO_INSTALL": "0",
            "GIT_AUTHOR_DATE": _DATE,
            "GIT_COMMITTER_DATE": _DATE,
        } | {name: value.format(root=self.root) for name, value in case.variables.items()}

    def build(self, case: Case) -> None:
        """Replaces whatever the last run left."""
        if self.root.exists():
            shutil.rmtree(self.root)
        (self.work / "project").mkdir(parents=True)
        self.remotes.mkdir()
        for name, text in _settings(self.url).items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text)
        done = subprocess.run(
            ["bash", "-euc", case.setup],
            cwd=self.work / "project",
            env=self.environment(case) | {"URL": self.url, "REMOTES": str(self.remotes)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise BrokenRunError(f"the fixture failed:\n{done.stdout}{done.stderr}")


@contextmanager
def staged() -> Iterator[Stage]:
    # Not /tmp, of which a confined command has its own.
    with tempfile.TemporaryDirectory(prefix="everyday-", dir="/var/tmp") as folder:
        root = Path(folder).resolve() / "stage"
        with serving(root / "remotes") as server:
            yield Stage(root, server.host)
