import os
import shutil
from pathlib import Path

import pytest

REAL_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
REAL_HF_HOME = os.environ.get("HF_HOME") or str(REAL_CACHE / "huggingface")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test sees the real home folder, a real key or a real endpoint."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("BASH_AGENT_", "OPENAI_", "NVIDIA_", "XDG_", "LANGSMITH_", "NO_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    return home


@pytest.fixture
def model_cache(scratch_home, monkeypatch):
    """Download and convert the embedded model once, not once a test."""
    monkeypatch.setenv("HF_HOME", REAL_HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(REAL_CACHE))


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The launch folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def need():
    def need(*programs):
        if missing := [program for program in programs if not shutil.which(program)]:
            pytest.skip(f"not installed: {', '.join(missing)}")

    return need


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr[-1]}"
    return report
