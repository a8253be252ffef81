"""A pytest plugin for which tests run, and as whom. The markers are described in `pyproject.toml`."""

import os

import pytest

# Beginnings of test names. The recorded turns pass through every layer.
QUICK = (
    "tests/app/",
    "tests/config/",
    "tests/frontend/",
    "tests/effects/test_any_step.py",
    "tests/gate/test_decide.py",
    "tests/model/test_dialects.py",
    "tests/model/test_text_calls.py",
    "tests/policy/test_cases.py",
    "tests/policy/test_denylist.py",
    "tests/policy/test_secrets.py",
    "tests/test_docs.py::test_links",
    "tests/turns/",
    "tests/ui/",
    "tests/wording/",
)


def pytest_addoption(parser):
    parser.addoption("--part", choices=["user", "root"], help="given by ./test, which root runs in two parts")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.nodeid.startswith(QUICK):
            item.add_marker("quick")
        if "need_model" in item.fixturenames:  # it may have to download and convert one
            item.add_marker(pytest.mark.timeout(3600))
    yield  # to -k and -m

    def marked(name):
        return {item for item in items if item.get_closest_marker(name)}

    if config.option.part:
        for_root = marked("needs_root") | marked("also_as_root")
        if for_root:
            (config.rootpath / ".pytest_cache/left-for-root").touch()
        left_out = marked("needs_root") if config.option.part == "user" else {*items} - for_root
        config.hook.pytest_deselected(items=[*left_out])
        items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_root") and os.geteuid():
        pytest.skip("needs root")
