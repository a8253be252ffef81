"""A git directory, or a database with its journals, goes back whole or not at all."""

import contextlib
import sqlite3
import sys

import pytest
from effects.trees import picture, sh, texts
from support.words import problems, said

from bash_agent.cancel import Cancel
from bash_agent.undo.selection import Selection

COMMIT = "echo two > a; git commit -qam agent"


@pytest.fixture
def repository(work, git):
    sh("git init -q; echo one > a; echo bee > b; git add .; git commit -qm first", work)

    def log():
        git("fsck --strict")
        return git("log --format=%s").split()

    return log


@pytest.fixture(params=["previewed", "not previewed"])
def step(request, run, rehearse):
    return lambda cmd, **options: run(cmd, rehearse(cmd) if request.param == "previewed" else None, **options)


@pytest.mark.parametrize(
    "since",
    ["true", "touch -d 2001-01-01 b; git status -s", "git branch other", "echo x > .git/COMMIT_EDITMSG"],
)
def test_a_commit_is_undone_and_its_objects_stay(work, repository, git, step, store, since):
    step(COMMIT)
    commit = git("rev-parse HEAD").strip()
    sh(since, work)
    assert store.undo().complete
    assert (repository(), git("status -s"), git(f"show {commit}:a")) == (["first"], "", "two\n")
    assert store.redo().complete and (repository(), git("status -s")) == (["agent", "first"], "")


@pytest.mark.parametrize(
    ("cmd", "since"),
    [
        (COMMIT, "echo mine > b; git commit -qam user"),
        (COMMIT, "echo mine > b; git add b"),
        (COMMIT, "git checkout -qb other"),
        (COMMIT, "git gc -q"),
        (COMMIT, "touch .git/index.lock"),
        ("echo two > a; git add a", "git commit -qm user"),
        ("git branch new", "git checkout -q new"),
        ("git tag v1", "git pack-refs --all"),
        ("git checkout -qb new", "git branch -qD main"),
        ("git branch -qD doomed", "git reflog expire --expire=now --all; git prune"),
    ],
)
def test_a_repository_that_has_moved_on_is_left_whole(work, repository, git, step, store, cmd, since):
    git(f"branch doomed {git('commit-tree -m doomed HEAD^{tree}')}")
    step(cmd)
    sh(since, work)
    before, files = picture(work / ".git"), texts(work)
    outcome = store.undo()
    assert problems(outcome)[0].startswith(".git ") and outcome.changes == [] and texts(work) == files
    assert not store.undo(force=True).complete and texts(work)["a"] == "one\n"
    assert picture(work / ".git") == before and repository() and not store.steps()[0].undone


def test_a_conflict_in_its_files_holds_the_repository_back(work, repository, step, store):
    step(COMMIT)
    (work / "a").write_text("mine")
    assert not store.undo().complete and repository() == ["agent", "first"]
    assert store.undo(force=True).complete and repository() == ["first"]


def test_a_later_commit_depends_on_an_earlier_one(work, repository, git, step, store):
    step(COMMIT, turn="t")
    git("status")
    step("echo sea > c; git add c; git commit -qm second", turn="t")
    assert [each.number for each in store.undo(Selection(1)).blockers] == [2]
    assert store.undo(Selection(last_turn=True)).complete and (repository(), git("status -s")) == (
        ["first"],
        "",
    )
    assert store.redo().complete and repository() == ["second", "agent", "first"]
    for left in (["agent", "first"], ["first"]):
        assert store.undo().complete and (repository(), git("status -s")) == (left, "")


@pytest.mark.parametrize(
    "cmd", ["git gc -q --prune=now", "git stash -q", "git reset -q --hard", "rm -rf .git", "mv .git old.git"]
)
def test_other_work_on_a_repository_is_undone(work, repository, git, step, store, cmd):
    (work / "a").write_text("edited")
    step(cmd)
    assert store.undo().complete and (repository(), git("status -s")) == (["first"], " M a\n")


def test_a_new_repository_goes_only_if_nothing_was_added(work, git, step, store):
    step("git init -q --bare r; git clone -q r c")
    assert store.undo().complete and list(work.iterdir()) == [] and store.redo().complete
    sh("echo mine > f; git add f; git commit -qm user; git push -q origin main", work / "c")
    assert not store.undo(force=True).complete
    for folder in "rc":
        assert git("fsck --strict", work / folder) == "" and "user" in git("log", work / folder)


def test_one_file_of_a_repository_brings_the_rest(work, repository, git, run, store):
    run(COMMIT)
    assert store.undo(Selection(path=f"{work}/.git/index")).complete
    assert (repository(), git("status -s")) == (["first"], " M a\n")


def test_a_commit_by_the_user_during_a_command_stays(work, repository, run, rehearse, store):
    run("touch n", rehearse("touch n"), meanwhile=lambda: sh("echo mine > b; git commit -qam user", work))
    assert store.undo().complete and repository() == ["user", "first"] and not (work / "n").exists()


