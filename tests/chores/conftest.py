import pytest


@pytest.fixture(autouse=True)
def programs(need):
    need("bwrap", "git", "jq", "zip")
