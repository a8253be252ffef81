"""Tiny packages for pip, uv, npm and cargo, with the pages of their registries."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import zipfile
from collections.abc import Iterator

Page = tuple[str, bytes]
"""A path on the server, and its content."""

# Python projects are built with this, so that no real build backend has to be fetched.
_BACKEND = r"""
import os, pathlib, tomllib, zipfile

def _wheel(folder, files):
    project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
    stem = f"{project['name']}-{project['version']}"
    info = f"{stem}.dist-info"
    about = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
    about += [f"Requires-Dist: {each}" for each in project.get("dependencies", [])]
    scripts = [f"{name} = {target}" for name, target in project.get("scripts", {}).items()]
    files[f"{info}/METADATA"] = "\n".join(about) + "\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/entry_points.txt"] = "\n".join(["[console_scripts]", *scripts]) + "\n"
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(zipfile.ZipInfo(name), text)
    return f"{stem}-py3-none-any.whl"

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    modules = sorted(pathlib.Path("src").glob("*.py"))
    return _wheel(wheel_directory, {each.name: each.read_text() for each in modules})

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    return _wheel(wheel_directory, {"editable.pth": os.path.abspath("src") + "\n"})
"""
BUILD_SYSTEM = '[build-system]\nrequires = ["tinybuild"]\nbuild-backend = "tinybuild"\n'


def tarball(top: str, files: dict[str, str]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size, member.mtime = len(text.encode()), 1_700_000_000
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def _wheel(name: str, version: str, source: str, needs: str = "") -> Page:
    info = f"{name}-{version}.dist-info"
    requirement = f"Requires-Dist: {needs}\n" if needs else ""
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requirement}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    if "def main(" in source:
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{name} = {name}:main\n"
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        for file, text in files.items():
            wheel.writestr(zipfile.ZipInfo(file), text)
    return f"{name}-{version}-py3-none-any.whl", packed.getvalue()


def _python() -> Iterator[Page]:
    greet = "import shout\n\ndef main():\n    print(shout.shout('hello'))\n"
    source_only = {
        "pyproject.toml": f'{BUILD_SYSTEM}[project]\nname = "slug"\nversion = "1.0"\n',
        "src/slug.py": "slug = str.lower\n",
    }
    projects = {
        "tinybuild": [_wheel("tinybuild", "1.0", _BACKEND)],
        "shout": [_wheel("shout", version, "shout = str.upper\n") for version in ("1.0", "2.0")],
        "greet": [_wheel("greet", "1.0", greet, needs="shout")],
        "pad": [_wheel("pad", "1.0", "pad = str.rjust\n")],
        "slug": [("slug-1.0.tar.gz", tarball("slug-1.0", source_only))],
    }
    for name, releases in projects.items():
        links = "".join(
            f'<a href="/python/{file}#sha256={hashlib.sha256(content).hexdigest()}">{file}</a>'
            for file, content in releases
        )
        yield f"/simple/{name}/", f"<!DOCTYPE html><html><body>{links}</body></html>".encode()
        yield from ((f"/python/{file}", content) for file, content in releases)


def _npm(url: str) -> Iterator[Page]:
    greet = "#!/usr/bin/env node\nconsole.log(require('shout')('hello'));\n"
    packages: dict[str, tuple[dict[str, object], str]] = {
        "shout": ({}, "module.exports = (text) => text.toUpperCase();\n"),
        "pad": ({}, "module.exports = (text, width) => text.padStart(width);\n"),
        "greet": ({"dependencies": {"shout": "^1.0.0"}, "bin": {"greet": "index.js"}}, greet),
        "native": (
            {"scripts": {"postinstall": "node index.js"}},
            "require('fs').writeFileSync(__dirname + '/built.txt', 'built');\n",
        ),
    }
    for name, (fields, source) in packages.items():
        about = {"name": name, "version": "1.0.0", **fields}
        content = tarball("package", {"package.json": json.dumps(about), "index.js": source})
        path = f"/npm/{name}/-/{name}-1.0.0.tgz"
        digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
        release = {**about, "dist": {"tarball": url + path, "integrity": f"sha512-{digest}"}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
        yield path, content
        yield f"/npm/{name}", json.dumps(listing).encode()


def _cargo(url: str) -> Iterator[Page]:
    yield "/cargo/config.json", json.dumps({"dl": f"{url}/crates"}).encode()
    for name, method in {"shout": "to_uppercase", "whisper": "to_lowercase"}.items():
        files = {
            "Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n',
            "src/lib.rs": f"pub fn {name}(text: &str) -> String {{ text.{method}() }}\n",
        }
        content = tarball(f"{name}-1.0.0", files)
        checksum = hashlib.sha256(content).hexdigest()
        release = {"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
        yield f"/crates/{name}/1.0.0/download", content
        yield f"/cargo/{name[:2]}/{name[2:4]}/{name}", json.dumps(release).encode() + b"\n"


def pages(url: str) -> dict[str, bytes]:
    downloads = {
        "/files/data.csv": b"name,count\napples,3\npears,5\n",
        "/files/tool-1.0.tar.gz": tarball("tool-1.0", {"README": "A tool.\n", "tool.sh": "echo tool\n"}),
        "/api/status": b'{"healthy": true, "version": "1.0"}\n',
    }
    return dict([*_python(), *_npm(url), *_cargo(url)]) | downloads
