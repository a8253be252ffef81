"""All that release 527fbd5 stored opens whole. Both sides are driven through the command line and the API."""

import json
import os
import re
from pathlib import Path

import pytest
from effects.trees import picture, sh, texts
from playwright.sync_api import expect
from support.browser import press, visit
from support.endpoint import assert_every_call_has_one_result, refuse, run
from support.program import bash_agent, json_lines
from support.service import obedient
from support.words import remarks

from bash_agent.gate import stored_proposal
from bash_agent.paths import data_dir
from bash_agent.wording.changes import change_json
from bash_agent.wording.effects import effect_diff

pytestmark = pytest.mark.usefixtures("plain_loop")
ALL = ("--approve", "all", "--no-preview")


@pytest.fixture
def released(release):
    return release("527fbd5")


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], then[key]) for key in then)
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("redo", [False, True])
def test_a_rewound_conversation(released, endpoint, terminal, work, redo):
    (work / "a").write_text("one")
    endpoint.play(run("export K=1; touch first"), "One.", run("mkdir s; cd s; K=2; rm ../a"), "Two.")
    user = terminal(*ALL, program=released).ask("alpha").shows("One.").ask("beta").shows("Two.")
    user.ask("/rewind").until(lambda: user.cursor_line == "work> beta")
    assert user.send("\x15").quit() == 0 and sorted(os.listdir(work)) == ["a", "first"]

    endpoint.play(run("echo $K $PWD"), "Three.")
    user = terminal("-c", *ALL)
    if redo:
        user.ask("/redo").shows("Brought back")
    user.ask("gamma").shows("Three.")
    assert_every_call_has_one_result(messages := endpoint.requests[-1]["messages"])
    assert [words in json.dumps(messages) for words in ("alpha", "One.", "beta", "Two.")] == [
        True,
        True,
        redo,
        redo,
    ]
    assert endpoint.results()[-1]["stdout"] == (f"2 {work}/s\n" if redo else f"1 {work}\n")
    assert sorted(os.listdir(work)) == (["first", "s"] if redo else ["a", "first"])

    user.ask(f"/rewind {2 + redo}").until(lambda: user.cursor_line == "work> alpha")
    assert texts(work) == {"a": "one"} and os.listdir(work) == ["a"]


def test_grants_for_a_project_and_for_good(released, endpoint, terminal, work, tmp_path):
    def asks():
        return [json.loads(bash_agent("check", "--json", cmd).stdout)["asks"] for cmd in commands]

    commands = ["uname -s", "make --version", "git fetch"]
    assert asks() == [True, True, True]
    endpoint.play(run(commands[0]), "One.", run(commands[1]), "Two.")
    user = terminal("--no-preview", program=released)
    user.ask("alpha").answer("a").shows("One.").ask("/grants keep 1").shows("for good")
    assert user.ask("beta").answer("ap").shows("Two.").quit() == 0

    assert asks() == [False, False, True]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    os.chdir(elsewhere)
    assert asks() == [False, True, True]
    os.chdir(work)
    terminal().ask("/grants revoke all").shows("No grants")
    assert asks() == [True, True, True]


def test_an_undo_store_with_a_turn_an_undone_step_and_kept_files(released, endpoint, work, need):
    need("git")
    sh("echo a > a; echo b > b; seq 30000 > big; mkdir d; echo c > d/c; ln -s d link; git init -q", work)
    commit = "git add a && git -c user.name=n -c user.email=e@example.com commit -qm a"
    endpoint.play(run("mv d e", "echo x >> a; chmod 600 a"), "Done.")

    def then(*arguments):
        done = bash_agent(*arguments, program=released)
        assert done.returncode == 0, done
        return done.stdout

    def files():
        return {
            name: node for name, node in picture(work).items() if name.partition("/")[0] not in (".", ".git")
        }

    pictures = [files()]
    for arguments in (("run", "rm big link"), ("run", commit), ("-p", "go"), ("run", "rm -r e")):
        then(*arguments, *ALL)
        pictures.append(files())
    then("run", "echo new > b", *ALL), (work / "b").write_text("mine"), then("undo", "--force")
    then("run", "echo newer > b", *ALL), then("undo"), then("undo", 5)
    steps, kept = (json_lines(then(command, "--json")) for command in ("changes", "kept"))
    assert [step["undone"] for step in steps if step["step"] < 6] == [False] * 4 + [True]
    assert {(each["lasting"], Path(each["copy"]).read_text()) for each in kept} == {
        (True, "mine"),
        (False, "newer\n"),
    }

    assert holds(json_lines(bash_agent("changes", "--json").stdout), steps)
    assert holds(json_lines(bash_agent("kept", "--json").stdout), kept)
    assert "\n a\n+x\n" in bash_agent("diff", 4).stdout
    assert bash_agent("redo").returncode == 0 and files() == pictures[4]
    for words, expected in zip([[5], ["--turn"], [2], [1]], pictures[3::-1], strict=True):
        assert bash_agent("undo", *words).returncode == 0 and files() == expected
    sh("git fsck --no-dangling; test -z $(git rev-list --all)", work)
    for each in kept:
        assert bash_agent("kept", "--restore", each["id"]).returncode == 0
    assert sorted(file.read_text() for file in work.glob("b.kept-*")) == ["mine", "newer\n"]


