"""A store of format 1 is migrated whole, wherever a kill -9 falls."""

import contextlib
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys

from effects.trees import picture, sh, texts
from support.program import bash_agent, json_lines

from bash_agent import paths
from bash_agent.undo.schema import FORMAT_VERSION

# The program, but killed before its Nth SQL statement if that comes while the store has format 1.
KILLED = """
import os, sqlite3, sys
from bash_agent import cli
from bash_agent.commands import undo
connect = sqlite3.connect
def connect_and_count(*arguments, **options):
    connection, left = connect(*arguments, **options), [int(os.environ["N"])]
    def count(statement):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), 9)
        if "FROM steps WHERE (state" in statement:
            connection.set_trace_callback(None)
    connection.set_trace_callback(count)
    return connection
sqlite3.connect = connect_and_count
for line in sys.stdin:
    if not (child := os.fork()):
        os.environ["N"], sys.argv = line, ["bash-agent", "changes"]
        os.dup2(2, 1)
        cli.main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_a_kill_at_any_point_of_the_migration_loses_nothing(first_release, work, tmp_path):
    sh("echo a > a; seq 30000 > big; mkdir d; echo c > d/c", work)
    pictures = [picture(work)]
    commands = ["rm big", "mv d e", "echo x >> a", "rm -r e"]
    for cmd in ("mkdir -p d", *commands):  # the first leaves no step, and so a gap in the row ids
        assert bash_agent("run", "--yes", "--no-preview", cmd, program=first_release).returncode == 0
        pictures.append(picture(work))
    assert [bash_agent("undo", program=first_release).returncode for _ in range(2)] == [0, 0]
    [store] = paths.data_dir().glob("undo/*")
    shutil.copytree(store, original := tmp_path / "original")

    def dump():
        with contextlib.closing(sqlite3.connect(store / "store.db")) as database:
            return database.execute("PRAGMA user_version").fetchone()[0], list(database.iterdump())

    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", KILLED], stdin=pipe, stdout=pipe, text=True) as runner:

        def run(number):
            print(number, file=runner.stdin, flush=True)
            return int(runner.stdout.readline())

        assert dump()[0] == 1 and run(0) == 0 and (migrated := dump())[0] == FORMAT_VERSION
        for number in itertools.count(1):
            shutil.rmtree(store)
            shutil.copytree(original, store)
            if (status := run(number)) == 0:
                break
            assert status == -signal.SIGKILL and run(0) == 0 and dump() == migrated
    assert number > 20

    steps = json_lines(bash_agent("changes", "--json").stdout)
    assert [(step["step"], step["cmd"], step["undone"]) for step in steps] == [
        (number, cmd, number > 2) for number, cmd in enumerate(commands, 1)
    ]
    for expected in pictures[4:]:
        assert bash_agent("redo").returncode == 0 and picture(work) == expected
    assert bash_agent("undo", 1).returncode == 0 and sorted(os.listdir(work)) == ["a", "big"]


def test_a_partly_undone_step_is_finished(first_release, work):
    sh("echo a > a; echo b > b", work)
    bash_agent("run", "--yes", "--no-preview", "rm a b", program=first_release)
    (work / "a").write_text("mine")
    assert bash_agent("undo", program=first_release).returncode == 1
    assert bash_agent("undo").returncode == 1 and texts(work) == {"a": "mine", "b": "b\n"}
    assert bash_agent("undo", "--force").returncode == 0 and texts(work) == {"a": "a\n", "b": "b\n"}
