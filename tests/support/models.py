"""Real models, which the tests download only when told to."""

import ctypes.util
import importlib.util
import os
import sys
from pathlib import Path

import pytest

import bash_agent
from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.model.embedded.catalog import MODELS
from bash_agent.model.embedded.server import start

# Taken at import, before a test is given its scratch home.
REAL_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
REAL_HF_HOME = os.environ.get("HF_HOME") or str(REAL_CACHE / "huggingface")
_CONVERTED = {name: model.gguf for name, model in MODELS.items()}
DOWNLOADS = {"local:tiny": "726 MB", "local:small": "2 to 6 GB"}
_ON_A_FIXED_DAY = """
from bash_agent import cli
from bash_agent.app import briefing
assert briefing.today()
briefing.today = lambda: "Saturday 2026-12-26"
cli.main()
"""


def _has_checkpoint(name):
    from huggingface_hub import try_to_load_from_cache

    repo, revision, files = MODELS[name].sources[-1]
    hub = os.environ.get("HF_HUB_CACHE") or f"{REAL_HF_HOME}/hub"
    return all(isinstance(try_to_load_from_cache(repo, file, hub, revision), str) for file in files)


@pytest.fixture(scope="session")
def need_model(pytestconfig):
    def need_model(name, *, checkpoint=False):
        if not importlib.util.find_spec("xllamacpp"):
            pytest.skip("the embedded model has no build for this system")
        if sys.platform == "linux" and not ctypes.util.find_library("gomp"):
            pytest.skip("not installed: libgomp1")
        may_download = os.environ.get("CI") or name in pytestconfig.option.download
        if not (may_download or (_has_checkpoint(name) if checkpoint else _CONVERTED[name].exists())):
            pytest.skip(f"not downloaded: {DOWNLOADS[name]}; add --download={name}")

    return need_model


@pytest.fixture
def model_cache(scratch_home, monkeypatch, need_model):
    """Call it with a model's name, to download and convert that once and not once a test."""
    monkeypatch.setenv("HF_HOME", REAL_HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(REAL_CACHE))
    return need_model


def agent_on_stage(stage, name):
    """A command line with a fixed folder and date. The prompt holds both, and they sway a small model."""
    if not MODELS[name].gguf.exists():
        start(name, context_window=None, progress=lambda *_: None, cancel=Cancel()).close()
    cache = paths.cache_dir()
    walls = stage.walls(sys.prefix, Path(bash_agent.__file__).parents[1], MODELS[name].gguf.resolve())
    walls.remove("--new-session")  # it keeps the test's terminal
    walls += ["--unshare-net", "--bind", cache, cache, "--setenv", "XDG_CACHE_HOME", cache.parent]
    walls += ["--setenv", "TERM", os.environ["TERM"]]
    return [*walls, sys.executable, "-c", _ON_A_FIXED_DAY, "--model", name, "--sandbox"]
