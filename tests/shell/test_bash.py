import os
import random
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.processes import eventually, running

from bash_agent.cancel import Cancel
from bash_agent.shell.bash import Bash, FolderGoneError
from bash_agent.shell.capture import FILE_BYTES
from bash_agent.shell.reports import Report, Splitter


@pytest.fixture
def bash(work):
    with Bash() as shell:
        yield shell


@pytest.mark.parametrize(
    "cmd",
    [
        "cat <<EOF\none\nEOF",
        "cat <<'EOF'\nit's\nEOF",
        "echo a # note",
        "echo a;",
        "echo a &",
        "echo a\n",
        "",
        "printf abc",
        "echo __END__",
        r"printf '\036__END__'",
        r"printf '  indented\r\n\r\n\n'",
        "echo out; echo err >&2",
        "grep -q zzz /dev/null",
        "exit 4",
        "set -e; false; echo not reached",
        "set -u; echo ${nothing-}",
        "trap 'echo bye' EXIT; echo hi",
        "exec echo replaced",
        "exec >/dev/null; echo hidden",
        "no-such-program",
        "true\nno-such-program",
        "echo $# $0",
        "yes | head -1",
        "echo a > >(cat)",
        "wait; jobs",
        "wc -l",
        "echo 你好",
    ],
)
def test_runs_as_bash_would(bash, cmd):
    expected = subprocess.run(["bash", "-c", cmd], capture_output=True, stdin=subprocess.DEVNULL)
    result = bash.run(cmd, timeout=20)
    assert (result.stdout, result.stderr, result.exit_code, result.notes) == (
        expected.stdout.decode(),
        expected.stderr.decode(),
        expected.returncode,
        (),
    )
    assert bash.run("false; echo next").stdout == "next\n"


def test_a_200_kb_command(bash):
    assert bash.run(f"wc -c <<'EOF'\n{'x' * 200_000}\nEOF").stdout.strip() == "200001"


@pytest.mark.parametrize(("cmd", "code"), [("kill -9 $$", 137), ("kill -9 0", 137), ("kill 0", 143)])
def test_a_killed_shell_costs_nothing(bash, cmd, code):
    bash.run("kept=1")
    assert bash.run(cmd, timeout=20).exit_code == code
    assert bash.run("echo $kept").stdout == "1\n"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("export K=7; hi(){ echo yo; }", "printenv K; hi", "7\nyo\n"),
        ("plain=1", "echo $plain; printenv plain", "1\n"),
        ("unset HOME", "echo ${HOME-unset}", "unset\n"),
        ("a=(x 'y z')", 'echo "${a[1]}"', "y z\n"),
        ("alias ll='echo \"it'\\''s=\"'", "ll", "it's=\n"),
        ("declare -A m", "m[a]=1 m[b]=2; echo ${m[a]}", "1\n"),
        ("umask 027", "umask", "0027\n"),
        ("cd /usr; cd /", "cd -", "/usr\n"),
        ("cd /usr; pushd /etc; pushd /", "popd; popd", "/etc /usr\n/usr\n"),
        ("f(){ echo child; }; export -f f", "bash -c f", "child\n"),
        ("shopt -s nullglob", "echo x*y", "\n"),
        ("shopt -s lastpipe", "echo a | read x; echo $x", "a\n"),
        (":", "echo a | read x; echo $x", "\n"),
        ("cd /usr; exit 3", "pwd", "/usr\n"),
        ("trap 'echo bye' EXIT; cd /usr", "pwd", "/usr\n"),
        ("set -eux; IFS=:; v=1", "false; echo $v", "1\n"),
        ("printf(){ :; }; declare(){ :; }; cd(){ :; }; alias pwd=false; v=2", "echo $v", "2\n"),
        ("f(){ echo ' yo '; }; readonly IFS=$'\\n\\t' REPLY=1 TMOUT=1", "f; echo $REPLY", " yo \n1\n"),
        ("cd /usr; yes &", "pwd", "/usr\n"),
        ("EDITOR=nano", "echo ${EDITOR%%-*}", "no\n"),
    ],
)
def test_state_carries_over(bash, first, second, expected):
    bash.run(first)
    assert bash.run(second).stdout == expected


