import subprocess

import pytest

from bash_agent.policy.job_references import with_last_job


@pytest.mark.parametrize(
    ("cmd", "printed"),
    [
        ('echo $! "${!}" $(($! + 1))', "301 301 302\n"),
        ("echo 请看é; echo é $!", "请看é\né 301\n"),
        ("cat <<E\n$!\nE", "301\n"),
        ("old=$!; true & [[ $! != $old ]] && echo $old", "301\n"),
    ],
)
def test_the_last_pid_is_that_of_the_earlier_job(cmd, printed):
    assert subprocess.check_output(["bash", "-c", with_last_job(cmd, 301)], text=True) == printed


@pytest.mark.parametrize(
    "cmd",
    [
        "sed '$!d' f",
        'echo "\\$!" # $!',
        "cat <<'E'\nkill %1 $!\nE",
        "echo ${!name} ${!prefix*}",
        "stop() { kill $!; }",
        "kill $! 'unclosed",
        "kill $! \udcff",
    ],
)
def test_anything_else_is_unchanged(cmd):
    assert with_last_job(cmd, 301) == cmd


def test_with_no_earlier_job_nothing_changes():
    assert with_last_job("kill $!", 0) == "kill $!"
