"""A stand-in that speaks just enough of PostgreSQL's protocol to be told a client's login."""

import contextlib
import functools
import os
import re
import socket
import struct
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from bash_agent.changes.delta import Delta
from bash_agent.config.hosts import LOCALHOST, Destination
from bash_agent.core import Impact
from bash_agent.sandbox.stand_ins import Address, StandIn
from bash_agent.sandbox.trusted_programs import TrustedPrograms

if TYPE_CHECKING:
    import ssl

_WANTS_TLS, _WANTS_GSS, _VERSION = 80877103, 80877104, 3
_ACCEPTED, _SEND_PASSWORD = struct.pack("!I", 0), struct.pack("!I", 3)
_MOST_BYTES = 1 << 24
_SETTINGS = (b"server_version\x0015.0\0", b"client_encoding\0UTF8\0", b"standard_conforming_strings\0on\0")
_DROPS = re.compile(r'(?i)\bdrop\s+database\s+(?:if\s+exists\s+)?(?:"((?:[^"]|"")+)"|([\w$]+))')


@dataclass(frozen=True)
class Login:
    host: str
    """Or the folder of its socket."""
    port: str
    user: str = ""
    database: str = ""
    """Empty if the client has not said."""
    sslmode: str = "prefer"
    password: str = field(default="", repr=False)

    @property
    def place(self) -> str:
        return f"{self.database or 'a database'} on {self.host}:{self.port}"


class Server(StandIn):
    sockets = r"/.*/\.s\.PGSQL\.\d+"

    def __init__(
        self, programs: TrustedPrograms, conclude: Callable[[list[Login]], Iterable[Impact]]
    ) -> None:
        self._programs, self._conclude = programs, conclude
        self._logins: dict[str, Login] = {}
        self._in_the_clear: set[str] = set()
        self._asked: set[tuple[str, str, str]] = set()

    def speaks(self, start: bytes) -> bool:
        size, code = struct.unpack("!II", start[:8].ljust(8, b"\xff"))
        return (size == 8 and code in (_WANTS_TLS, _WANTS_GSS)) or (
            code >> 16 == _VERSION and b"user\0" in start
        )

    def impacts(self, notes: str, delta: Delta) -> Iterable[Impact]:
        logins = [*self._logins.copy().values()]
        named = {(each.host, each.port) for each in logins if each.database}
        return self._conclude(
            [
                replace(each, sslmode="prefer") if each.place in self._in_the_clear else each
                for each in logins
                if each.database or (each.host, each.port) not in named
            ]
        )

    def serve(self, client: socket.socket, address: Address) -> None:
        if isinstance(address, Destination):
            login = Login(address.host, str(address.port))
        else:
            login = Login(os.path.dirname(address), address.rpartition(".")[2])
        self._logins.setdefault(login.place, login)
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError, struct.error):
            while (code := int.from_bytes((packet := _receive(client))[:4])) in (_WANTS_TLS, _WANTS_GSS):
                context = _certified(self._programs) if code == _WANTS_TLS else None
                client.sendall(b"S" if context else b"N")
                if context:
                    client = stack.enter_context(context.wrap_socket(client, server_side=True))
                    login = replace(login, sslmode="prefer" if login.host == LOCALHOST else "require")
            words = os.fsdecode(packet[4:]).split("\0")
            said = dict(zip(words[::2], words[1::2], strict=False))
            if user := said.get("user"):
                self._sign_in(
                    client,
                    replace(login, user=user, database=said.get("database") or user),
                    said.get("application_name", ""),
                )

    def _sign_in(self, client: socket.socket, login: Login, program: str) -> None:
        if login.sslmode == "prefer":
            self._in_the_clear.add(login.place)
        known, asked = self._logins.get(login.place), (login.place, login.user, program)
        # A client that has no password hangs up when it is asked for one, and may try again.
        if known and asked in self._asked:
            login = replace(login, password=known.password)
        else:
            self._asked.add(asked)
            self._logins[login.place] = known if known and known.password else login
            _send(client, b"R", _SEND_PASSWORD)
            if client.recv(1) != b"p":
                return
            login = self._logins[login.place] = replace(
                login, password=os.fsdecode(_receive(client)).rstrip("\0")
            )
        if login.sslmode == "require":  # one that can do without TLS now comes back without it
            _refuse(client)
            return
        _send(client, b"R", _ACCEPTED)
        for setting in _SETTINGS:
            _send(client, b"S", setting)
        self._play_along(client, login)

    def _play_along(self, client: socket.socket, login: Login) -> None:
        """Each plain query succeeds with no rows, so that a script goes on to its next database."""
        while True:
            _send(client, b"Z", b"I")
            kind = client.recv(1)
            for quoted, bare in _DROPS.findall(os.fsdecode(_receive(client))):
                dropped = replace(login, database=quoted.replace('""', '"') or bare.lower())
                self._logins.setdefault(dropped.place, dropped)
            if kind != b"Q":
                _refuse(client)
                return
            _send(client, b"T", bytes(2))
            _send(client, b"C", b"SELECT 0\0")


def _receive(client: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (part := client.recv(size - len(data))):
                raise ConnectionResetError
            data += part
        return bytes(data)

    return exactly(min(int.from_bytes(exactly(4)), _MOST_BYTES) - 4)


def _send(client: socket.socket, kind: bytes, body: bytes) -> None:
    client.sendall(kind + struct.pack("!I", len(body) + 4) + body)


def _refuse(client: socket.socket) -> None:
    _send(client, b"E", b"SFATAL\0VFATAL\0C28000\0Ma preview reaches no server\0\0")


@functools.lru_cache(maxsize=1)
def _certified(programs: TrustedPrograms) -> "ssl.SSLContext | None":
    """With a certificate of its own, which serves a client that does not check it. None without openssl."""
    import ssl  # noqa: PLC0415 - 10 ms, for what few commands need

    with tempfile.TemporaryDirectory(prefix="bash-agent-") as folder:
        key, certificate = f"{folder}/key", f"{folder}/certificate"
        new = [
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-subj",
            "/CN=stand-in",
        ]
        if programs.output("openssl", *new, "-keyout", key, "-out", certificate) is None:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context
