"""The program as it was released, taken from git's history, to make the data that today's must open."""

import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "78643c3"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The path of a `bash-agent` that runs the release's code."""
    folder, repository = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
    git = ["git", "-c", "safe.directory=*", "-C", repository]
    archive = subprocess.run([*git, "archive", RELEASE, "src"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks release {RELEASE}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    program = folder / "bash-agent"
    program.write_text(
        f"#!{sys.executable}\n"
        f"import sys; sys.path.insert(0, {str(folder / 'src')!r})\n"
        "from bash_agent import cli\n"
        "assert cli.__file__.startswith(sys.path[0])\n"
        "cli.main()\n"
    )
    program.chmod(0o755)
    return str(program)
