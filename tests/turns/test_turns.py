"""Typical turns, each recorded whole in `__snapshots__`. They use only the command line.

After a change that users should see, run `./test tests/turns --snapshot-update` and read the diff.
"""

import pytest
from support.endpoint import call, refuse, run, say

AUTO, READS = ("--approve", "auto"), ("--approve", "reads")
LOGS = (
    "mkdir logs; for day in 1 2 3; do seq ${day}00 > logs/day$day.old; done; echo ERROR disk > logs/app.log"
)
CALC = "printf 'add() {\\n    echo $(($1 - $2))\\n}\\n' > calc.sh"
# Git treats a file apart if it is as new as the index.
REPOSITORY = f"{CALC}; touch -d 2020-01-01 *; git init -qb main; git add .; git commit -qm first"
CHECK = """printf '#!/bin/sh\\n. ./calc.sh; test $(add 2 3) = 5 && echo passed\\n' > check; chmod +x check"""


def test_an_answer_in_words(turn):
    answer = "Use **tar**:\n\n```sh\ntar czf logs.tgz logs\n```\n\n- `c` creates\n- `z` compresses"
    turn("how do I pack a folder?", [say(answer, usage=(420, 30))])


def test_a_look_with_a_yes(turn):
    turn("哪个日志有错误？", [run("grep -rl ERROR logs"), "只有 logs/app.log。"], files=LOGS, answers="y")


def test_looks_that_need_no_question(turn):
    replies = [run("cd logs && ls"), run("wc -l *.old", "cat missing"), "600 lines in all."]
    turn("count the old lines", replies, files=LOGS, options=READS)


def test_new_files(turn):
    replies = [run("mkdir -p notes/empty && echo milk > notes/todo.txt"), "Made."]
    turn("start a list", replies, answers="y")


def test_an_edit_and_its_diff(turn):
    replies = [run("sed -i 's/ - / + /' calc.sh && chmod +x calc.sh"), "Fixed."]
    turn("fix add", replies, files=CALC, answers="y", then=["/diff"])


@pytest.mark.usefixtures("default_loop")
def test_a_deletion_undone_and_redone(turn):
    replies = [run("rm logs/*.old"), "Deleted.", "They are back."]
    turn("delete the old logs", replies, files=LOGS, answers="y", then=["/undo", "and now?", "/redo"])


def test_a_rename_that_overwrites(turn):
    files = "for name in a.JPG b.JPG c.JPG b.jpg; do echo $name > $name; done"
    replies = [run('for f in *.JPG; do mv "$f" "${f%.JPG}.jpg"; done'), "Renamed."]
    turn("lower-case the extensions", replies, files=files, answers="dy", then=["/changes"])


@pytest.mark.usefixtures("default_loop")
def test_a_no_with_a_reason(turn):
    replies = [run("rm -r logs", "touch cleaned"), run("rm logs/day1.old"), "Only the oldest went."]
    turn("clean up", replies, files=LOGS, answers=["r only the oldest", "", "y"], unattended=())


def test_several_commands_with_one_answer(turn):
    replies = [run("mkdir old", "mv logs/*.old old", "echo ok > logs/app.log"), "Moved."]
    turn("put the old logs away", replies, files=LOGS, answers="ty")


def test_a_command_that_fails_half_way(turn):
    replies = [run("cp calc.sh copy.sh && cp missing copy2.sh"), "One was missing."]
    turn("copy both", replies, files=CALC, answers="y")


def test_a_denied_command(turn):
    turn("mark it", [run("touch mark"), "I may not."], options=["--deny", "touch"])


def test_an_unlisted_program_and_a_grant(turn):
    replies = [run("./check"), run("./check; echo again"), run("./check"), "It fails."]
    turn("run the check", replies, files=f"{CALC}; {CHECK}", answers="an", then=["/grants"])


def test_a_commit(turn):
    files = f"{REPOSITORY}; echo '# adds' >> calc.sh"
    replies = [run("git switch -qc notes && git commit -qam 'Explain add'"), "Committed."]
    turn("commit this on a branch", replies, files=files, answers="y", then=["/undo"])


def test_git_discards_work(turn):
    files = f"{REPOSITORY}; echo '# adds' >> calc.sh; echo idea > draft.txt"
    replies = [run("git reset -q --hard && git clean -qf"), "It is clean."]
    turn("start afresh", replies, files=files, answers="y")


@pytest.mark.usefixtures("default_loop")
def test_a_fix_under_auto(turn):
    replies = [
        run("./check"),
        run("sed -i 's/ - / + /' calc.sh && ./check"),
        run("git commit -qam Fix"),
        "Fixed.",
    ]
    turn("fix it and commit", replies, files=f"{CHECK}; {REPOSITORY}", options=AUTO, then=["/undo turn"])


def test_auto_asks_about_a_file_elsewhere(turn):
    files = "printf '#!/bin/sh\\ntouch built; echo x > ~/.toolrc\\n' > setup; chmod +x setup"
    turn("set it up", [run("./setup"), "Set up."], files=files, options=AUTO, answers="y")


def test_a_preview_that_needs_the_network(turn, endpoint):
    replies = [run(f"rm logs/day1.old; echo done > /dev/tcp/127.0.0.1/{endpoint.port}"), "Left as it is."]
    turn("delete it and report that", replies, files=LOGS, answers="n", unattended=())


def test_a_secret_is_masked(turn):
    files = "printf 'PORT=8000\\nAPI_TOKEN=k7Qw9Zx2Lp4Rt8Vb\\n' > .env"
    turn("which port?", [run("cat .env"), "8000."], files=files, options=READS, answers="y")


def test_long_output(turn):
    replies = [run("seq 2700"), "Numbers."]
    turn("show the numbers", replies, options=["--approve", "all", "--max-output", "12000"])


def test_the_file_tools(turn):
    replies = [
        call("edit_file", path="calc.sh", old=" - ", new=" + "),
        call("write_file", path="README", content="It adds.\n"),
        "Fixed and described.",
    ]
    turn("fix and describe it", replies, files=CALC, options=["--tools", "files"], answers="yy")


def test_an_attachment_and_a_projects_instructions(turn):
    turn("what does @calc.sh do?", ["It subtracts."], files=f"{CALC}; echo 'Answer briefly.' > AGENTS.md")


def test_an_endpoint_that_refuses(turn):
    turn("hello", [refuse("Incorrect key", 401), "Hello."], then=["/retry"])
