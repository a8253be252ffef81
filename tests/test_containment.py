"""What keeps a run of these tests from harming the machine, or from dying without a trace."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import running

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these limits")


@pytest.fixture
def contained(need):
    need("bwrap", "unshare")  # where bubblewrap can make namespaces, so can this

    def contained(script):
        done = subprocess.run(
            [ROOT / "scripts/contain", "bash", "-c", script], capture_output=True, text=True
        )
        if "without a PID namespace" in done.stderr:
            pytest.skip("this system allows no PID namespace")
        return done

    return contained


@pytest.mark.also_as_root
def test_a_command_is_unprivileged_and_alone_and_leaves_no_process(contained):
    sleep = f"sleep 800.{os.getpid()}"
    done = contained(f"setsid {sleep} &>/dev/null & id -u; grep -lw pytes[t] /proc/[0-9]*/cmdline; exit 7")
    (user,) = done.stdout.split()
    assert (done.returncode, running(sleep)) == (7, False) and user != "0"


def test_a_process_cannot_take_all_the_memory(contained):
    take = f"{sys.executable} -c 'import mmap; mmap.mmap(-1, %d << 30, mmap.MAP_PRIVATE)'"
    assert contained(take % 1).returncode == 0 and "Cannot allocate memory" in contained(take % 5).stderr


def test_the_next_run_names_the_test_in_which_one_died(work):
    shutil.copy(ROOT / "tests/support/progress_log.py", work / "conftest.py")
    (work / "test_a.py").write_text(
        "import os\ndef test_lives(): pass\ndef test_dies(): os.kill(os.getpid(), 9)"
    )

    def run(*arguments):
        argv = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-q", *arguments]
        return subprocess.run(argv, capture_output=True, text=True)

    assert run().returncode == -9
    first, second = (run("-k", "lives").stdout for _ in range(2))
    assert first.startswith("The last run ended in the middle of test_a.py::test_dies\n.")
    assert second.startswith(".")