def test_any_value_survives(bash):
    rng = random.Random(1)
    for _ in range(15):
        value = bytes(rng.choice([*b"\n'\"\\$` \x1e\x01\x7f", rng.randrange(1, 256)]) for _ in range(40))
        bash.run("v=$'" + "".join(f"\\x{byte:02x}" for byte in value) + "'")
        bash.run("true")
        assert bytes.fromhex(bash.run('printf %s "$v" | od -An -v -tx1').stdout) == value


@pytest.mark.parametrize("repeats", [1, 200])
def test_the_value_that_the_guard_reads_is_the_real_one(bash, repeats):
    rng = random.Random(repeats)
    for alphabet in (b"ab \\\"'$`!E", b"\n\\E\x1b'\xff\xe4\xbd\xa0 7", "\\é你'".encode()):
        value = bytes(rng.choices(alphabet, k=40)) * repeats
        quoted = "$'" + "".join(f"\\x{byte:02x}" for byte in value) + "'"
        bash.run(f'v={quoted}; a=("$v" z); declare -A m=(["x]"]=1 [0]="$v"); declare -n r=v; alias l="$v"')
        for _ in range(2):
            assert {os.fsencode(bash.state.value(name)) for name in "vamr"} == {value}
            assert os.fsencode(bash.state.aliases["l"]) == value
            bash.run("true")


@pytest.mark.parametrize(
    ("change", "check", "expected"),
    [
        (":", "echo ${#X} ${X: -5}", "348893 60000"),
        ("X=${X/#1/7}", "echo ${#X} ${X::1}", "348893 7"),
        ("X=", "echo [${X-unset}]", "[]"),
        ("unset X", "echo ${X-unset}", "unset"),
        ("X[1]=b", "echo ${#X} ${X[1]}", "348893 b"),
        ("readonly X", "(X=1) 2>/dev/null || echo ${#X}", "348893"),
        ("X=${X::9000}; export X", "printenv X | wc -c", "9001"),
        ("readonly LC_ALL=C.UTF-8 IFS=1", 'echo "${#X}"', "348893"),
    ],
)
def test_a_long_value_follows_every_change(bash, change, check, expected):
    for cmd in ("X=$(seq 60000)", change, ":"):
        bash.run(cmd)
    assert bash.run(check).stdout.strip() == expected


def test_a_long_value_is_not_reported_again(bash):
    bash.run("X=$(seq 60000)")
    value = bash.state.value("X")
    bash.run("export Y=1")
    assert bash.state.value("X") is value


def test_a_venv_stays_active(bash, work):
    bash.run(f"{sys.executable} -m venv --without-pip env && . env/bin/activate")
    assert bash.run("command -v python").stdout == f"{work}/env/bin/python\n"
    bash.run("deactivate")
    assert str(work) not in bash.run("echo $PATH").stdout


def test_nothing_runs_elsewhere_when_the_folder_is_gone(bash, work):
    (work / "keep.txt").touch()
    assert "is gone" in bash.run("mkdir z; cd z; rmdir ../z").notes[0]
    with pytest.raises(FolderGoneError, match=re.escape(f"now in {work}.")):
        bash.run("rm -f *.txt")
    assert bash.run("ls").stdout == "keep.txt\n"


def test_bytes_that_are_not_text(bash):
    assert bash.run(r"printf 'a\377b'").stdout == "a\ufffdb"
    assert bash.run(r"printf '\344\275'; sleep 0.1; printf '\240'").stdout == "你"


@pytest.mark.parametrize("cmd", ["sleep {} | cat", "trap '' TERM; sleep {}", "timeout 900 sleep {}"])
def test_a_time_out_ends_everything(bash, cmd):
    seconds = f"400.{os.getpid()}"
    result = bash.run("echo partial; " + cmd.format(seconds), timeout=1)
    assert (result.status, result.stdout) == ("timeout", "partial\n")
    eventually(lambda: not running(f"sleep {seconds}"))


def test_an_interrupt_lets_the_command_clean_up(bash, work):
    cancel = Cancel()

    def interrupt():
        eventually((work / "started").exists)
        cancel.requested = True

    threading.Thread(target=interrupt).start()
    result = bash.run("trap 'echo cleaned; exit' INT; (touch started; sleep 30)", cancel=cancel)
    assert (result.status, result.stdout) == ("interrupted", "cleaned\n")


