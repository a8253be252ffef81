"""The program as it was released, taken from git's history, to make the data that today's must open."""

import functools
import shlex
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """Given a commit, the path of a `bash-agent` that runs its code."""

    @functools.cache
    def release(commit):
        folder, repository = tmp_path_factory.mktemp("release"), Path(__file__).parents[2]
        git = ["git", "-c", f"safe.directory={repository}", "-C", repository]
        archive = subprocess.run([*git, "archive", commit, "src"], capture_output=True)
        if archive.returncode:
            pytest.skip(f"this checkout lacks release {commit}: {archive.stderr.decode().strip()}")
        subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
        # By the variable, since the service starts Python anew.
        python = shlex.join(["env", f"PYTHONPATH={folder}/src", sys.executable, "-P"])
        where = f"{python} -c 'import bash_agent; print(bash_agent.__file__)'"
        assert subprocess.check_output(where, shell=True, text=True).startswith(str(folder))
        (program := folder / "bash-agent").write_text(f'#!/bin/sh\nexec {python} -m bash_agent "$@"\n')
        program.chmod(0o755)
        return str(program)

    return release


@pytest.fixture
def first_release(release):
    return release("78643c3")
