"""A pytest plugin that puts each test's name on disk before it starts, so that a death names its test."""

import os
import time

import pytest


def _path(config):
    return config.rootpath / ".pytest_cache/progress.log"


def _note(item, event):
    with _path(item.config).open("a", encoding="utf-8") as log:
        log.write(f"{time.strftime('%T')} {event} {item.nodeid}\n")
        if event == "start":
            log.flush()
            os.fsync(log.fileno())


def _unfinished(log):
    started = {}
    for line in log.splitlines():
        event, _, name = line.partition(" ")[2].partition(" ")
        started[name] = event == "start"
    return [name for name, is_open in started.items() if is_open]


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    if hasattr(session.config, "workerinput"):
        return
    (log := _path(session.config)).parent.mkdir(exist_ok=True)
    log.touch()
    for name in _unfinished(log.read_text("utf-8", "replace")):
        print(f"The last run ended in the middle of {name}")
    log.write_text("")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    _note(item, "start")
    result = yield
    _note(item, "end")
    return result
