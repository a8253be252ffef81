"""Whatever a command does to the names that the wrapper scripts call, it returns."""

import pytest

from bash_agent.shell.bash import Bash

CALLED = """builtin command enable unset set trap shopt printf read declare local test compgen alias umask pwd
    return continue exit eval""".split()  # noqa: SIM905
OWN = ["__ba_report", "__ba_describe", "__ba_send"]
ENDLESS = "while ((1)); do ((1)); done"


@pytest.fixture
def bash(work):
    with Bash() as shell:
        yield shell


def ends_with_its_state(bash, cmd):
    """Under `set -e` it is the exit trap that reports."""
    first = bash.state
    for start in ("", "set -e; "):
        bash.state = first
        result = bash.run(f"{start}v=1; {cmd}\n((0))", timeout=10)
        assert (result.status, result.exit_code, result.stdout) == ("ran", 1, "")
        assert bash.state.value("v") == "1" and bash.state.options == first.options
        assert "POSIXLY_CORRECT" not in bash.state.variables
    assert bash.run("v=2", timeout=10).exit_code == 0 and bash.state.value("v") == "2"


@pytest.mark.parametrize("name", CALLED)
def test_a_function(bash, name):
    ends_with_its_state(bash, f"{name}() {{ {ENDLESS}; }}")
    assert (name in bash.state.functions) == (name != "builtin")


@pytest.mark.parametrize("name", ["builtin", "unset", "exit", "{", "}", "[[", "if", *OWN])
def test_an_alias(bash, name):
    ends_with_its_state(bash, f"alias '{name}={ENDLESS};'")


@pytest.mark.parametrize("name", CALLED)
def test_a_disabled_builtin(bash, name):
    ends_with_its_state(bash, f"enable -n {name}")


def test_all_of_them_as_functions(bash):
    ends_with_its_state(bash, "; ".join(f"{name}() {{ :; }}" for name in CALLED))


@pytest.mark.parametrize(
    "cmd",
    [
        "builtin() { :; }; readonly -f builtin",
        "enable -n $(compgen -b)",
        *(f"{name}() {{ :; }}" for name in OWN),
        "command_not_found_handle() { :; }; enable -n builtin enable",
        "builtin() { :; }; unset() { :; }; enable -n unset enable",
    ],
)
def test_what_cannot_be_taken_back_costs_only_that_commands_state(bash, cmd):
    bash.run("kept=1")
    assert bash.run(f"{cmd}; ((1))", timeout=10).status == "ran"
    assert bash.run("echo $kept").stdout == "1\n"


def test_options_that_posix_mode_sets_stay_as_the_command_left_them(bash):
    options = "shopt -p shift_verbose sourcepath inherit_errexit"
    expected = bash.run(f"shopt -s shift_verbose inherit_errexit; {options}").stdout
    assert bash.run(options).stdout == expected
    bash.run("set -o posix")
    assert bash.run("shopt -qo posix").exit_code == 0
