import pytest


@pytest.fixture(autouse=True)
def quick_starts(plain_loop):
    """Tests of signals, of the keyboard during a call and of the main job ask for `--loop agent`."""
