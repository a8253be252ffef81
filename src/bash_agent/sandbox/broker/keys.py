"""Signing with the user's ssh and gpg keys, which stay outside: a command gets only an agent's socket."""

import os
import subprocess
import threading
from collections.abc import Mapping
from functools import cached_property

from bash_agent.sandbox.guards import text_of
from bash_agent.sandbox.trusted_programs import TrustedPrograms

_GPG_DAEMONS = {
    "S.gpg-agent": ("gpg-agent", "agent-extra-socket"),
    "S.keyboxd": ("keyboxd", "keyboxd-socket"),
}
"""The agent's extra socket signs, but gives out no key and takes no settings."""


class Keys:
    def __init__(self, programs: TrustedPrograms, environment: Mapping[str, str], own_socket: str) -> None:
        self._programs, self._own_socket, self._lock = programs, own_socket, threading.Lock()
        self._users_socket = environment.get("SSH_AUTH_SOCK", "")
        self._own_agent: subprocess.Popen[bytes] | None = None
        self._loaded: set[str] = set()

    def _users_keys(self) -> str:
        return (self._users_socket and self._programs.output("ssh-add", "-L")) or ""

    def offer(self, key: str) -> bool:
        """Whether `ssh_agent` can sign with it. Ours takes it, unless it has a passphrase."""
        if held := self._users_keys():
            public = text_of(os.path.realpath(f"{key}.pub")).split()[1:2]
            return bool(public) and public[0] in held.split()
        with self._lock:
            self._own_agent = self._own_agent or self._start_agent()
            variables = {"SSH_AUTH_SOCK": self._own_socket, "SSH_ASKPASS_REQUIRE": "never"}
            if key not in self._loaded and self._programs.output("ssh-add", key, **variables) is not None:
                self._loaded.add(key)
            return key in self._loaded

    def _start_agent(self) -> subprocess.Popen[bytes] | None:
        """It ends soon after the shell that it starts, which ends with this process."""
        agent = self._programs.start("ssh-agent", "-a", self._own_socket, "/bin/sh", "-c", "echo; read -r _")
        if agent and agent.stdout:
            agent.stdout.readline()
        return agent

    def is_ssh_agent(self, name: str) -> bool:
        return name in (self._users_socket, self._own_socket)

    def ssh_agent(self) -> str | None:
        """None if no agent has a key."""
        return self._users_socket if self._users_keys() else self._own_socket if self._loaded else None

    def is_gpg_daemon(self, name: str) -> bool:
        folder, base = os.path.split(name)
        return base in _GPG_DAEMONS and folder == self._gpg_folders.get("socketdir")

    def gpg_daemon(self, name: str) -> str:
        daemon, socket = _GPG_DAEMONS[os.path.basename(name)]
        self._programs.output("gpgconf", "--launch", daemon)
        return self._gpg_folders.get(socket, "")

    @cached_property
    def _gpg_folders(self) -> dict[str, str]:
        lines = (self._programs.output("gpgconf", "--list-dirs") or "").splitlines()
        return {name: path.replace("%3a", ":") for name, _, path in (line.partition(":") for line in lines)}

    def close(self) -> None:
        if self._own_agent:
            with self._own_agent:
                self._own_agent.terminate()
