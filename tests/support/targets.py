"""A real sshd and real containers."""

import contextlib
import getpass
import grp
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest

import bash_agent
from support.processes import eventually
from support.program import PROGRAM

SSHD = "/usr/sbin/sshd"


def wrap(folder, monkeypatch, name, command):
    """Put a client with the test's own configuration first on PATH."""
    (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def need_sshd_terminal():
    """Sshd gives each terminal to the group tty. Without root it cannot, unless the kernel already has."""
    main, other = os.openpty()
    with open(main, "rb"), open(other, "rb"):
        if os.geteuid() and os.fstat(other).st_gid != grp.getgrnam("tty").gr_gid:
            pytest.skip("only root's sshd can open a terminal here")


def _children(pid, *only):
    return subprocess.run(["pgrep", "-P", str(pid), *only], capture_output=True, text=True).stdout.split()


@pytest.fixture
def ssh(request, tmp_path, monkeypatch, need):
    """A server on loopback, with a home folder of its own and no bash-agent until `install`.

    Its login shell is bash, or the fixture's parameter, whatever the tester's account names.
    """
    shell = getattr(request, "param", "bash")
    need("ssh", "ssh-keygen", SSHD, shell)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (home := tmp_path / "far-home").mkdir()
    options = [
        f"HostKey={tmp_path}/host",
        f"AuthorizedKeysFile={tmp_path}/user.pub",
        f"ListenAddress=127.0.0.1:{port}",
        f"SetEnv=HOME={home} PATH=/usr/bin:/bin SHELL={shutil.which(shell)}",
    ]
    options += ["StrictModes=no", "PidFile=none", "UsePAM=no"]
    log = tmp_path / "sshd.log"
    server = subprocess.Popen(
        [SSHD, "-D", "-f", os.devnull, "-E", log, *(f"-o{option}" for option in options)]
    )
    eventually(lambda: log.exists() and "listening" in log.read_text())
    (tmp_path / "config").write_text(
        f"Host far\nHostName 127.0.0.1\nIdentityFile {tmp_path}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking accept-new\n"
    )
    wrap(tmp_path, monkeypatch, "ssh", f"{shutil.which('ssh')} -F {tmp_path}/config")

    def install(program=PROGRAM):
        (home / ".local/bin").mkdir(parents=True, exist_ok=True)
        (home / ".local/bin/bash-agent").symlink_to(program)

    def drop(how=signal.SIGKILL):
        """The children of this server are its connections."""
        for connection in _children(server.pid):
            for pid in [*_children(connection, "-f", "^sshd"), connection]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), how)

    name = f"ssh://{getpass.getuser()}@far:{port}"
    yield SimpleNamespace(name=name, log=log, server=server, home=home, install=install, drop=drop)
    server.terminate()
    server.wait()


@pytest.fixture(scope="session")
def container(tmp_path_factory):
    """The podman command for two containers: `box` has little but bash, and `kitted` has bash-agent.

    A test that uses it has the marker `needs_root`.
    """
    if missing := [name for name in ("podman", "runc", "bash-static", "busybox") if not shutil.which(name)]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    folder = tmp_path_factory.mktemp("podman")
    with tarfile.open(folder / "image.tar", "w", dereference=True) as image:
        image.add(shutil.which("bash-static"), "bin/bash")
        image.add(shutil.which("busybox"), "bin/busybox")
        temporary = tarfile.TarInfo("tmp")
        temporary.type, temporary.mode = tarfile.DIRTYPE, 0o1777
        image.addfile(temporary)
        for program in ("sleep", "cat", "rmdir", "mkdir", "seq", "mkfifo", "rm", "stty", "grep", "sh"):
            link = tarfile.TarInfo(f"bin/{program}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            image.addfile(link)
    state = f"/tmp/podman-test-{os.getpid()}"  # podman refuses a long path here
    podman = f"{shutil.which('podman')} --runtime runc --cgroup-manager cgroupfs --storage-driver vfs"
    podman += f" --root {folder}/root --runroot {state} --tmpdir {state}/tmp"
    limits = "--network none --ulimit nofile=1024:1024 --ulimit nproc=1024:1024"
    subprocess.run(f"{podman} import -q {folder}/image.tar tiny", shell=True, check=True)
    subprocess.run(
        f"{podman} run -d --pull never --name box {limits} tiny /bin/sleep 3600", shell=True, check=True
    )
    # This machine's Python and this checkout stand in for an installation.
    lent = {"/usr", "/lib", "/lib64", sys.prefix, sys.base_prefix, os.path.dirname(bash_agent.__path__[0])}
    mounts = " ".join(f"-v {path}:{path}:ro" for path in sorted(lent) if os.path.exists(path))
    subprocess.run(
        f"{podman} run -d --pull never --name kitted {limits} {mounts} -e HOME=/home/far tiny /bin/sleep 3600"
        f" && {podman} exec kitted bash -c"
        f" 'mkdir -p /srv ~/.local/bin && ln -s {PROGRAM} ~/.local/bin/bash-agent'",
        shell=True,
        check=True,
    )
    yield podman
    subprocess.run(f"{podman} rm -f -t 0 box kitted", shell=True, check=True)
    shutil.rmtree(state, ignore_errors=True)