@pytest.mark.parametrize(
    "cmd",
    [
        "sleep {} &",
        "nohup sleep {} >/dev/null 2>&1 &",
        sys.executable + " -c \"import subprocess; subprocess.Popen(['sleep', '{}'])\";",
    ],
)
def test_a_background_job_returns_at_once_and_ends_with_the_shell(bash, cmd):
    seconds = f"500.{os.getpid()}"
    assert bash.run(cmd.format(seconds) + " echo up", timeout=20).stdout == "up\n"
    assert [job.running for job in bash.jobs] == [True]
    assert running(f"sleep {seconds}")
    bash.close()
    eventually(lambda: not running(f"sleep {seconds}"))


def test_later_output_of_a_job_goes_to_its_log(bash):
    started = bash.run("(until [ -e go ]; do sleep 0.05; done; echo late) &")
    until_late = f"until grep -q late {bash.jobs[0].log_path}; do sleep 0.02; done"
    assert bash.run(f"touch go; {until_late}; echo other").stdout == "other\n"
    eventually(lambda: not bash.jobs[0].running)
    assert str(bash.jobs[0].log_path) in started.notes[0]
    assert bash.jobs[0].log_path.read_text() == "late\n"


def test_jobs_end_when_the_agent_is_killed(work):
    seconds = f"600.{os.getpid()}"
    script = f"import os; from bash_agent.shell.bash import Bash; b = Bash(); b.run('sleep {seconds} &')"
    subprocess.run(
        [sys.executable, "-c", script + "; os.kill(os.getpid(), 9)"], env={**os.environ, "TMPDIR": "."}
    )
    assert list(work.glob("bash-agent-*/job-1.log"))
    eventually(lambda: not running(f"sleep {seconds}"))


def test_no_pager_and_no_editor(work, need, monkeypatch):
    need("git")
    monkeypatch.setenv("EDITOR", "vi")
    with Bash() as bash:
        bash.run("git init -q; git config user.name T; git config user.email t@example.invalid")
        bash.run("git config core.pager less; git commit -q --allow-empty -m first")
        assert "first" in bash.run("git -p log", timeout=20).stdout
        failed = bash.run("git commit --allow-empty", timeout=20)
        assert failed.exit_code == 1 and "no-editor-here" in failed.stderr
        assert bash.state.value("EDITOR") == "vi"


def test_unattended_there_is_no_terminal_to_ask_on(bash):
    result = bash.run("read -s secret </dev/tty", timeout=20)
    assert (result.status, result.exit_code) == ("ran", 1)


def test_long_output_keeps_head_true_tail_and_a_capped_file(bash):
    stdout = bash.run("seq 3000000").stdout
    assert stdout.startswith("1\n2\n") and stdout.endswith("2999999\n3000000\n") and len(stdout) < 13_000
    assert "of 22888896 bytes cut" in stdout
    spill = Path(re.search(r" in (\S+) \.\.\.", stdout)[1])
    assert spill.stat().st_size == FILE_BYTES
    assert bash.run(f"grep -x 54321 {spill}").stdout == "54321\n"


def test_memory_stays_flat_on_a_gigabyte(work):
    script = """
import resource, sys
from bash_agent.policy.secrets import Masker
from bash_agent.shell.bash import Bash
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with Bash() as bash:
    before = peak()
    assert "of 1000000000 bytes" in bash.run("yes | head -c 1000000000", masks=Masker()).stdout
    print(peak() - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 50e6


def test_reports_are_found_however_the_stream_is_cut():
    rng = random.Random(2)
    pieces = [b"text", b"\n", b"\x1e", b"\x1e__END__", b"\x1e__END__non", b"__END__nonce", None]
    for _ in range(500):
        chosen = [rng.choice(pieces) for _ in range(8)]
        stream = b"".join(
            b"\x1e__END__noncestate ab\n" if piece is None else piece + b"." for piece in chosen
        )
        splitter, output, at = Splitter("nonce"), b"", 0
        assert splitter.feed(b"a banner\x1e__END__noncestarted\n") == b""
        while at < len(stream):
            step = rng.randint(1, 20)
            output += splitter.feed(stream[at : at + step])
            at += step
        assert output + splitter.feed(b"") == b"".join(piece + b"." for piece in chosen if piece)
        assert splitter.reports.get(Report.STATE, b"") == b"ab" * chosen.count(None)
