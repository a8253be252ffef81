"""Run a program as on a system that lacks something: `lacking.py WHAT[,WHAT...] PROGRAM [ARGUMENT...]`."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
import tempfile

from bash_agent.sandbox.jail import seccomp

_ERROR, _WAIT_KILLABLE, _NEW_USERS, _NEW_MOUNTS = 0x50000, 1 << 5, 0x10000000, 0x20000
seccomp.NUMBERS |= {"landlock": 444, "clone3": 435, "clone": 56 if os.uname().machine == "x86_64" else 220}
FILTERS = {
    "landlock": seccomp.rules(seccomp.ABSENT, "landlock"),
    # Before Linux 5.19.
    "killable": seccomp.rules(_ERROR | errno.EINVAL, "seccomp", (1, _WAIT_KILLABLE, _WAIT_KILLABLE)),
    # Of a tmpfs, before Linux 6.6. A filter cannot tell file systems apart, so this fails just their probe.
    "attributes": seccomp.rules(_ERROR | errno.ENOTSUP, "fsetxattr", (3, seccomp.ALL_BITS, 0)),
    # bubblewrap makes its first user namespace with `clone`, and any second one with this.
    "unshare": seccomp.rules(seccomp.REFUSE, "unshare", (0, _NEW_USERS, _NEW_USERS)),
    # As in most containers.
    "namespaces": [
        *seccomp.rules(seccomp.ABSENT, "clone3"),
        *seccomp.rules(seccomp.REFUSE, "unshare setns"),
        *seccomp.rules(seccomp.REFUSE, "clone", (0, _NEW_MOUNTS, _NEW_MOUNTS)),
    ],
    # This process holds it, as WSL2's init does.
    "listener": seccomp.rules(seccomp.NOTIFY, "keyctl", (0, seccomp.ALL_BITS, 0xFFFF)),
}


def main(lacks, *program):
    with tempfile.TemporaryDirectory() as folder:
        for lack in lacks.split(","):
            if lack != "nesting":
                seccomp.install(FILTERS[lack])
                continue
            with open(f"{folder}/bwrap", "w") as wrapper:
                real = shlex.quote(shutil.which("bwrap"))
                wrapper.write(f'#!/bin/sh\nexec {real} --unshare-user --disable-userns "$@"\n')
            os.chmod(wrapper.name, 0o755)
            os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
        return subprocess.call(program)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
