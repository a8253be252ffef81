"""A package index for pip and npm, made from what is at hand."""

import io
import json
import tarfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from benchmarks.work.driver import INDEX_FOLDER, INDEX_PORT

INSTALL_PYTEST = "python3 -m venv .venv && .venv/bin/pip install pytest"
_URL = f"http://127.0.0.1:{INDEX_PORT}"
_PYTEST = ("pytest", "pluggy", "iniconfig", "packaging", "pygments")


def write(root: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def offer_pytest(home: Path) -> None:
    """The wheels are packed from this Python's own installation."""
    write(home, {".config/pip/pip.conf": f"[global]\nindex-url = {_URL}/simple\n"})
    for name in _PYTEST:
        installed, folder = distribution(name), home / INDEX_FOLDER / "simple" / name
        folder.mkdir(parents=True)
        with zipfile.ZipFile(folder / f"{name}-{installed.version}-py3-none-any.whl", "w") as wheel:
            for file in installed.files or ():
                if file.parts[0] != ".." and file.suffix != ".pyc":
                    wheel.write(file.locate(), str(file))


def offer_to_npm(home: Path, name: str, source: str) -> None:
    about = {"name": name, "version": "1.0.0"}
    release = {**about, "dist": {"tarball": f"{_URL}/npm/{name}.tgz"}}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    write(home, {".npmrc": f"registry={_URL}/npm/\n", f"{INDEX_FOLDER}/npm/{name}": json.dumps(listing)})
    with tarfile.open(home / INDEX_FOLDER / f"npm/{name}.tgz", "w:gz") as archive:
        for file, text in {"package.json": json.dumps(about), "index.js": source}.items():
            member = tarfile.TarInfo(f"package/{file}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
