"""Debian's PostgreSQL, through psql, a driver and Alembic."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psycopg
import pytest
from support.endpoint import run as bash_call
from support.endpoint import say
from support.program import bash_agent
from support.service import Postgres

from bash_agent.beyond.postgres import dumps
from bash_agent.wording.effects import limit_rows

SHOP = """
CREATE TABLE users (id serial PRIMARY KEY, name text, state varchar(9) CHECK (state IN ('new', 'old')));
CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users, note text);
INSERT INTO users (name) VALUES ('Zoë'), (E'tab\\there');
INSERT INTO orders SELECT n, 1, 'o' FROM generate_series(1, 5000) n;
"""
ODDITIES = """
CREATE EXTENSION pgcrypto; CREATE SCHEMA "Odd one"; CREATE TYPE mood AS ENUM ('fine');
CREATE TABLE "Odd one"."A b" ("x, y" mood, doubled int GENERATED ALWAYS AS (2) STORED);
INSERT INTO "Odd one"."A b" VALUES ('fine'), ('fine');
CREATE TABLE parts (n int PRIMARY KEY) PARTITION BY RANGE (n); CREATE TABLE part PARTITION OF parts DEFAULT;
INSERT INTO parts VALUES (1); CREATE VIEW buyers AS SELECT u.id, name FROM users u GROUP BY u.id;
CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM orders; SELECT lo_from_bytea(7, 'large');
CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
COPY users FROM stdin;
RETURN NEW; END$$;
CREATE TRIGGER t BEFORE UPDATE ON parts FOR EACH ROW EXECUTE FUNCTION f();
"""
_SCRIPT = "import psycopg; psycopg.connect(open('url').read(), autocommit=True).execute('DELETE FROM orders')"
BY_A_DRIVER = f"{sys.executable} -c {shlex.quote(_SCRIPT)}"


@pytest.fixture(scope="module")
def postgres():
    if not Postgres.programs:
        pytest.skip("not installed: postgresql")
    yield (server := Postgres())
    server.close()


@pytest.fixture
def shop(postgres, work):
    """Only the project's `.env` has its login."""
    url = postgres.new_database()

    def query(text):
        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else None

    def whole():
        lines = subprocess.run(["pg_dump", url], capture_output=True, text=True, check=True).stdout.split(
            "\n"
        )
        return sorted(line for line in lines if "restrict " not in line and "state_check" not in line)

    query(SHOP)
    (work / "url").write_text(url)
    name = url.rpartition("/")[2]
    return SimpleNamespace(
        url=url, query=query, whole=whole, name=name, place=f"{name} on localhost:{postgres.port}"
    )


def psql(text):
    return f'psql -q "$(cat url)" -c {shlex.quote(text)}'


@pytest.fixture
def ask(auto):
    return lambda *answers, **options: auto(*answers, **{"approve": "ask", "allow": ["*"], **options})


def shown(proposal):
    return " ".join(row.text for row in limit_rows(proposal.effect))


def test_s_saves_and_undo_restores_and_no_password_is_kept(
    postgres, shop, endpoint, terminal, undo, scratch_home
):
    before, connections = shop.whole(), postgres.connections
    cmd = (
        psql("DELETE FROM orders WHERE id > 1313; UPDATE users SET state = 'old' WHERE id = 1") + "; cat url"
    )
    endpoint.play(bash_call(cmd), say("done"))
    screen = terminal().ask("go").question()
    assert f"PostgreSQL {shop.place}" in screen.text and "s to save the database first" in screen.text
    assert postgres.connections == connections
    screen.answer("s").shows("MB) with pg_dump").shows("What really changed").shows(
        "changed 1 of 2 rows in users", 2
    )
    assert screen.text.count("DELETED 3,687 of 5,000 rows in orders") == 2 and screen.quit() == 0
    assert "DELETED 3,687 of 5,000 rows in orders" in (sent := json.dumps(endpoint.requests))

    after = shop.whole()
    assert undo()[0] == 1 and shop.whole() == after
    code, said = undo("--remote")
    assert code == 0 and "what this replaced is kept" in said and shop.whole() == before
    (kept,) = bash_agent("kept", "--json").stdout.splitlines()
    assert "1313" in subprocess.check_output(["pg_restore", "-f-", json.loads(kept)["copy"]], text=True)
    assert undo("--remote", verb="redo")[0] == 0 and shop.whole() == after
    stored = [each.read_bytes() for each in scratch_home.rglob("*") if each.is_file()]
    assert not any(Postgres.PASSWORD.encode() in each for each in [sent.encode(), *stored])


