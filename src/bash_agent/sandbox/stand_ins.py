"""Stand-ins for servers and privileged programs, by which a rehearsal shows what it would ask of them.

The rehearsal's network stays private. Its connections end here, in the agent, and go no further.
"""

import contextlib
import errno
import os
import re
import shlex
import socket
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bash_agent.changes.delta import Delta
from bash_agent.config.hosts import Destination, address_of, normal_host
from bash_agent.core import Impact
from bash_agent.sandbox import relay, resolver_files
from bash_agent.sandbox.broker.names import Names
from bash_agent.sandbox.jail import processes
from bash_agent.sandbox.jail.broker_client import NOT_OURS
from bash_agent.sandbox.jail.sockets import listeners
from bash_agent.shell.state import ShellState

Address = Destination | str
"""A host's port, or the path of a socket file."""
_MESSAGE_BYTES, _NOTES_BYTES = 8192, 32 << 20
_SPEAKS_WITHIN_SECONDS, _SERVES_SECONDS = 0.5, 5
_MOST_CONNECTIONS = 200
_SSH_PORT = 22


class StandIn:
    """Lasts for one rehearsal. This base class stands in for nothing."""

    programs: Mapping[str, Path] = {}
    """Scripts that are found first under these names. They may append notes to the file `$notes`."""
    variables: Mapping[str, str] = {}
    sockets = ""
    """A pattern for the socket files that it serves."""

    def speaks(self, start: bytes) -> bool:
        """Whether a client that begins so is one of its own."""
        return False

    def serve(self, client: socket.socket, address: Address) -> None:
        """On a thread for each client."""

    def impacts(self, notes: str, delta: Delta) -> Iterable[Impact]:
        """Once the rehearsal has ended."""
        return ()


class Stage:
    """Puts stand-ins in place for one rehearsal, and answers its monitor as the sandbox's broker would."""

    def __init__(self, stand_ins: Sequence[StandIn]) -> None:
        self._stand_ins, self._names, self._connections = stand_ins, Names(), 0
        self.has_strangers = False
        """The command has also talked to something for which nothing stands in."""
        self._stack = contextlib.ExitStack()
        self.folder = os.path.realpath(
            self._stack.enter_context(tempfile.TemporaryDirectory(prefix="bash-agent-"))
        )
        ours, self.channel = map(self._own, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        relay.in_background(self._listen, ours)

    def close(self) -> None:
        self._stack.close()

    def _own(self, each: socket.socket) -> socket.socket:
        self._stack.enter_context(each)
        self._stack.callback(relay.end, each)
        return each

    # Programs.

    def _notes(self, stand_in: StandIn) -> str:
        return f"{self.folder}/notes{self._stand_ins.index(stand_in)}"

    def prepared(self, state: ShellState) -> ShellState:
        variables, functions = {**resolver_files.VARIABLES}, {}
        for stand_in in self._stand_ins:
            variables |= stand_in.variables
            for name, source in stand_in.programs.items():
                script, notes = Path(self.folder, name), shlex.quote(self._notes(stand_in))
                script.write_text(f"#!/bin/bash\nnotes={notes}\n{source.read_text()}")
                script.chmod(0o700)
                # Or its usual path would lead past PATH.
                functions[f"/usr/bin/{name}"] = (
                    f'function /usr/bin/{name} {{ {shlex.quote(str(script))} "$@"; }}'
                )
        variables["PATH"] = f"{self.folder}:{state.value('PATH') or os.defpath}"
        return replace(state.exporting(variables), functions=state.functions | functions)

    def impacts(self, delta: Delta) -> Iterator[Impact]:
        for stand_in in self._stand_ins:
            path = self._notes(stand_in)
            notes = delta.read(path, _NOTES_BYTES, new=True) if path in delta.after else None
            yield from stand_in.impacts(os.fsdecode(notes or b""), delta)

    # Servers.

    def _listen(self, channel: socket.socket) -> None:
        """It is sent the name servers' sockets, and then one for each request."""
        with contextlib.suppress(OSError):
            while True:
                sent = socket.socket(fileno=processes.receive_descriptor(channel))
                if sent.type == socket.SOCK_DGRAM:
                    relay.in_background(self._serve_names, self._own(sent))
                else:
                    relay.in_background(self._answer, sent)

    def _serve_names(self, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while (received := server.recvfrom(_MESSAGE_BYTES))[1]:
                if reply := self._names.reply(received[0]):
                    server.sendto(reply, received[1])

    def _answer(self, request: socket.socket) -> None:
        with request, contextlib.suppress(OSError, ValueError):
            kind, _, _, _, subject, _ = os.fsdecode(request.recv(_MESSAGE_BYTES)).split("\0")
            self._connections += 1
            if self._connections > _MOST_CONNECTIONS:
                self.has_strangers = True
            elif kind == "connect":
                self._connect(request, *subject.split())
            else:
                self._connect_to_file(request, subject)

    def _connect(self, request: socket.socket, host: str, port: str) -> None:
        is_local = (address := address_of(host)) and (address.is_loopback or address.is_unspecified)
        wanted = Destination(self._names.name_at(host) or normal_host(host), int(port))
        if is_local and wanted.port not in listeners("self"):  # the real run is refused too
            request.send(bytes([errno.ECONNREFUSED]))
        elif wanted.is_web or wanted.port == _SSH_PORT:
            self.has_strangers = True
            request.send(bytes([errno.ENETUNREACH]))
        else:
            request.send(b"\0")
            self._serve(socket.socket(fileno=processes.receive_descriptor(request)), wanted)

    def _connect_to_file(self, request: socket.socket, path: str) -> None:
        is_served = any(each.sockets and re.fullmatch(each.sockets, path) for each in self._stand_ins)
        if not (is_served and os.path.exists(path)):
            request.send(bytes([NOT_OURS]))
            return
        with socket.socket(socket.AF_UNIX) as server, contextlib.ExitStack() as stack:
            folder = os.open(self.folder, os.O_PATH)  # a socket's path must be short
            stack.callback(os.close, folder)
            server.bind(name := f"/proc/self/fd/{folder}/{os.urandom(8).hex()}")
            server.listen()
            stack.callback(os.close, file := os.open(name, os.O_PATH))
            request.send(b"\0")
            processes.send_descriptor(request, file)
            server.settimeout(_SERVES_SECONDS)
            self._serve(server.accept()[0], path)

    def _serve(self, client: socket.socket, address: Address) -> None:
        with client:
            client.settimeout(_SPEAKS_WITHIN_SECONDS)
            start = None
            with contextlib.suppress(OSError):
                start = client.recv(_MESSAGE_BYTES, socket.MSG_PEEK)
            if stand_in := next((each for each in self._stand_ins if start and each.speaks(start)), None):
                client.settimeout(_SERVES_SECONDS)
                stand_in.serve(client, address)
            elif start != b"":  # else it only looked whether the port is open
                self.has_strangers = True
