"""A rehearsal that could not do or see what the real run would is incomplete. Nothing here runs for real."""

import os
import resource
import shutil
import socket
import subprocess
import sys

import pytest
from effects.trees import sh
from support.words import limits_of, why_incomplete

pytestmark = pytest.mark.older_systems
PYTHON = f"{sys.executable} -ISc"
REAL_PROCESS_LIMIT = resource.getrlimit(resource.RLIMIT_NPROC)


def in_python(code):
    return f'{PYTHON} "import ctypes, os; from socket import *; libc = ctypes.CDLL(None); {code}"'


@pytest.mark.parametrize(
    ("cmd", "kind"),
    [
        ("pgrep -f app", "process"),
        ("pkill -0 -f app", "process"),
        ("pidof app", "process"),
        ("ps aux", "process"),
        ("lsof data", "process"),
        ("fuser data", "process"),
        ("ls /proc", "process"),
        ("cd /proc; ls", "process"),
        ("cd /; test -e proc/{pid}", "process"),
        ("cat /proc/{pid}/status", "process"),
        ("[ -d /proc/{pid} ]", "process"),
        ("readlink /proc/{pid}/cwd", "process"),
        ("cd /proc; test -e {pid}", "process"),
        ("kill -0 {pid}", "signal"),
        ("ss -ltn", "sockets"),
        ("netstat -ltn", "sockets"),
        ("grep -q :1F90 /proc/net/tcp", "sockets"),
        ("ip link", "sockets"),
    ],
)
@pytest.mark.also_as_root
def test_a_look_at_the_machine_is_told(cmd, kind, work, rehearse, need):
    need("pgrep", "lsof", "fuser", "ss", "netstat")
    (work / "data").touch()
    preview = rehearse(f"if {cmd.format(pid=os.getpid())}; then rm {work}/data; fi")
    assert (preview.is_complete, preview.exit_code, kind in limits_of(preview)) == (False, None, True)


@pytest.mark.parametrize(
    "cmd",
    [
        "cat /proc/self/status /proc/cpuinfo /proc/meminfo /proc/$$/stat /proc/sys/net/core/somaxconn",
        "sleep 9 & cat /proc/$!/stat; ls /proc/$!/fd; kill $!; wait; [ ! -d /proc/$! ] && ! kill $!",
        "[ ! -d /proc/99999999 ]",
        "mkdir -p net 1 a/b; cd a; ls ../net; cd b; ls ../.. ../../1; cd ../..",
        "lscpu && cd /proc && cat cpuinfo",
        "df; free; nproc; id; realpath /proc/self/exe; nice -n 5 true; ulimit -n 64",
        "cp -p /etc/passwd .; rm passwd",
        in_python("getaddrinfo('localhost', 1); os.setuid(os.getuid()); os.setresgid(-1, os.getgid(), -1)"),
        in_python(
            "f = os.open('.', os.O_TMPFILE | 1); libc.linkat(0, b'/proc/self/fd/%d' % f, -100, b'n', 1024)"
        ),
    ],
)
@pytest.mark.also_as_root
def test_ordinary_programs_stay_complete(cmd, rehearse):
    preview = rehearse(cmd)
    assert (why_incomplete(preview), preview.exit_code) == ("", 0)


ROOTS_CALLS = [
    in_python("os.setgroups([])"),
    in_python("os.seteuid(42)"),
    in_python("os.setgid(42)"),
    in_python("os.chroot('.')"),
    in_python("libc.mount(b'none', b'.', b'tmpfs', 0, 0)"),
    in_python("libc.unshare(0x20000)"),
    in_python("os.nice(-30)"),
    in_python("os.setxattr('.', 'trusted.a', b'')"),
    "mknod null c 1 3",
]


@pytest.mark.parametrize("cmd", ROOTS_CALLS)
@pytest.mark.also_as_root
def test_a_call_that_needs_root_is_a_limit_only_for_root(cmd, rehearse):
    preview = rehearse(cmd)
    assert [*limits_of(preview)] == (["rights"] if os.geteuid() == 0 else [])
    assert (preview.exit_code is None) == (os.geteuid() == 0)


@pytest.mark.needs_root
def test_a_low_port_and_a_device_are_limits_for_root(outside, rehearse):
    assert limits_of(rehearse(in_python("socket().bind(('127.0.0.1', 81))"))) == {"listen": "81"}
    sh("mknod zero c 1 5", outside)
    assert limits_of(rehearse(f"head -c 1 {outside}/zero")) == {"device": f"{outside}/zero"}