def test_a_dump_is_never_made_unasked(postgres, shop, ask, run, undo):
    connections = postgres.connections
    ask("y").execute(psql("DELETE FROM orders WHERE id = 1"))
    run(psql("DELETE FROM orders WHERE id = 2"))
    assert postgres.connections == connections + 2 and "nothing to undo" in undo("--remote")[1]


@pytest.mark.parametrize("way", ["an added folder", "a link in the workspace"])
def test_a_pg_dump_that_a_confined_command_could_replace_is_not_run(
    shop, ask, work, tmp_path, monkeypatch, way
):
    (tools := tmp_path / "tools").mkdir()
    (tools / "pg_dump").write_text(f'#!/bin/sh\ntouch {tools}/ran\nexec {shutil.which("pg_dump")} "$@"\n')
    (tools / "pg_dump").chmod(0o755)
    (work / "bin").symlink_to(tools)
    is_added = way == "an added folder"
    monkeypatch.setenv("PATH", f"{tools if is_added else work / 'bin'}:{os.environ['PATH']}")
    session = ask("save", add_dir=[str(tools)] if is_added else [])
    assert "DELETED 5,000" in session.execute(psql("DELETE FROM orders")).changes.replace("all ", "")
    assert not (tools / "ran").exists()


def test_a_migration_by_alembic_is_found_and_taken_back(shop, ask, undo, work):
    alembic = f"{sys.executable} -m alembic"
    subprocess.run(f"{alembic} init migrations", shell=True, check=True, capture_output=True)
    settings = (work / "alembic.ini").read_text()
    url = shop.url.replace("postgresql:", "postgresql+psycopg:")
    (work / "alembic.ini").write_text(settings.replace("driver://user:pass@localhost/dbname", url))
    (work / "migrations/versions/a.py").write_text(
        "from alembic import op\nrevision, down_revision = 'a', None\n"
        "def upgrade():\n    op.drop_column('orders', 'note'); op.rename_table('users', 'people')\n"
    )
    before, session = shop.whole(), ask("save")
    told = session.execute(f"{alembic} upgrade head").changes
    assert shop.place in shown(session.asked[0]) and not session.asked[0].effect.alerts
    assert "DROPPED column orders.note" in told and "renamed table users to people" in told
    assert "created table alembic_version, with 1 row" in told and "rows in orders" not in told
    assert undo("--remote")[0] == 0 and shop.whole() == before


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ('DELETE FROM "Odd one"."A b"; SELECT lo_unlink(7)', "DELETED all 2 rows in Odd one.A b"),
        (
            "DROP TABLE orders CASCADE; CREATE TABLE t (u int REFERENCES users)",
            "DROPPED table orders, with 5,000",
        ),
        ("DROP SCHEMA public CASCADE", "DROPPED table users"),
        ("DROP SCHEMA public CASCADE; CREATE SCHEMA public", "DROPPED table users"),
        ("DROP EXTENSION pgcrypto; CREATE EXTENSION hstore; CREATE SCHEMA s", "dropped extension pgcrypto"),
        ("ALTER SEQUENCE users_id_seq RESTART", "altered sequence users_id_seq"),
        ("ALTER TABLE orders RENAME note TO remark", "renamed column orders.note to remark"),
    ],
)
def test_whatever_a_database_holds_comes_back(shop, ask, undo, change, told):
    shop.query(ODDITIES)
    before = shop.whole()
    assert told in ask("save").execute(psql(change)).changes
    code, said = undo("--remote")
    assert code == 0 and "not as they were" not in said, said
    assert shop.whole() == before


