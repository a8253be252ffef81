"""Rows and schemas of SQLite databases, whichever program changes them."""

import contextlib
import json
import random
import shlex
import shutil
import sqlite3
import sys
import time
from collections import Counter

import pytest
from support.endpoint import run as bash_call
from support.endpoint import say
from support.program import bash_agent, json_lines

from bash_agent.changes.sqlite import files
from bash_agent.changes.sqlite.rows import compare_rows
from bash_agent.core import Table
from bash_agent.service.migrations import account_of
from bash_agent.wording.impacts import sentences_about

SHOP = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER, note TEXT);
CREATE TABLE users (email TEXT PRIMARY KEY, password_hash TEXT, bio TEXT);
CREATE INDEX by_total ON orders (total);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)
    INSERT INTO orders SELECT i, i, 'o' FROM n;
INSERT INTO users
    VALUES ('a@example.com', 'correct horse', 'uses ghp_' || '0123456789abcdefghijABCDEFGHIJ012345');
"""


def execute(path, script):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.create_collation("backwards", lambda a, b: (a < b) - (a > b))
        connection.executescript(script)


def sql(script, path="shop.db"):
    source = f"import sqlite3; c = sqlite3.connect({path!r}); c.executescript({script!r}); c.close()"
    return f"{sys.executable} -ISc {shlex.quote(source)}"


@pytest.fixture
def shop(work):
    execute(work / "shop.db", SHOP)


@pytest.fixture
def compared(tmp_path):
    def compared(before, change):
        old, new = tmp_path / "old", tmp_path / "new"
        old.unlink(missing_ok=True)
        execute(old, before)
        execute(shutil.copy(old, new), change)
        return compare_rows(old, new, time.monotonic() + 60)

    return compared


def test_a_wrong_delete_is_told_in_rows_before_and_after(shop, preview, endpoint, undo):
    cmd = sql("DELETE FROM orders WHERE id > 1313")
    shown = preview(cmd)
    assert "DELETES 3,687 of 5,000 rows in orders" in shown and "OVERWRITES" not in shown
    (change,) = preview.json(cmd)["changes"]
    assert change["tables"] == [{"name": "orders", "added": 0, "removed": 3687, "changed": 0}]

    endpoint.play(bash_call(cmd), bash_call(sql("UPDATE orders SET note = 'x' WHERE id < 3")), say("done"))
    done = bash_agent("-p", "go", "--approve", "all", "--allow", "*")
    account = done.stderr.partition("What really changed")[2]
    assert "DELETED 3,687 of 5,000 rows in orders" in account and "changed 2 of 5,000 rows" in account
    assert "DELETED 3,687 of 5,000 rows in orders" in json.dumps(endpoint.requests[1])
    diff = bash_agent("diff").stdout
    assert (
        "DELETED 3,687" in diff and "- orders: id=1314, total=1314, note='o'" in diff and "binary" not in diff
    )
    assert json_lines(bash_agent("changes", "--json").stdout)[0]["changes"][0]["tables"] == change["tables"]
    assert undo("--turn")[0] == 0 and "5,000 rows" in preview(cmd)


def test_a_query_changes_nothing_and_a_drop_is_a_loss(shop, preview):
    assert "no changes to files" in preview(sql("SELECT count(*) FROM orders"))
    assert "DROPS table users, with 1 row" in preview(sql("DROP TABLE users"))
    assert "no row differs" in preview(sql("VACUUM"))


def test_an_older_tasks_account_is_worded_from_its_json(shop, endpoint):
    endpoint.play(bash_call(sql("DELETE FROM orders WHERE id = 1; DROP TABLE users")), say("done"))
    end = json_lines(bash_agent("-p", "go", "--json", "--approve", "auto").stdout)[-1]
    assert [(row["text"].strip(), row["tone"]) for row in account_of(end)["rows"][1:4]] == [
        ("database shop.db:", "plain"),
        ("DELETED 1 of 5,000 rows in orders", "loss"),
        ("DROPPED table users, with 1 row", "loss"),
    ]


def test_samples_are_masked_and_never_stored(shop, preview, run, scratch_home):
    shown = preview(sql("DELETE FROM users"), "--diff")
    assert "email='a@example.com'" in shown and "correct horse" not in shown and "0123456789" not in shown
    run(sql("DELETE FROM users"))
    (store,) = scratch_home.glob(".local/share/bash-agent/undo/*/store.db")
    assert "a@example.com" not in sqlite3.connect(store).execute("SELECT changes FROM steps").fetchone()[0]


def test_rows_that_are_only_in_the_log_count(work, preview, run):
    with contextlib.closing(sqlite3.connect(work / "shop.db")) as other:
        other.executescript(f"PRAGMA journal_mode = WAL; {SHOP}")
        for each in work.iterdir():  # as a killed program leaves them
            shutil.copy(each, each.with_name(each.name.replace("shop", "left")))
        assert "DELETES 10 of 5,000 rows" in preview(sql("DELETE FROM orders WHERE id <= 10"))
    shown = preview(sql("DELETE FROM orders WHERE id <= 7", "left.db"))
    assert "DELETES 7 of 5,000 rows" in shown and "DELETES 1 file" not in shown
    assert "DROPS table orders, with 5,000 rows" in preview("rm left.db-wal")


def test_a_copy_over_it_and_its_removal_and_a_draft(shop, work, preview):
    execute(work / "empty.db", "CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER, note TEXT)")
    assert "DELETES all 5,000 rows in orders" in preview("cp empty.db shop.db")
    for cmd in ("rm shop.db", "echo text > shop.db"):
        assert "DROPS table orders, with 5,000 rows" in preview(cmd)
    drafted = bash_agent("run", "--approve", "draft", sql("DELETE FROM orders WHERE id = 9"))
    assert "DELETES 1 of 5,000 rows" in drafted.stderr and "- orders: id=9" in bash_agent("diff").stdout
    assert "DELETED 1 of 5,000 rows" in bash_agent("apply").stdout


def test_what_cannot_be_compared_is_said_and_counts_as_a_loss(shop, preview, auto, monkeypatch):
    shown = preview("head -c 16 shop.db > x; yes | head -c 8176 >> x; cat x > shop.db; rm x")
    assert "its rows are not compared" in shown and "OVERWRITES" in shown
    monkeypatch.setattr(files, "MOST_BYTES", 1000)
    (change,) = auto().preview(sql("DELETE FROM orders")).changes
    assert sentences_about(change.impact, past=False) == [
        "its rows are not compared: it is larger than 1.0 kB"
    ]


def test_a_version_that_is_gone_is_not_taken_for_an_empty_database(shop, work, run):
    execute(
        work / "shop.db", "CREATE TABLE large AS SELECT zeroblob(40e6)"
    )  # too large for undo to save again
    run(sql("DELETE FROM orders WHERE id = 1"))
    run(sql("DELETE FROM orders WHERE id = 2"))
    execute(work / "shop.db", "DELETE FROM orders")
    for step, rows in ((1, "5,000"), (2, "4,999")):
        assert f"DELETED 1 of {rows} rows" in (diff := bash_agent("diff", step).stdout) and "DROP" not in diff


def test_a_comparison_that_runs_out_of_time_names_the_tables(tmp_path):
    many = SHOP.replace("5000", "200000")
    execute(tmp_path / "old", many)
    execute(tmp_path / "new", f"{many} DELETE FROM orders WHERE id = 1")
    impact, _ = compare_rows(tmp_path / "old", tmp_path / "new", time.monotonic())
    assert [(each.kind, each.subjects) for each in impact.caveats] == [("rows.slow", ("orders",))]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("ALTER TABLE orders ADD paid DEFAULT 0", ["creates column orders.paid"]),
        ("ALTER TABLE orders DROP note", ["DROPS column orders.note"]),
        ("ALTER TABLE orders RENAME note TO remark", ["renames column orders.note to remark"]),
        ("ALTER TABLE orders RENAME TO sales", ["renames table orders to sales"]),
        ("DROP INDEX by_total; CREATE VIEW v AS SELECT 1", ["drops index by_total", "creates view v"]),
        ("CREATE TABLE t AS SELECT 1 AS a", ["creates table t, with 1 row"]),
        ("UPDATE users SET bio = upper(bio)", ["changes 1 of 1 row in users"]),
        (
            "CREATE TABLE n (id INTEGER PRIMARY KEY, total INTEGER NOT NULL, note TEXT);"
            "INSERT INTO n SELECT * FROM orders WHERE id > 1;"
            "DROP TABLE orders; ALTER TABLE n RENAME TO orders",
            ["DELETES 1 of 5,000 rows in orders", "alters table orders", "drops index by_total"],
        ),
    ],
)
def test_changes_of_schema(compared, change, told):
    assert sentences_about(compared(SHOP, change)[0], past=False) == told


def test_nothing_that_the_database_defines_is_run(compared):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT * FROM n"
    before = f"""
        CREATE VIEW endless AS {endless};
        CREATE TABLE "a ""b" (rowid, "select" COLLATE backwards);
        INSERT INTO "a ""b" VALUES (1, 'x'), (1, CAST(x'ff' AS TEXT));
        CREATE VIRTUAL TABLE docs USING fts5(body);
        INSERT INTO docs VALUES ('one'), ('two');
        ALTER TABLE "a ""b" ADD overflows AS (abs(-9223372036854775807 - rowid));
    """
    impact, samples = compared(
        before, """DELETE FROM "a ""b" WHERE _rowid_ = 2; DELETE FROM docs WHERE rowid = 1"""
    )
    assert impact.tables == (Table('a "b', 2, removed=1), Table("docs", 2, removed=1))
    assert not (impact.facts or impact.caveats) and len(samples) == 2


@pytest.mark.parametrize("seed", range(40))
def test_counts_are_those_of_a_plain_comparison(compared, seed):
    rng = random.Random(seed)
    shape = rng.choice(
        [
            "k INTEGER PRIMARY KEY, v)",
            "k TEXT PRIMARY KEY, v)",
            "k, v, PRIMARY KEY (k)) WITHOUT ROWID",
            "k, v)",
        ]
    )
    values = ["NULL", "1", "'a'", "'A'", "x'00'", "2.5"]
    old = {key: rng.choice(values) for key in rng.sample(range(60), 30)}
    new = {
        key: rng.choice([value, value, rng.choice(values)])
        for key, value in old.items()
        if rng.random() < 0.8
    }
    new |= {key: rng.choice(values) for key in range(60, 60 + rng.randrange(4))}

    def inserts(rows):
        return "".join(
            f"INSERT INTO t VALUES ({key}, {rows[key]});" for key in rng.sample([*rows], len(rows))
        )

    impact, _ = compared(
        f"CREATE TABLE t ({shape.replace(' v', ' v COLLATE NOCASE')}; {inserts(old)}",
        f"DELETE FROM t; {inserts(new)} VACUUM",
    )
    (table,) = impact.tables
    if shape == "k, v)":  # nothing tells a changed row from one that went and one that came
        assert table.removed + table.changed == (Counter(old.items()) - Counter(new.items())).total()
        assert table.added - table.removed == len(new) - len(old)
    else:
        changed = sum(old[key] != new[key] for key in old.keys() & new.keys())
        assert table == Table("t", 30, len(new.keys() - old.keys()), len(old.keys() - new.keys()), changed)