def test_a_services_tasks_and_their_waiting_proposals(released, launch, endpoint, work, need):
    need("bwrap")
    sh("for name in done same changed; do echo $name > $name; done", work)
    endpoint.play(
        lambda request: refuse("no") if request["messages"][1]["content"] == "fail" else obedient(request)
    )
    old = launch("serve", program=released, token=None)
    old.http.headers["Authorization"] = authorization = f"Bearer {old.printed_token}"
    done, failed, cancelled = old.submit("rm done", key="k"), old.submit("fail"), old.submit("touch never")
    same, changed = old.submit("WORD=kept\nrm same\necho $WORD"), old.submit("rm changed")
    old.answer(done), old.answer(same), old.question(cancelled), old.post(f"/tasks/{cancelled}/cancel")
    ended = {done: "done", failed: "failed", cancelled: "cancelled"}
    events = {name: old.until(name, status) and list(old.stream(name)) for name, status in ended.items()}
    questions = {name: old.question(name) for name in (same, changed)}
    assert questions[same]["changes"] == [{"kind": "deleted", "path": "same"}]
    tasks = old.get("/tasks")
    old.stop()
    (work / "changed").write_text("new work")

    new = launch("serve", "--loop", "agent", token=None)
    new.http.headers["Authorization"] = authorization
    assert holds(new.get("/tasks"), tasks) and new.submit("rm done", key="k") == done
    assert holds({name: list(new.stream(name)) for name in ended}, events)

    # The stored yes covers what the release showed, and no more.
    assert [new.answer(name)["id"] for name in questions] == [each["id"] for each in questions.values()]
    assert new.answer(same)["cmd"] == "echo $WORD"
    assert json.loads(new.until(same, "done")["answer"])["stdout"] == "kept\n"
    again = new.question(changed)
    assert again["cmd"] == "rm changed" and again["id"] != questions[changed]["id"]
    assert texts(work) == {"changed": "new work"}
    assert [new.post(f"/tasks/{name}/undo").json()["undo"]["status"] for name in (done, same)] == ["done"] * 2
    assert texts(work) == {"done": "done\n", "same": "same\n", "changed": "new work"}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_services_tasks_are_found_shown_and_replied_to(
    released, launch, endpoint, work, page, database, request
):
    sh("touch gone back asked", work)
    where = (
        ["--database", request.getfixturevalue("postgres").new_database()] if database == "postgres" else []
    )
    old = launch("serve", *where, program=released)
    names = [old.approve(old.submit(each))["id"] for each in ("WORD=Été; rm gone", "ls missing", "rm back")]
    old.post(f"/tasks/{names[2]}/undo")
    old.answer(refused := old.submit("touch never"), "no"), old.until(refused, "done")
    too_soon = bash_agent("serve", "--port", 0, "--name", "new", *where)
    assert too_soon.returncode == 2 and "An older bash-agent still uses the database" in too_soon.stderr
    old.question(old.submit("rm asked"))
    old.stop()

    visit(page, new := launch("serve", *where))
    expect(page.locator("#tasks .label")).to_have_text(
        ["waiting", "refused", "undone", "command failed", "done"]
    )
    expect(page.locator("#inbox")).to_contain_text(re.compile("DELETES 1 file.?asked"))
    assert [each["id"] for each in new.get("/tasks", q="éTÉ")] == names[:1]
    for name, words in zip(
        names, ["DELETED 1 file.?gone", "No such file.*exit code 2", "restored 1 file.?back"], strict=True
    ):
        page.goto(f"{new.url}/#{name}")
        expect(page.locator(".turn")).to_contain_text(re.compile(words, re.DOTALL))
    press(page, "Redo"), press(page, "Redo it")
    expect(page.locator(".reversal")).to_contain_text("Redid")
    assert os.listdir(work) == ["asked"]
    assert json.loads(new.approve(new.reply(names[0], "echo $WORD"))["answer"])["stdout"] == "Été\n"


def test_the_details_of_stored_changes(released, work, need):
    need("bwrap")
    sh("echo 1 | tee plain mode both type dated > moved; ln -s 'a, b' link; chmod 644 *[e-h] *d", work)
    cmd = (
        "echo 2 | tee -a plain >> both; chmod 600 mode both moved; mv moved there; ln -sfn 'mode c' link;"
        "ln -sf plain type; touch -d 2001-01-01 dated"
    )
    assert bash_agent("run", "--yes", cmd, program=released).returncode == 0
    wide = {"COLUMNS": "400"}
    listed = bash_agent("changes", program=released, env=wide).stdout.splitlines()[:-1]
    assert "link (target a, b -> mode c)" in "".join(listed)
    assert bash_agent("changes", env=wide).stdout.splitlines()[:-1] == listed


def test_a_waiting_proposal_keeps_its_diff_and_its_words(released, launch, endpoint, work, need):
    need("bwrap")
    sh("seq 900 > long; printf -- '-- a/x\\nlast' > odd; printf '\\0' > binary", work)
    endpoint.play(obedient)
    old = launch("serve", program=released)
    question = old.question(old.submit("sed -i 's/$/x/' long binary; sed -i 1d odd; echo new > made"))
    old.stop()
    [file] = (data_dir() / "proposals").iterdir()
    effect = stored_proposal.load(file.read_bytes()).effect
    assert effect_diff(effect) == question["diff"] and "more lines" in question["diff"]
    assert remarks(effect) == question["caveats"] != []
    assert [change_json(each, str(work)) for each in effect.changes] == question["changes"]
