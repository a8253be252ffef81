"""One real database, through PostgreSQL's own programs. Failures raise `Unable`."""

import contextlib
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import IO

from bash_agent.beyond.interface import Unable
from bash_agent.beyond.postgres import dumps
from bash_agent.beyond.postgres.server import Login
from bash_agent.cancel import POLL_SECONDS, Cancel

PROGRAMS = ("pg_dump", "pg_restore", "psql")
_PSQL = (
    "psql",
    "--no-psqlrc",
    "--no-password",
    "--quiet",
    "--no-align",
    "--tuples-only",
    "--set=ON_ERROR_STOP=1",
)
_OVERRIDING = ("PGSERVICE", "PGHOSTADDR", "PGOPTIONS", "PGCLIENTENCODING")
_WAIT_SECONDS = 10
# Readers go on, among them pg_dump. No write can come between its dump and the restore.
_LOCK = f"""
BEGIN; SET lock_timeout = '{_WAIT_SECONDS}s'; SET client_min_messages = error;
DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT oid::regclass FROM pg_class c WHERE relkind IN ('r', 'p') AND relpersistence <> 't'
        AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
        AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
    LOOP EXECUTE format('LOCK %s IN EXCLUSIVE MODE', name); END LOOP;
END $$;
SELECT 'locked';
""".encode()
# A dump takes for granted that this schema is as a new database has it.
_PUBLIC = b"""
DO $$ BEGIN IF to_regnamespace('public') IS NULL THEN
    CREATE SCHEMA public; COMMENT ON SCHEMA public IS 'standard public schema';
    IF current_setting('server_version_num')::int < 150000 THEN GRANT ALL ON SCHEMA public TO PUBLIC;
    ELSE GRANT USAGE ON SCHEMA public TO PUBLIC; ALTER SCHEMA public OWNER TO pg_database_owner; END IF;
END IF; END $$;
"""
# Only their owner may drop these, and they need not be.
_STAYS = re.compile(r"(SCHEMA|EXTENSION) - |COMMENT - (SCHEMA|EXTENSION) ")
_KEY = "CONSTRAINT "
"""It goes with its table, and a partition's cannot go by itself."""
# The first would lift the limit on waiting, and servers before 17 refuse the second.
_UNWANTED = (b"SET lock_timeout = 0;\n", b"SET transaction_timeout = 0;\n")
_SETTINGS_LINES = 40
_HEADERS = (b"-- Name: ", b"-- Data for Name: ")
"""The first of these in a script comes after all its DROPs."""


