"""A database is found by its client's login, saved on request, and restored unless it has changed since."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bash_agent.beyond.interface import Kind, RemoteChange, Reversing, Unable
from bash_agent.beyond.postgres import dumps
from bash_agent.beyond.postgres.client import PROGRAMS, Client
from bash_agent.beyond.postgres.server import Login, Server
from bash_agent.cancel import Cancel
from bash_agent.core import Caveat, Fact, Impact, Judgement
from bash_agent.errors import Interrupted
from bash_agent.policy.secret_shapes import MASK
from bash_agent.sandbox.stand_ins import StandIn

_GONE = "gone"
"""The state of a database that does not exist."""
_MOST_DATABASES = 10


class Postgres(Kind):
    name = "postgres"
    programs = frozenset({"psql", "dropdb", "createdb", "pg_restore"})

    def __init__(self, environment: Mapping[str, str], workspace: str) -> None:
        super().__init__(environment, workspace)
        self._logins: dict[str, Login] = {}
        """By their place. This is the only copy of their passwords."""

    def is_named(self, judgement: Judgement) -> bool:
        return not self.programs.isdisjoint(map(os.path.basename, judgement.programs))

    def stand_in(self, cwd: str) -> StandIn:
        return Server(self._trusted, self._foresee)

    def _foresee(self, logins: list[Login]) -> Iterator[Impact]:
        path = self._client_environment()["PATH"]
        missing = [each for each in PROGRAMS if not shutil.which(each, path=path)]
        for told in logins[:_MOST_DATABASES]:
            login = replace(told, password="") if MASK in told.password else told
            self._logins[login.place] = login
            if login.password and login.password not in self.secrets:
                self.secrets.append(login.password)
            why = Caveat("postgres.no_program", (missing[0],)) if missing else None
            why = why if login.database else Caveat("postgres.no_login")
            lack = [Caveat("postgres.cannot_save", causes=(why,))] if why else []
            yield Impact(self.name, login.place, caveats=(Caveat("postgres.unseen"), *lack), can_save=not why)

    def _client(self, address: Mapping[str, str], cancel: Cancel) -> Client:
        login = Login(**address)
        known = self._logins.get(login.place)
        if known and known.user == login.user:
            login = known
        return Client(login, self._client_environment(), cancel)

    def save(
        self, impact: Impact, file: Path, room: int, tell: Callable[[int], None], cancel: Cancel
    ) -> RemoteChange | None:
        if not (login := self._logins.get(impact.place)):
            raise Unable("postgres.no_login")
        address = {name: value for name, value in vars(login).items() if name != "password"}
        client = self._client(address, cancel)
        if (size := client.size()) is None:
            return None
        if size > room:
            raise Unable("postgres.too_large", number=size)
        tell(size)
        unknown = Impact(self.name, impact.place, caveats=(Caveat("postgres.unread"),))
        return RemoteChange(unknown, address, client.dump(file).state, copy=str(file))

    def observe(self, trace: str, saved: Sequence[RemoteChange], cancel: Cancel) -> Iterator[RemoteChange]:
        for change in saved:
            try:
                yield self._compared(change, self._client(change.address, cancel))
            except (Unable, Interrupted, OSError):
                yield change

    def _compared(self, change: RemoteChange, client: Client) -> RemoteChange:
        place = change.impact.place
        if client.size() is None:
            return replace(
                change, impact=Impact(self.name, place, facts=(Fact("dropped database"),)), new=_GONE
            )
        state, (tables, facts, caveats) = _since(change, client)
        if not (tables or facts or caveats):
            caveats = (Caveat("postgres.unchanged") if state == change.old else Caveat("postgres.differs"),)
        return replace(change, impact=Impact(self.name, place, tables, facts, caveats), new=state)

    def reverse(self, change: RemoteChange, lent: Reversing) -> tuple[str, Sequence[Caveat]]:
        if change.old in (_GONE, ""):
            raise Unable("postgres.no_copy")
        try:
            exists = self._client(change.address, Cancel()).size() is not None
        except Unable:
            lent.rehearse()  # a password is not stored, but the command may still know where to find it
            exists = self._client(change.address, Cancel()).size() is not None
        client, wanted = self._client(change.address, Cancel()), Path(change.copy)

        def check(now: dumps.Dump) -> None:
            # It is already `old` if an earlier undo was killed just after its commit.
            if now.state not in (change.new, change.old) and not lent.force:
                raise Unable("remote.changed" if change.new else "remote.unknown")
            lent.keep(f"{change.address['database'].replace('/', '_')}.pgdump")

        if not (exists or change.new == _GONE or lent.force):
            raise Unable("remote.changed")
        try:
            if not exists:
                client.create(wanted)
            client.restore(wanted, lent.spare, check if exists else lambda _: None)
        except Unable as error:
            if error.why.kind == "remote.failed":
                raise Unable("postgres.not_restored", *error.why.subjects, change.copy) from None
            raise
        return self._verified(client, change)

    def _verified(self, client: Client, change: RemoteChange) -> tuple[str, Sequence[Caveat]]:
        """The server may word a definition otherwise once it has read it back, so that alone is not told."""
        try:
            state, (_, facts, _) = _since(change, client)
        except (Unable, OSError):
            return change.old, ()
        left = [each.name for each in facts if each.kind != "altered" or each.name.startswith("acl ")]
        return state, [Caveat("postgres.left", tuple(left))] if left else []


def _since(change: RemoteChange, client: Client) -> tuple[str, dumps.Differences]:
    """The database's state now, and how it differs from the change's copy."""
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(change.copy)) as file:
        now = client.dump(Path(file.name))
        if now.state == change.old:
            return now.state, ((), (), ())
        return now.state, dumps.compare(client.read(Path(change.copy)), now)