@pytest.mark.parametrize(
    ("cmd", "words"),
    [
        (in_python("libc.unshare(0x10000000)"), "makes a namespace"),
        (in_python("import mmap; mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE)"), "memory"),
        (
            in_python(
                "from bash_agent.sandbox.jail.seccomp import *; libc.syscall(NUMBERS['keyctl'], 0, -3, 0)"
            ),
            "keys",
        ),
        (
            in_python("from bash_agent.sandbox.jail.seccomp import *; install(rules(NOTIFY, 'acct'))"),
            "watches system calls",
        ),
        (
            in_python(f"import resource as r; r.setrlimit(r.RLIMIT_NPROC, {REAL_PROCESS_LIMIT})"),
            "resource limit",
        ),
    ],
)
@pytest.mark.also_as_root
def test_what_anyone_may_really_do_is_a_limit_for_all(cmd, words, rehearse):
    preview = rehearse(f"{cmd.replace(' -ISc', ' -c')}; true")
    assert words in why_incomplete(preview) and preview.exit_code is None


def test_a_port_that_is_taken_and_a_real_socket_are_named(outside, rehearse):
    name = f"bash-agent-test-{os.urandom(4).hex()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(f"{outside}/s", family=socket.AF_UNIX),
        socket.create_server(f"\0{name}", family=socket.AF_UNIX),
    ):
        port = tcp.getsockname()[1]
        for code, limits in (
            (f"socket().bind(('127.0.0.1', {port}))", {"listen": str(port)}),
            (f"socket(AF_UNIX).connect('{outside}/s')", {"socket": f"{outside}/s"}),
            (f"socket(AF_UNIX).connect(chr(0) + '{name}')", {"socket": f"@{name}"}),
            (f"socket(AF_UNIX).connect(chr(0) + '{name}-gone')", {}),
        ):
            assert limits_of(rehearse(in_python(code))) == limits


@pytest.mark.parametrize("gain", ["chmod u+s", "chmod g+s", "setcap cap_net_raw+ep"])
@pytest.mark.needs_root
def test_a_program_that_gains_rights_is_named(gain, outside, need):
    need("bwrap", "setcap")
    shutil.copy("/bin/true", outside / "tool")
    sh(
        f"chmod 755 .; {gain} tool; mkdir w; chown 1234:1234 w; echo '#!{outside}/tool' > s; chmod 755 s",
        outside,
    )
    script = f"""if True:
        from bash_agent.cancel import Cancel
        from bash_agent.sandbox.preview import Previewer
        from bash_agent.shell.state import ShellState
        previewer = Previewer("{outside}/w", seconds=30)
        for cmd in "../tool", "../s":
            met = previewer.rehearse(cmd, ShellState("{outside}/w"), Cancel()).incomplete
            print({{each.kind.removeprefix("preview."): each.subjects[0] for each in met}})
    """
    user = {
        "user": 1234,
        "group": 1234,
        "extra_groups": [],
        "env": {"HOME": f"{outside}/w", "PATH": os.defpath},
    }
    done = subprocess.run([sys.executable, "-c", script], cwd=outside, capture_output=True, text=True, **user)
    assert done.stdout == "{'program': 'tool'}\n" * 2, done.stderr


def test_a_32_bit_program_is_foreign(work, rehearse):
    (work / "old").write_bytes(b"\x7fELF\x01\x01\x01".ljust(64, b"\0"))
    (work / "old").chmod(0o755)
    assert [*limits_of(rehearse("./old; true"))] == ["foreign"]


def test_a_daemon_is_told_from_a_job(rehearse):
    daemon = "setsid sh -c 'touch up; exec sleep 100' & until [ -e up ]; do sleep 0.01; done"
    assert {*limits_of(rehearse(daemon))} == {"daemon", "jobs"}
    assert {*limits_of(rehearse("set -m; sleep 100 &"))} == {"jobs"}
    assert rehearse("setsid -w true").is_complete


def test_a_hard_link_between_overlays_is_a_limit(work, outside, rehearse):
    (work / "a").touch()
    is_possible = outside.stat().st_dev == work.stat().st_dev
    assert rehearse(f"ln a {outside}/a").is_complete != is_possible
