import contextlib
import functools
import gc
import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from support.browser import page  # noqa: F401 (a fixture)
from support.endpoint import ScriptedEndpoint
from support.models import DOWNLOADS, model_cache, need_model  # noqa: F401 (fixtures)
from support.program import Terminal
from support.released import first_release, release  # noqa: F401 (fixtures)
from support.service import launch, postgres  # noqa: F401 (fixtures)
from support.sites import serve, site  # noqa: F401 (fixtures)
from support.targets import container, ssh  # noqa: F401 (fixtures)

from bash_agent.config.settings import Settings

# Under `nohup` or a script's `&` these are ignored, and every program under test would inherit that.
# A handler is not inherited.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test sees the real home folder, a real key or a real endpoint."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("BASH_AGENT_", "OPENAI_", "NVIDIA_", "XDG_", "LANGSMITH_", "NO_COLOR")):
            monkeypatch.delenv(name)
    # In a terminal, pytest's readline exports its size, which programs would prefer to their own terminal's.
    for name in ("COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    # Or a busy machine would make a preview incomplete.
    monkeypatch.setenv("BASH_AGENT_PREVIEW_SECONDS", "60")
    return home


@pytest.fixture
def short_previews(scratch_home, monkeypatch):
    """For a test with an endless command, which needs none of its previews to be complete."""
    monkeypatch.setenv("BASH_AGENT_PREVIEW_SECONDS", "0.5")


@pytest.fixture
def plain_loop(scratch_home, monkeypatch, pytestconfig):
    """For tests that start the program and are not about a loop. LangChain would take most of their time."""
    monkeypatch.setenv("BASH_AGENT_LOOP", pytestconfig.option.loop)


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The launch folder."""
    folder = tmp_path / "work"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@functools.cache
def _no_sandbox():
    probe = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return subprocess.run(probe, capture_output=True, text=True).stderr.strip()


@pytest.fixture
def need():
    def need(*programs):
        if missing := [program for program in programs if not shutil.which(program)]:
            pytest.skip(f"not installed: {', '.join(missing)}")
        if "bwrap" in programs and (failure := _no_sandbox()):
            pytest.skip(f"there is no sandbox here: {failure}")

    return need


def pytest_addoption(parser):
    parser.addoption(
        "--download",
        action="append",
        default=[],
        choices=DOWNLOADS,
        help="fetch this model for the tests that need it; with CI set, both are fetched",
    )
    parser.addoption("--loop", default="plain", help="the loop for the tests that use the fixture plain_loop")


def pytest_collection_finish():
    """All that is loaded by now stays, and each scan of it would halt a test for a quarter of a second."""
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """One line for each reason, where pytest would give one for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    if reasons := Counter(report.longrepr[-1].removeprefix("Skipped: ") for report in skipped):
        terminalreporter.section("skipped")
        for reason, number in sorted(reasons.items()):
            terminalreporter.line(f"{number:4}  {reason}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture
def endpoint(monkeypatch, work):
    """A scripted endpoint, which the program is pointed at."""
    scripted = ScriptedEndpoint()
    monkeypatch.setenv("BASH_AGENT_BASE_URL", scripted.url)
    monkeypatch.setenv("BASH_AGENT_MODEL", "scripted")
    yield scripted
    scripted.close()


@pytest.fixture
def terminal(work):
    started = []

    def start(*arguments, **options):
        started.append(Terminal(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.child.close(force=True)


@pytest.fixture
def chat(endpoint):
    """A conversation in this process. Its events are in `.events`."""
    from bash_agent.app.conversation import Conversation
    from bash_agent.app.session import Session

    with contextlib.ExitStack() as stack:

        def start(ask=None, **options):
            events = []
            settings = Settings(**{"approve": "all", **options})
            session = stack.enter_context(Session(settings, ask=ask, emit=events.append))
            conversation = stack.enter_context(contextlib.closing(Conversation(session)))
            conversation.events = events
            conversation.notices = lambda: " ".join(e.text for e in events if type(e).__name__ == "Notice")
            return conversation

        yield start


@pytest.fixture
def config(scratch_home):
    path = scratch_home / ".config/bash-agent/config.toml"
    path.parent.mkdir(parents=True)
    return path


@pytest.fixture
def unrecorded(monkeypatch):
    """As on a system where only a snapshot can serve."""
    for module in ("forecaster", "saving"):
        monkeypatch.setattr(f"bash_agent.gate.{module}.why_no_recording", lambda: "recording needs Linux")
