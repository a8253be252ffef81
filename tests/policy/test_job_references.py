import random
import subprocess

import pytest

from bash_agent.policy.job_references import with_jobs

JOBS = {1: ("serve &", [101, 102]), 2: ("ended &", []), 3: ("watch-é &", [301])}


def output_of(cmd, jobs=JOBS, cwd=None):
    """In real bash, with a kill that only reports."""
    script = 'kill() { echo "kill $*"; }\n' + with_jobs(cmd, jobs, 301)
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, cwd=cwd).stdout


@pytest.mark.parametrize(
    ("cmd", "printed"),
    [
        ("kill %1", "kill 101 102\n"),
        ("kill -9 %% '%+' \"%1\" %-", "kill -9 301 301 101 102 101 102\n"),
        ("kill %2 %7", "kill %2 %7\n"),
        ('kill $! "${!}" $(($! + 1))', "kill 301 301 302\n"),
        ("echo 请看é; kill %3; echo é $!", "请看é\nkill 301\né 301\n"),
        ("kill $(jobs -p) `jobs -rp`", "kill 101 102 301 101 102 301\n"),
        ("jobs", "[1]-  Running                 serve &\n[3]+  Running                 watch-é &\n"),
        ("jobs 2>&1 -l | head -1", "[1]- 101 Running                 serve &\n"),
        ("(true &); kill %1", "kill 101 102\n"),
        ("kill %1; true & kill %1", "kill 101 102\nkill %1\n"),
        ("cat <<E\n$!\nE", "301\n"),
    ],
)
def test_references_reach_earlier_jobs(cmd, printed):
    assert output_of(cmd) == printed


@pytest.mark.parametrize(
    "cmd",
    [
        "sed '$!d' f",
        'echo "\\$!" # $!',
        "cat <<'E'\nkill %1 $!\nE",
        "echo ${!name} ${!prefix*} jobs; date +%1; echo kill %1",
        "serve & kill $! %1; jobs",
        "stop() { kill $!; }",
        "jobs -x rm %1",
        "kill %1 'unclosed",
        "kill %1 \udcff",
    ],
)
def test_anything_else_is_unchanged(cmd):
    assert with_jobs(cmd, JOBS, 301) == cmd


def test_with_no_earlier_job_nothing_changes():
    assert with_jobs("kill $! %1; jobs", {}, None) == "kill $! %1; jobs"


@pytest.mark.parametrize("form", ["jobs", 'echo "`jobs`"', "cat <<E\n$(jobs)\nE"])
def test_the_text_of_a_job_stays_text(form, tmp_path):
    pieces = ["'", '"', "`touch x`", "$(touch x)", "\\", "\\c", "%s", "\n", "é", "\nE\n", ";", "7"]
    chance = random.Random(1)
    for _ in range(15):
        text = "".join(chance.choices(pieces, k=8)) + " &"
        assert output_of(form, {1: (text, [5])}, tmp_path) == f"[1]+  {'Running':<24}{text}\n"
    assert list(tmp_path.iterdir()) == []