def test_a_repository_above_the_workspace(work, repository, git, run, rehearse, store, scratch_home):
    sh(f"cp -a . {scratch_home}/r; mkdir {scratch_home}/r/sub", work)
    sub = scratch_home / "r/sub"
    store = type(store)(sub)
    cmd = "echo x > f; git add f; git commit -qm agent"
    preview = rehearse(cmd, workspace=sub)
    run(f"export GIT_AUTHOR_DATE=2020-01-01T00:00; {cmd}", preview, store=store, cwd=sub)
    assert store.undo().complete
    assert (git("log --format=%s", sub), git("status -s", sub)) == ("first\n", "")
    assert store.redo().complete and git("fsck --strict", sub) == ""


def sql(statement):
    script = f"import sqlite3; sqlite3.connect('app.db', isolation_level=None).execute('{statement}')"
    return f'{sys.executable} -ISc "{script}"'


@pytest.fixture(params=["wal", "delete"])
def rows(request, work):
    def query(*statements):
        with contextlib.closing(sqlite3.connect(work / "app.db", isolation_level=None)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return [database.execute(each).fetchall() for each in statements][-1]

    query(f"PRAGMA journal_mode = {request.param}", "CREATE TABLE t (n)", "INSERT INTO t VALUES (1), (2)")
    return lambda *statements: [n for (n,) in query(*statements, "SELECT n FROM t")]


HOLDER = """
    import sqlite3, sys
    database = sqlite3.connect("app.db", isolation_level=None)
    print(database.execute("SELECT count(*) FROM t").fetchall())
    for line in sys.stdin:
        print(database.execute(line).fetchall())
"""


def tell(holder, statement):
    print(statement, file=holder.stdin, flush=True)
    return holder.stdout.readline().strip()


def test_a_closed_database_is_undone(rows, step, store):
    step(sql("DELETE FROM t"))
    assert rows() == [] and store.undo().complete and rows() == [1, 2]


def test_a_database_that_is_open_is_not_replaced(work, rows, run, rehearse, store, program):
    holder = program(HOLDER)
    preview = rehearse(cmd := sql("DELETE FROM t"))
    assert not store.plan(str(work), preview, Cancel()).undoable
    run(cmd, preview)
    assert store.plan(str(work), rehearse("rm app.db"), Cancel()).undoable != (work / "app.db-wal").exists()
    tell(holder, "INSERT INTO t VALUES (3)")
    for force in (False, True):
        outcome = store.undo(force=force)
        assert f"process {holder.pid}" in problems(outcome)[0] and outcome.changes == []
    assert tell(holder, "SELECT n FROM t") == "[(3,)]"
    holder.communicate()
    assert said(store.undo().conflicts) and rows() == [3]
    outcome = store.undo(force=True)
    assert outcome.complete and rows() == [1, 2]
    with contextlib.closing(sqlite3.connect(min(outcome.kept))) as mine:
        assert mine.execute("SELECT n FROM t").fetchall() == [(3,)]


def test_rows_that_wait_in_a_newer_journal_are_not_lost(work, rows, step, store, program):
    step(sql("DELETE FROM t WHERE n = 1"))
    holder = program(HOLDER)
    tell(holder, "INSERT INTO t VALUES (3)")
    holder.kill(), holder.wait()
    assert said(store.undo().conflicts)
    outcome = store.undo(force=True)
    assert outcome.complete and rows() == [1, 2]
    with contextlib.closing(sqlite3.connect(min(outcome.kept))) as mine:
        assert mine.execute("SELECT n FROM t").fetchall() == [(2,), (3,)]


@pytest.mark.parametrize("stays_open", [True, False])
def test_a_database_that_another_program_writes_joins_no_step(rows, step, store, program, stays_open):
    holder = program(HOLDER) if stays_open else None

    def write():
        return tell(holder, "INSERT INTO t VALUES (3)") if holder else rows("INSERT INTO t VALUES (3)")

    step("touch n", meanwhile=write)
    write()
    outcome = store.undo()
    assert outcome.complete and rows() == [1, 2, 3, 3]


def test_a_full_disk_leaves_a_group_as_it_is(work, python, need, git):
    need("bwrap")
    script = """
        sh("git init -q; head -c 1M /dev/urandom > .git/large; git commit -q --allow-empty -m one", work)
        run("rm .git/large; git commit -q --allow-empty -m two")
        sh("head -c 2M /dev/urandom > junk", work)
        files = lambda: {name: node.content for name, node in picture(work).items()}
        before = files()
        print(problems(store.undo()))
        assert files() == before
        os.unlink("junk")
        assert store.undo().complete
        sh("git fsck; git log --format=%s", work)
    """
    printed = python(script, mounts=["--size", 3 << 20, "--tmpfs", work])
    assert "No space left" in printed and "one" in printed.split() and "two" not in printed.split()
