"""The gate as a queue or an editor would use it: leave at the question, and come back."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.endpoint import run
from support.words import remarks, why_incomplete

from bash_agent import AgentError, Answer, Settings
from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.core import Action, Origin, Proposal, Request
from bash_agent.events import Result
from bash_agent.gate import stored_proposal
from bash_agent.gate.interface import NotWaiting, Ticket
from bash_agent.paths import data_dir
from bash_agent.wording.effects import effect_diff

pytestmark = pytest.mark.usefixtures("work")
YES = Answer("yes")
OTHER_PROCESS = """
import sys
from bash_agent import Answer, Settings
from bash_agent.app.session import Session
from bash_agent.core import Action, Origin, Request
from bash_agent.gate import stored_proposal

with Session(Settings(), ask=lambda _: None) as session:
    if sys.argv[1] == "prepare":
        proposal = session.gate.prepare(Request(Action.bash(sys.argv[2]), Origin("call")))
        print(stored_proposal.dump(proposal, str))
    else:
        ticket = session.gate.begin(stored_proposal.load(sys.argv[2]), Answer("yes"))
        print(ticket.run().changes)
"""


def elsewhere(*arguments):
    return subprocess.run(
        [sys.executable, "-c", OTHER_PROCESS, *arguments], capture_output=True, errors="replace"
    )


@pytest.fixture
def session(work):
    with Session(Settings(), ask=lambda _: pytest.fail("the gate itself never asks")) as session:
        yield session


def prepare(session, cmd, call="call"):
    return session.gate.prepare(Request(Action.bash(cmd), Origin(call)))


def test_prepared_in_one_process_and_answered_in_another(need, work, session):
    need("bwrap")
    (work / os.fsdecode(b"old \xff")).write_text("text")
    text = elsewhere("prepare", "rm old*; echo x >> log").stdout
    assert json.loads(text)["version"] == 4 and len(os.listdir(work)) == 1
    assert session.gate.waiting(Origin("call")) == stored_proposal.load(text)

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: elsewhere("answer", text), range(2)))
    assert sorted(each.returncode for each in answers) == [0, 1]
    assert "no longer open" in "".join(each.stderr for each in answers)
    assert os.listdir(work) == ["log"] and (work / "log").read_text() == "x\n"
    assert session.undo_store.undo().complete and os.listdir(os.fsencode(work)) == [b"old \xff"]


@pytest.mark.parametrize("finishes", [False, True])
@pytest.mark.parametrize("stays_recorded", [True, False])
@pytest.mark.usefixtures("short_previews")
def test_a_yes_to_a_timed_out_preview_stands_elsewhere_while_undo_does(
    need, work, session, finishes, stays_recorded, request
):
    need("bwrap")
    (work / "a").touch()
    cmd = "until [ -e go ]; do sleep 0.05; done; rm a"
    shown = stored_proposal.load(elsewhere("prepare", cmd).stdout)
    assert "still running" in why_incomplete(shown.effect) and "undo covers" in remarks(shown.effect)[0]
    if not stays_recorded:
        request.getfixturevalue("unrecorded")
    if finishes:
        (work / "go").touch()
    step = session.gate.begin(shown, YES)
    if stays_recorded:
        (work / "go").touch()
        assert step.run().exit_code == 0 and not (work / "a").exists()
    else:
        assert isinstance(step, Proposal) and "not recorded" in remarks(step.effect)[0]


def test_a_waiting_proposal_holds_no_lock_and_a_ticket_is_good_once(session, work):
    first, second = prepare(session, "touch a", "1"), prepare(session, "touch b", "2")
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: session.gate.begin(second, YES).run()).result(60)
    assert os.listdir(work) == ["b"]
    ticket = session.gate.begin(first, YES)
    assert ticket.run().exit_code == 0
    for again in (lambda: ticket.run(), lambda: session.gate.begin(first, YES)):
        with pytest.raises(NotWaiting):
            again()
    assert list((data_dir() / "proposals").iterdir()) == []


def test_a_no_closes_the_question(session):
    proposal = prepare(session, "touch a")
    assert session.gate.begin(proposal, Answer("no")).status == "declined"
    with pytest.raises(NotWaiting):
        session.gate.begin(proposal, YES)


def test_a_doctored_copy_changes_nothing(session, work):
    proposal = prepare(session, "touch a")
    assert session.gate.begin(replace(proposal, rule="mine"), None).status == "declined"
    proposal = prepare(session, "touch a")
    session.gate.begin(
        replace(proposal, request=replace(proposal.request, action=Action.bash("touch b"))), YES
    ).run()
    with pytest.raises(NotWaiting):
        session.gate.begin(replace(proposal, id="madeup"), YES)
    assert os.listdir(work) == ["a"]


@pytest.mark.parametrize(
    ("text", "told"), [('{"version": 5}', "newer"), ("{", "damaged"), ('{"version": 1}', "damaged")]
)
def test_a_proposal_that_cannot_be_read(text, told):
    with pytest.raises(AgentError, match=told):
        stored_proposal.load(text)


@pytest.mark.parametrize(
    ("cmd", "meanwhile"),
    [
        ("mv in/*.pdf .", "touch in/b.pdf"),
        ("cp in/*.pdf .", "touch in/b.pdf"),
        ("cp in/a.pdf copy", "echo mine > copy"),
        ("rm in/a.pdf", "echo new work >> in/a.pdf"),
        ("rm -r in", "touch in/b.pdf"),
    ],
)
def test_a_yes_covers_only_the_effect_that_was_shown(need, session, work, cmd, meanwhile):
    need("bwrap")
    subprocess.run("mkdir in; echo a > in/a.pdf", shell=True, check=True)
    shown = prepare(session, cmd)
    subprocess.run(meanwhile, shell=True, check=True)
    before = sorted(work.rglob("*"))
    again = session.gate.begin(shown, YES)
    assert isinstance(again, Proposal) and again.id != shown.id and sorted(work.rglob("*")) == before
    assert session.gate.begin(again, YES).run().exit_code == 0


@pytest.mark.parametrize("change", ["cd /usr", "X=other"])
def test_a_yes_does_not_follow_the_shell_elsewhere(session, change):
    session.bash.run("X=a")
    shown = prepare(session, "perl -e 1 $X")
    session.bash.run(change)
    assert isinstance(session.gate.begin(shown, Answer("once")), Proposal)


@pytest.mark.parametrize("cmd", ["mktemp -p .", "date +%N > a", "mv a a.$(date +%s%N)", "git commit -qm x"])
def test_names_and_texts_that_differ_on_each_run_are_asked_about_once(need, session, cmd):
    need("bwrap", "git")
    setup = "touch a; git init -q; git config user.name n; git config user.email n@localhost; git add a"
    subprocess.run(setup, shell=True, check=True)
    shown = prepare(session, cmd)
    ticket = session.gate.begin(shown, Answer("always"))
    assert isinstance(ticket, Ticket) and ticket.run().exit_code == 0


def test_an_effect_that_never_settles_can_be_approved_knowing_that(need, session, work):
    need("bwrap")
    step, shown = prepare(session, "rm -f *.job"), []
    while isinstance(step, Proposal):
        shown.append(step)
        (work / f"{len(shown)}.job").touch()
        step = session.gate.begin(step, YES)
    step.run()
    assert [bool(each.effect.warnings) for each in shown] == [False, False, False, True]


def test_a_rule_that_no_longer_holds_approves_nothing(work):
    settings = Settings(approve="all")
    with Session(settings) as session:
        first, second = prepare(session, "touch a", "1"), prepare(session, "touch b", "2")
        settings.approve = "ask"
        assert first.rule and second.rule
        assert isinstance(step := session.gate.begin(first, None), Proposal)
        assert isinstance(session.gate.begin(step, None), Result) and os.listdir(work) == []


def test_a_stored_proposal_holds_no_secret_from_its_diff(need, session, work):
    need("bwrap")
    (work / "app.env").write_text("DB_PASSWORD=hunter2-Xy77\nPORT=1\n")
    assert "hunter2" in effect_diff(prepare(session, "sed -i s/PORT=1/PORT=2/ app.env").effect)
    (stored,) = (data_dir() / "proposals").iterdir()
    assert "PORT=2" in stored.read_text() and "hunter2" not in stored.read_text()


def test_conversations_with_folders_and_environments_of_their_own_share_a_process(endpoint, tmp_path):
    def reply(request):
        last = request["messages"][-1]
        return json.loads(last["content"])["stdout"] if last["role"] == "tool" else run("echo $WHO $PWD")

    def converse(name):
        (folder := tmp_path / name).mkdir()
        settings, environment = Settings(workspace=folder, approve="reads"), {"PATH": os.defpath, "WHO": name}
        with Session(settings, environment=environment) as session:
            conversation = Conversation(session)
            answer = conversation.turn("who?").answer
            conversation.close()
        return answer

    endpoint.play(reply)
    before = dict(os.environ), os.getcwd()
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(converse, "abc")) == [f"{name} {tmp_path / name}" for name in "abc"]
    assert (dict(os.environ), os.getcwd()) == before


def test_text_that_was_not_utf8_is_not_written_back_unasked(work):
    with Session(Settings(approve="all")) as session:
        (work / "gbk.txt").write_bytes("你好".encode("gbk"))
        read = session.execute("cat gbk.txt")
        written = session.execute(f"printf %s '{read.stdout}' > gbk.txt")
    assert written.status == "declined" and "U+FFFD" in written.error
    assert (work / "gbk.txt").read_bytes() == "你好".encode("gbk")