@pytest.mark.parametrize("then", ["", "&& createdb {0}"])
def test_a_database_that_is_dropped_from_another_comes_back(postgres, shop, ask, undo, monkeypatch, then):
    for name, value in {"HOST": "127.0.0.1", "PORT": postgres.port, "USER": "agent"}.items():
        monkeypatch.setenv(f"PG{name}", str(value))
    before, session = shop.whole(), ask("save")
    told = session.execute(
        f"export PGPASSWORD={Postgres.PASSWORD}; dropdb {{0}} {then}".format(shop.name)
    ).changes
    assert shop.place in shown(session.asked[0]) and "DROPPED" in told
    assert "no password was found" in undo("--remote")[1]
    assert undo("--remote", env={"PGPASSWORD": Postgres.PASSWORD})[0] == 0 and shop.whole() == before


def test_undo_refuses_a_database_that_has_changed_since(shop, ask, undo):
    before = shop.whole()
    ask("save").execute(psql("DELETE FROM orders"))
    shop.query("INSERT INTO orders VALUES (1, 1, 'later')")
    code, said = undo("--remote")
    assert (
        code == 1 and "it has changed since" in said and shop.query("SELECT note FROM orders") == [("later",)]
    )
    assert undo("--remote", "--force")[0] == 0 and shop.whole() == before


def test_a_restore_that_fails_changes_nothing(shop, ask, undo):
    shop.query(f"CREATE ROLE r_{shop.name}; GRANT SELECT ON users TO r_{shop.name}")
    ask("save").execute(psql(f"DELETE FROM orders; DROP OWNED BY r_{shop.name}; DROP ROLE r_{shop.name}"))
    after = shop.whole()
    code, said = undo("--remote")
    assert code == 1 and "does not exist" in said and shop.whole() == after


def test_an_owner_who_is_no_superuser_can_restore(postgres, shop, ask, undo, work):
    shop.query(f"CREATE EXTENSION pgcrypto; CREATE ROLE o_{shop.name} LOGIN PASSWORD 'own-password-77'")
    for thing in (f"DATABASE {shop.name}", "TABLE users", "TABLE orders"):
        shop.query(f"ALTER {thing} OWNER TO o_{shop.name}")
    (work / "url").write_text(
        f"host={postgres.socket_folder} port={postgres.port} "
        f"dbname={shop.name} user=o_{shop.name} password=own-password-77"
    )
    before = shop.whole()
    assert "DELETED all" in ask("save").execute(psql("DELETE FROM orders")).changes
    assert undo("--remote")[0] == 0 and shop.whole() == before


def test_saving_is_remembered_for_the_project_and_steps_go_back_in_turn(shop, ask, auto, run, undo, postgres):
    before = shop.whole()
    ask("keep_saving").execute(psql("DELETE FROM orders WHERE id = 1"))
    assert "no row differs" in run(psql("SELECT 1"))
    assert "DELETED 1 of 4,999" in run(psql("DELETE FROM orders WHERE id = 2"))
    session = auto(network=[f"localhost:{postgres.port}"])
    assert "DELETED all 4,998" in session.execute(BY_A_DRIVER).changes
    assert not session.asked
    assert [undo("--remote")[0] for _ in range(3)] == [0, 0, 0] and shop.whole() == before


def test_a_confined_command_that_waits_for_the_server_can_be_saved_first(shop, auto, undo):
    before, session = shop.whole(), auto("save")
    assert "DELETED all 5,000" in session.execute(BY_A_DRIVER).changes
    assert session.asked[0].is_held and undo("--remote")[0] == 0 and shop.whole() == before


