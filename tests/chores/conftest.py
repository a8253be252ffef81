import subprocess

import pytest


@pytest.fixture(autouse=True)
def programs(need):
    need("bwrap", "git", "jq", "zip")
    if subprocess.run(["bwrap", "--ro-bind", "/", "/", "--unshare-all", "true"]).returncode:
        pytest.skip("bubblewrap cannot make a sandbox here")
