import json

import pytest
from gate.conftest import auto, identity  # noqa: F401 (fixtures)
from support.program import bash_agent


@pytest.fixture(autouse=True)
def has_sandbox(need, work, plain_loop):
    need("bwrap")


@pytest.fixture
def preview():
    """What a person is shown, on one line. `.json` has the other form."""

    def preview(cmd, *options, **settings):
        done = bash_agent("preview", *options, cmd, **settings)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.partition("\n")[2].split())

    preview.json = lambda cmd: json.loads(bash_agent("preview", "--json", cmd).stdout)
    return preview


@pytest.fixture
def run():
    def run(cmd, *options, **settings):
        done = bash_agent("run", "--yes", "--allow", "*", *options, cmd, **settings)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stderr.split())

    return run


@pytest.fixture
def undo():
    """The exit code, and the words on one line."""

    def undo(*options, verb="undo", **settings):
        done = bash_agent(verb, *options, **settings)
        assert not done.stderr
        return done.returncode, " ".join(done.stdout.split())

    return undo