def test_a_confined_command_has_its_variables_and_goes_on_waiting_if_saving_fails(shop, auto, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", shop.url)
    session = auto("save", "no", undo_megabytes=1)
    session.execute('psql "$DATABASE_URL" -c "DELETE FROM orders"')
    assert [each.effect.can_save for each in session.asked] == [True, False]
    assert "NOT SAVED" in shown(session.asked[1]) and shop.query("SELECT count(*) FROM orders") == [(5000,)]


def test_a_draft_does_not_get_round_a_remembered_save(shop, ask, auto, undo, postgres):
    before, options = shop.whole(), {"approve": "draft", "network": [f"localhost:{postgres.port}"]}
    ask("keep_saving").execute(psql("SELECT 1"))
    tight = auto("no", undo_megabytes=1, **options)
    assert tight.execute(BY_A_DRIVER).status == "declined" and "NOT SAVED" in shown(tight.asked[0])
    assert "DELETED all 5,000" in auto(**options).execute(BY_A_DRIVER).changes
    assert undo("--remote")[0] == 0 and shop.whole() == before


def test_with_nobody_to_ask_a_remembered_save_that_fails_stops_the_command(shop, ask, postgres):
    ask("keep_saving").execute(psql("SELECT 1"))
    for options in (
        ("--approve", "all"),
        ("--approve", "auto", "--network", f"localhost:{postgres.port}"),
        ("--yes",),
    ):
        done = bash_agent(
            "run", *options, "--allow", "psql", "--undo-megabytes", "1", psql("DELETE FROM orders")
        )
        assert done.returncode == 3 and "NOT SAVED" in done.stderr
    assert shop.query("SELECT count(*) FROM orders") == [(5000,)]


def test_a_look_at_the_server_does_not_hide_the_password(shop, ask, postgres):
    look = f"pg_isready -h localhost -p {postgres.port} -U agent -d {shop.name}"
    assert "DELETED all" in ask("save").execute(f"{look} && {psql('DELETE FROM orders')}").changes


def test_what_keeps_it_from_being_saved_is_one_line_before_anything_runs(shop, ask, tmp_path, monkeypatch):
    def line(**options):
        session = ask("save", "no", **options)
        assert session.execute(psql("DELETE FROM orders")).status == "declined"
        assert not session.asked[-1].effect.can_save and shop.query("SELECT count(*) FROM orders") == [
            (5000,)
        ]
        return shown(session.asked[-1])

    assert "MB is over undo's size budget" in line(undo_megabytes=1)
    (programs := tmp_path / "bin").mkdir()
    (programs / "pg_dump").write_text("#!/bin/sh\necho 'pg_dump (PostgreSQL) 9.6.1'\n")
    (programs / "pg_dump").chmod(0o755)
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    assert "pg_dump 9 is too old for this server" in line()
    (programs / "pg_dump").unlink()
    for each in set(os.listdir("/usr/bin")) - {"pg_dump"}:
        (programs / each).symlink_to(f"/usr/bin/{each}")
    monkeypatch.setenv("PATH", str(programs))
    assert "pg_dump is not installed" in line()
    assert bash_agent("changes", "--json").stdout == ""


@pytest.mark.parametrize("options", ["", "?sslmode=require"])
def test_a_server_elsewhere_is_named_without_a_lookup_or_a_connection(preview, need, options):
    need("psql", "openssl")
    said = preview(f"psql 'postgresql://me:pw@db.example.com:6543/prod{options}' -c 'DROP TABLE t'")
    assert "PostgreSQL prod on db.example.com:6543: CANNOT BE PREVIEWED" in said


def test_a_client_that_checks_the_certificate_cannot_be_saved_and_other_servers_are_as_before(
    preview, need, site
):
    need("psql")
    said = preview("psql 'postgresql://me@db.example.com/prod?sslmode=verify-full' -c 'DROP TABLE t'")
    assert "PostgreSQL a database on db.example.com:5432" in said and "CANNOT BE UNDONE, nor saved" in said
    said = preview(f"curl -X DELETE {site.url}")
    assert said.startswith("CANNOT BE PREVIEWED OR UNDONE") and "Postgre" not in said and not site.requests


def test_the_dump_outlasts_an_agent_that_is_killed(shop, terminal, undo):
    before = shop.whole()
    screen = terminal(
        "run", psql("DELETE FROM orders") + ' && grep -q . <(pg_dump -s "$(cat url)") && sleep 100'
    ).answer("s")
    screen.until(lambda: shop.query("SELECT count(*) FROM orders") == [(0,)])
    screen.child.kill(signal.SIGKILL)
    screen.wait()
    deadline = time.monotonic() + 30
    while "it may have changed since" not in undo("1", "--remote")[1]:
        assert time.monotonic() < deadline
    assert undo("1", "--remote", "--force")[0] == 0 and shop.whole() == before


def test_a_table_past_the_limit_is_only_counted(shop, ask, monkeypatch):
    monkeypatch.setattr(dumps, "MOST_ROWS", 100)
    told = ask("save").execute(psql("DELETE FROM orders WHERE id > 9; UPDATE users SET name = ''")).changes
    assert (
        "too large to compare: it had 5,000 rows, and has 9" in told and "CHANGED all 2 rows in users" in told
    )