class Client:
    def __init__(self, login: Login, environment: Mapping[str, str], cancel: Cancel) -> None:
        self._login, self._cancel = login, cancel
        self._environment = {
            "PGSSLMODE": login.sslmode,
            "PGCONNECT_TIMEOUT": str(_WAIT_SECONDS),
            **{name: value for name, value in environment.items() if name not in _OVERRIDING},
            **({"PGPASSWORD": login.password} if login.password else {}),
            "PGHOST": login.host,
            "PGPORT": login.port,
            "PGUSER": login.user,
            "PGDATABASE": login.database,
            "PGAPPNAME": "bash-agent",
            "LC_ALL": "C.UTF-8",
            "LANGUAGE": "",
        }

    @contextlib.contextmanager
    def _running(self, *argv: str, stdin: int = subprocess.DEVNULL) -> Iterator["subprocess.Popen[bytes]"]:
        """At the end of the block it is waited for, or killed if that raises."""
        if not (program := shutil.which(argv[0], path=self._environment["PATH"])):
            raise Unable("postgres.no_program", argv[0])
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                [program, *argv[1:]],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=self._environment,
                cwd="/",
                start_new_session=True,
            )
            with contextlib.suppress(BrokenPipeError), process:
                try:
                    with contextlib.suppress(BrokenPipeError):  # its complaint says why
                        yield process
                    self._wait(process)
                finally:
                    process.kill()
            if process.returncode:
                errors.seek(0)
                raise _complaint(argv[0], errors.read(100_000).decode(errors="replace"))

    def _wait(self, process: "subprocess.Popen[bytes]") -> None:
        while process.returncode is None:
            self._cancel.check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=POLL_SECONDS)

    def _lines(self, *argv: str) -> Generator[bytes, None, None]:
        with self._running(*argv) as process:
            assert process.stdout
            while lines := process.stdout.readlines(1 << 20):
                self._cancel.check()
                yield from lines

    def _output(self, *argv: str) -> str:
        return b"".join(self._lines(*argv)).decode(errors="replace")

    def size(self) -> int | None:
        """None if the server has no such database. It also sees that pg_dump is new enough."""
        query = (
            "SELECT current_setting('server_version_num')::int / 10000, pg_database_size(current_database())"
        )
        try:
            server, size = map(int, self._output(*_PSQL, "--command", query).split("|"))
        except Unable as error:
            if f'database "{self._login.database}" does not exist' in "".join(error.why.subjects):
                return None
            raise
        if (own := re.search(r"\) (\d+)", self._output("pg_dump", "--version"))) and int(own[1]) < server:
            raise Unable("postgres.old_program", own[1], str(server))
        return size

    def dump(self, file: Path) -> dumps.Dump:
        options = (
            "--format=custom",
            "--compress=1",
            "--no-password",
            f"--lock-wait-timeout={_WAIT_SECONDS}s",
        )
        file.touch(mode=0o600)
        with self._running("pg_dump", *options, f"--file={file}"):
            pass
        return self.read(file)

    def read(self, file: Path) -> dumps.Dump:
        return dumps.read(lambda: self._lines("pg_restore", "--file=-", str(file)))

    def create(self, file: Path) -> None:
        """An empty database, with the settings of the one that was dumped."""
        with (
            self._running(*_PSQL, "--dbname=template1", stdin=subprocess.PIPE) as session,
            self._script(file, [], "--create") as script,
        ):
            assert session.stdin
            session.stdin.writelines(line for line in script if line not in _UNWANTED)

    def restore(self, wanted: Path, present: Path, check: Callable[[dumps.Dump], None]) -> None:
        """In one transaction. It first dumps the database to `present`, and goes on unless `check` raises."""
        with self._running(*_PSQL, stdin=subprocess.PIPE) as session:
            assert session.stdin and session.stdout
            session.stdin.write(_LOCK + f"\\o {os.devnull}\n".encode())
            session.stdin.flush()
            if session.stdout.readline() == b"locked\n":
                check(self.dump(present))
                self._replace(wanted, present, session.stdin)

    def _replace(self, wanted: Path, present: Path, session: IO[bytes]) -> None:
        old, now = self._listing(wanted), self._listing(present)
        staying = {*filter(_STAYS.match, {*old.values()} & {*now.values()})}
        dropped = (line for line, name in now.items() if name not in staying and not name.startswith(_KEY))
        with self._script(present, [*dropped], "--clean", "--if-exists") as script:
            drops = itertools.takewhile(lambda line: not line.startswith(_HEADERS), script)
            session.writelines(
                line for line in drops if not line.startswith((b"\\restrict", b"\\unrestrict"))
            )
        public_differs = [*filter(_is_of_public, old.values())] != [*filter(_is_of_public, now.values())]
        if public_differs and not any("EXTENSION" in each for each in staying):
            session.write(b"DROP SCHEMA IF EXISTS public;\n")
        session.write(_PUBLIC)
        # Only a script that is whole ends with COMMIT.
        with self._script(
            wanted, [line for line, name in old.items() if name not in staying], "--single-transaction"
        ) as script:
            session.writelines(script)

    def _listing(self, file: Path) -> dict[str, str]:
        """The dump's entries, each with its type, name and owner."""
        return dict(re.findall(r"(?m)^(\d+); \d+ \d+ (.*)", self._output("pg_restore", "--list", str(file))))

    @contextlib.contextmanager
    def _script(self, file: Path, entries: list[str], *options: str) -> Iterator[Iterator[bytes]]:
        with tempfile.NamedTemporaryFile("w") as listing:
            print(*entries, sep="\n", file=listing, flush=True)
            lines = self._lines("pg_restore", *options, f"--use-list={listing.name}", "--file=-", str(file))
            with contextlib.closing(lines):
                settings = [
                    line for line in itertools.islice(lines, _SETTINGS_LINES) if line not in _UNWANTED
                ]
                yield itertools.chain(settings, lines)


def _is_of_public(entry: str) -> bool:
    return bool(re.match(r"SCHEMA - public |(COMMENT|ACL) - SCHEMA public ", entry))


def _complaint(program: str, stderr: str) -> Unable:
    if "no password supplied" in stderr:
        return Unable("postgres.no_password")
    causes = re.findall(r"(?:ERROR|FATAL): +(.*)", stderr) or re.findall(r"error: (.*)", stderr)
    return Unable("remote.failed", causes[0][:300] if causes else f"{program} failed")
