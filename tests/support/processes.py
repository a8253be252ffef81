import shutil
import subprocess
import time

import pytest


def eventually(condition, seconds=60):
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause := min(2 * pause, 0.1))
    return value


def running(command_line):
    if not shutil.which("ps"):
        pytest.skip("not installed: ps")
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], text=True, errors="replace")
    return command_line in (line.strip() for line in listing.splitlines())
