import sys

import pytest
from support.program import bash_agent

WITHOUT = (
    "import sys; sys.modules['acp'] = sys.modules['mcp'] = None; from bash_agent.cli import main; main()"
)


@pytest.mark.parametrize("extra", ["acp", "mcp"])
def test_a_missing_extra_is_named_with_its_install_line(work, extra):
    done = bash_agent("-c", WITHOUT, extra, program=sys.executable)
    assert (done.returncode, done.stdout) == (2, "")
    assert " install " in done.stderr and f"[{extra}]" in done.stderr


@pytest.mark.parametrize("command", ["acp", "mcp"])
def test_typed_at_a_terminal_it_says_what_it_is_for(terminal, command):
    screen = terminal(command)
    assert screen.wait() == 2 and "start it" in screen.text


def test_other_commands_load_neither(endpoint):
    endpoint.play("Hello.")
    done = bash_agent("-p", "hello", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "Hello.\n" and "bash_agent.app" in loaded
    assert not loaded & {"acp", "mcp", "bash_agent.protocols"}
