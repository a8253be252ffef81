"""`doctor --fix`. The package manager and sudo are stand-ins, so no test changes this system."""

import os
import shutil
import subprocess

import pytest
from support.program import PROGRAM, bash_agent

from bash_agent.commands import system_fixes
from bash_agent.commands.system_fixes import fixes_for

MANAGERS = ("apt-get", "dnf", "pacman", "zypper", "apk")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class System:
    """A PATH without bubblewrap, and package managers that put it there."""

    def __init__(self, folder):
        self.bin, self._log = folder / "bin", folder / "log"
        self.bin.mkdir()
        self._log.touch()
        for name in ("bash", "sh", "env", "ln", "cat", "tee", "touch", "true", "sleep"):
            (self.bin / name).symlink_to(shutil.which(name))
        script(self.bin / "sudo", 'exec "$@"')
        self.installing(f"ln -s {shutil.which('bwrap')} {self.bin}")

    def installing(self, action):
        for name in MANAGERS:
            # The refresh fails, as it does with one stale repository.
            script(self.bin / name, f'echo {name} "$@" >>{self._log}; [ "$1" != update ] && {action}')

    @property
    def ran(self):
        return self._log.read_text().splitlines()


@pytest.fixture
def system(tmp_path, monkeypatch, need):
    need("bwrap")
    made = System(tmp_path)
    monkeypatch.setenv("PATH", str(made.bin))
    return made


@pytest.mark.also_as_root
def test_a_yes_runs_just_what_was_shown_and_checks_again(system, terminal):
    user = terminal("doctor", "--fix").question()
    shown = [line.removeprefix("sudo ") for line in user.lines if any(name in line for name in MANAGERS)]
    assert system.ran == [] and "previews and the sandbox" in user.text
    assert user.answer("y").wait() == 0 and "Fixed." in user.text
    assert system.ran == shown and shown[-1].endswith(" bubblewrap")
    again = bash_agent("doctor", "--fix")
    assert again.returncode == 0 and "nothing to fix" in again.stdout and system.ran == shown


@pytest.mark.parametrize(("keys", "code"), [("n\r", 3), ("\r", 3), ("\x04", 3), ("\x03", 130)])
def test_anything_else_runs_nothing(system, terminal, keys, code):
    assert terminal("doctor", "--fix").question().send(keys).wait() == code and system.ran == []


def test_a_piped_yes_is_no_answer(system, terminal):
    done = bash_agent("doctor", "--fix", stdin="y\n")
    assert done.returncode == 3 and "no terminal" in done.stdout and " bubblewrap\n" in done.stdout
    user = terminal("-c", f"echo y | {PROGRAM} doctor --fix >/dev/null", program="/bin/sh").question()
    assert " bubblewrap\n" in user.text and user.answer("n").wait() == 3 and system.ran == []


@pytest.mark.parametrize(("action", "said"), [("exit 100", "exit code 100"), ("true", "is not installed")])
def test_a_fix_that_fails_or_does_not_help_is_no_success(system, terminal, action, said):
    system.installing(action)
    user = terminal("doctor", "--fix").answer("y")
    assert user.wait() == 1 and said in user.text and "Fixed" not in user.text
    assert user.text.count("[y/N]") == 1


def test_a_missing_openmp_library_is_found_by_loading_llama_cpp(system, tmp_path):
    (tmp_path / "libgomp.so.1").touch()
    done = bash_agent("doctor", "--fix", env={"LD_LIBRARY_PATH": str(tmp_path)})
    assert "OpenMP" in done.stdout and " bubblewrap libgomp" in done.stdout


def test_the_first_run_and_doctor_point_to_it(system, terminal):
    assert "doctor --fix" in bash_agent("doctor").stdout
    terminal().shows("[1/2/3]").enter("1").shows("hidden").enter("nvapi-typed").shows("doctor --fix")


def test_another_machine_is_not_mistaken_for_this_one(system):
    done = bash_agent("doctor", "--fix", "--target", "ssh://127.0.0.1")
    assert done.returncode == 2 and "on the target itself" in done.stderr


@pytest.mark.parametrize(
    ("name", "like", "start", "end"),
    [
        ("linuxmint", "ubuntu debian", "apt-get install", "bubblewrap libgomp1"),
        ("rocky", "rhel centos fedora", "dnf install", "bubblewrap libgomp"),
        ("manjaro", "arch", "pacman -S", "bubblewrap libgomp"),
        ("opensuse-tumbleweed", "opensuse suse", "zypper", "bubblewrap libgomp1"),
        ("alpine", "", "apk add", "bubblewrap libgomp"),
    ],
)
def test_each_family_gets_its_own_command(system, name, like, start, end):
    (fix,) = fixes_for({"bubblewrap", "libgomp"}, {"ID": name, "ID_LIKE": like}, "doas ")
    assert fix.lines[-1].text.startswith(f"doas {start}") and fix.lines[-1].text.endswith(end)


def test_no_command_is_guessed_and_no_system_wide_limit_is_lifted(system):
    (fix,) = fixes_for({"bubblewrap"}, {"ID": "nixos", "PRETTY_NAME": "NixOS"}, "")
    assert not fix.lines and "NixOS" in fix.allows
    assert fixes_for({"sysctl", "namespaces", "kernel", "landlock"}, {"ID": "ubuntu"}, "") == []


@pytest.fixture
def profiles(system, tmp_path, monkeypatch):
    (folder := tmp_path / "apparmor.d").mkdir()
    monkeypatch.setattr(system_fixes, "PROFILES", folder)
    return folder


def apparmor_lines():
    return [line.text for fix in fixes_for({"apparmor"}, {"ID": "ubuntu"}, "") for line in fix.lines]


def test_the_profile_is_written_as_shown_and_never_over_another(profiles):
    write, load = apparmor_lines()
    subprocess.run(["/bin/sh", "-c", write], check=True)
    assert (profiles / "bwrap").read_text() == system_fixes.PROFILE
    assert apparmor_lines() == [load] == [f"apparmor_parser -r {profiles}/bwrap"]
    (profiles / "bwrap").rename(profiles / "bwrap-userns-restrict")
    assert apparmor_lines() == [f"{load}-userns-restrict"]


def test_a_bubblewrap_of_the_users_own_gets_no_profile(profiles, system):
    script(system.bin / "bwrap", "")
    assert apparmor_lines() == [] and os.listdir(profiles) == []
