"""Serves the monitors' requests, as `jail/broker_client.py` makes them, and the sandbox's name lookups."""

import contextlib
import errno
import os
import selectors
import socket
import threading
from collections.abc import Callable, Collection, Iterator

from bash_agent.config.hosts import Destination, normal_host
from bash_agent.sandbox import relay, secret_files
from bash_agent.sandbox.broker.dialling import Dialler
from bash_agent.sandbox.broker.keys import Keys
from bash_agent.sandbox.broker.names import Names
from bash_agent.sandbox.jail import processes
from bash_agent.sandbox.jail.broker_client import NOT_OURS
from bash_agent.sandbox.permits import Asker, Permit, Waiters, Want

MOST_REQUESTS = 256
"""Open connections count, and so do those that wait for an answer."""
_MESSAGE_BYTES = 8192
_SSH_PROGRAMS = ("ssh", "ssh-keygen")


class Broker:
    def __init__(self, path: str, keys: Keys, forwarded: Callable[[], Collection[int]]) -> None:
        self._keys, self._forwarded = keys, forwarded
        self.waiters, self.names = Waiters(), Names()
        self.permits: dict[int, Permit] = {}
        """By the number of their command."""
        self._room = threading.BoundedSemaphore(MOST_REQUESTS)
        self._open: set[socket.socket] = set()
        self._has_tried_agent: set[Asker] = set()
        self._only_proxied: set[str] = set()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        folder = os.open(os.path.dirname(path), os.O_PATH)  # a socket's path has at most 107 bytes
        self._listener.bind(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
        os.close(folder)
        self._listener.listen(MOST_REQUESTS)
        self._selector = selectors.EpollSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        relay.in_background(self._listen)

    def serve_names(self, server: socket.socket) -> None:
        self._selector.register(server, selectors.EVENT_READ)

    def close(self) -> None:
        self.waiters.close()
        relay.end(self._listener, *self._open.copy())
        self._keys.close()

    def _listen(self) -> None:
        with self._selector, self._listener:
            while self._take([key.fileobj for key, _ in self._selector.select()]):
                pass
            for key in [*self._selector.get_map().values()]:
                assert isinstance(key.fileobj, socket.socket)
                key.fileobj.close()

    def _take(self, ready: Collection[object]) -> bool:
        """False once the listener is shut."""
        for each in ready:
            assert isinstance(each, socket.socket)
            try:
                if each is not self._listener:
                    packet, sender = each.recvfrom(_MESSAGE_BYTES)
                    if reply := self.names.reply(packet):
                        each.sendto(reply, sender)
                elif (channel := each.accept()[0]) and self._room.acquire(blocking=False):
                    relay.in_background(self._serve, channel)
                else:
                    channel.close()
            except OSError as error:
                if each is self._listener and error.errno == errno.EINVAL:
                    return False
        return True

    def _serve(self, channel: socket.socket) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._room.release)
            stack.enter_context(contextlib.suppress(OSError, ValueError, KeyError))
            stack.enter_context(channel)
            message = os.fsdecode(channel.recv(_MESSAGE_BYTES))
            kind, number, process, program, subject, _ = message.split("\0")
            serve = {"connect": self._connect, "agent": self._agent, "secret": self._secret}[kind]
            asker = Asker(int(process), program.partition(" ")[0])  # npm adds its arguments to its name
            try:
                serve(channel, self.permits[int(number)], asker, subject)
            except OSError as error:
                channel.send(bytes([error.errno or errno.EIO]))

    def _connect(self, channel: socket.socket, permit: Permit, asker: Asker, subject: str) -> None:
        address, port = subject.split()
        wanted = Destination(self.names.name_at(address) or normal_host(address), int(port))
        dialler = Dialler(self.waiters, permit, asker, self._forwarded, self._only_proxied)
        if url := permit.proxies.get(wanted):
            from bash_agent.sandbox.broker import http_proxy  # noqa: PLC0415 - h11 takes 15 ms

            self.waiters.wait_for_answers(permit, asker)
            with self._command_end(channel) as client:
                http_proxy.serve(client, dialler, wanted, url)
        else:
            with dialler.connect(wanted) as server, self._command_end(channel) as client:
                self._open.add(server)
                try:
                    relay.relay(client, server)
                finally:
                    self._open.discard(server)

    @contextlib.contextmanager
    def _command_end(self, channel: socket.socket) -> Iterator[socket.socket]:
        channel.send(b"\0")
        with channel:
            client = socket.socket(fileno=processes.receive_descriptor(channel))
        with client:
            yield client

    def _agent(self, channel: socket.socket, permit: Permit, asker: Asker, name: str) -> None:
        if self._keys.is_ssh_agent(name):
            self._has_tried_agent.add(asker)
            if not (path := self._keys.ssh_agent()):
                raise OSError(errno.ENOENT, name)
            # The yes to a host at such a port has said that ssh may sign in there.
            if asker.program != "ssh" or all(each.is_web for each in [*permit.reached]):
                self.waiters.require(permit, Want("keys", "ssh"), asker)
        elif self._keys.is_gpg_daemon(name):
            self.waiters.require(permit, Want("keys", "gpg"), asker)
            path = self._keys.gpg_daemon(name)
        else:
            raise OSError(NOT_OURS, name)
        file = os.open(path, os.O_PATH)
        try:
            channel.send(b"\0")
            processes.send_descriptor(channel, file)
        finally:
            os.close(file)

    def _secret(self, channel: socket.socket, permit: Permit, asker: Asker, path: str) -> None:
        """Only what serves to sign in is asked about here. For others, the command is rolled back first."""
        if asker.program in _SSH_PROGRAMS and secret_files.is_private_key(path):
            # Both look at a key before they try the agent, and come back to it only if that cannot sign.
            can_do_without = asker.program == "ssh" or os.path.exists(f"{path}.pub")
            is_offered = self._keys.offer(path)
            if (
                asker not in self._has_tried_agent
                and can_do_without
                and (is_offered or asker.program == "ssh")
            ):
                raise PermissionError(errno.EACCES, path)
        elif secret_files.is_certificate(path) or permit.is_no_secret(path):
            channel.send(b"\0")
            return
        elif path not in permit.logins:
            raise OSError(NOT_OURS, path)
        self.waiters.require(permit, Want("secret", path), asker)
        channel.send(b"\0")
