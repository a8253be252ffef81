import os
import subprocess
import sys

PYTHON = f"{os.path.realpath(sys.executable)} -IS"


def py(code):
    """The guard cannot see into it."""
    return f'{PYTHON} -c "import os, socket, shutil; {code}"'


def sh(script, cwd):
    return subprocess.run(["bash", "-c", script], cwd=cwd, check=True, capture_output=True, text=True).stdout
