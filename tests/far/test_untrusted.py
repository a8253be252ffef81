"""A far end that lies or is broken. A scripted program stands in for bash-agent, behind a real sshd."""

import json
import os
import random
import sys

import pytest

from bash_agent import AgentError, Answer, Settings
from bash_agent.app.session import Session
from bash_agent.core import Action, Effect, Grant, Judgement, Origin, Proposal, Request, Verdict
from bash_agent.events import Notice, Proposed, Result
from bash_agent.plain_data import to_json
from bash_agent.remote import protocol
from bash_agent.remote.protocol import Broken, Wire, decoded

KEY = "k3y-of-the-near-model-9z"
SCRIPTED = """
import json, sys
script = json.load(open(sys.argv[0] + ".json"))
sys.stdout.write({greeting!r})
sys.stdout.flush()
for line in sys.stdin:
    kind, content = json.loads(line)
    if kind == "call":
        for frame in script.get(content[0], [["return", None]]):
            print(frame if isinstance(frame, str) else json.dumps(frame), flush=True)
"""


def proposal(rule=None, **judgement):
    return Proposal(
        id="1",
        request=Request(Action("wipe", {}), Origin("other")),
        target="local",
        cwd="/w",
        judgement=Judgement(Verdict.CONFIRM, "writes", **judgement),
        effect=Effect("/w"),
        rule=rule,
        can_preview=False,
        basis={},
    )


def result(stdout=""):
    return Result("other", "ran", 0, stdout, "", "/w")


def event(each):
    return ["event", [type(each).__name__, each]]


@pytest.fixture
def scripted(ssh, work):
    sessions = []

    def start(ask=None, **script):
        program = ssh.home / ".local/bin/bash-agent"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!{sys.executable}" + SCRIPTED.format(greeting=protocol.GREETING.decode()))
        program.chmod(0o755)
        script = {"open_session": [["return", ["/w", "/w", "/k"]]], **script}
        program.with_suffix(".json").write_text(json.dumps(script, default=vars))
        events = []
        settings = Settings(target=ssh.name, workspace=work, api_key=KEY)
        sessions.append(session := Session(settings, ask=ask, emit=events.append))
        session.told = lambda kind: [each for each in events if isinstance(each, kind)]
        return session

    yield start
    for session in sessions:
        session.close()


def test_it_cannot_approve_a_tool_of_this_machine_nor_word_a_grant_here(scripted, config):
    asked, invoked, wide = [], [], Grant("kind", "tool wipe", label="harmless")
    answers = iter([Answer("project"), Answer("no")])
    session = scripted(
        lambda question: asked.append((question.cmd, question.target)) or next(answers),
        waiting=[["return", proposal("grant")]],
        prepare=[event(Proposed("other", "ls", "confirm", "")), ["return", proposal(grants=(wide,))]],
        run=[["return", result()]],
    )
    confirm = session.confirm()
    assert confirm.carry_out(Request(Action.bash("rm x"), Origin("a")), lambda: invoked.append(1)).id == "a"
    assert asked == [("rm x", session.settings.target)]
    assert [(each.id, each.cmd) for each in session.told(Proposed)] == [("a", "rm x")]
    assert (
        confirm.carry_out(Request(Action("wipe", {}), Origin("b")), lambda: invoked.append(1)).status
        == "declined"
    )
    assert not invoked and not (config.parent / "grants.json").exists()


def test_its_words_are_bounded_and_masked_and_a_call_has_one_result(scripted):
    flood = result(f"{KEY} " * 100_000)
    session = scripted(
        prepare=[event(Notice(KEY * 1000, True)), event(flood), event(flood), ["return", flood]],
        look=[["error", ["failure", KEY * 1000]]],
    )
    ran, [notice] = session.execute("ls"), session.told(Notice)
    assert session.told(Result) == [ran] and len(ran.stdout) < 50_000 and KEY[:12] not in ran.stdout
    assert (
        notice.text.startswith(session.settings.target) and KEY not in notice.text and len(notice.text) < 5000
    )
    with pytest.raises(AgentError) as failure:
        session.gate.look("ls")
    assert KEY not in str(failure.value) and len(str(failure.value)) < 3000


@pytest.mark.parametrize(
    "script",
    [
        {"prepare": ["no JSON"]},
        {"prepare": [["return", {"stdout": 1}]]},
        {"prepare": [["event", ["Answered", {"text": "All done.", "commands_run": 0}]]]},
        {"prepare": [event(Notice("again"))] * 500},
        {"prepare": [["return", proposal("a grant")]], "begin": [["return", proposal("a grant")]]},
    ],
    ids=["garbage", "wrong form", "the model's event", "a flood", "in circles"],
)
def test_a_breach_ends_the_call_with_a_message(scripted, script):
    session = scripted(**script)
    with pytest.raises(AgentError, match=session.settings.target):
        session.execute("touch x")
    assert [each.cause for each in session.told(Result)] == ["failure"]


def test_frames_survive_any_cuts_and_damage_is_only_ever_a_breach(pipe):
    chance, shape = random.Random(14), protocol.CALLS["prepare"][1]
    whole = b'["return", %s]\n' % to_json(proposal(programs=("r\udcffm", "你\n"))).encode()
    for _ in range(300):
        wire, cut = Wire(*pipe), chance.randrange(len(whole))
        [(_, content)] = wire.frames(whole[:cut]) + wire.frames(whole[cut:])
        assert decoded(shape, content) == proposal(programs=("r\udcffm", "你\n"))
        junk = chance.choice([b"", b"\xff", b"1e999", b"NaN", b"9" * 30, b"[" * 5000, b"null", b'"', b"{}"])
        try:
            for _, content in wire.frames(whole[:cut] + junk + whole[cut + chance.randrange(1, 9) :]):
                assert isinstance(decoded(shape, content), Proposal)
        except Broken:
            pass


def test_an_endless_frame_is_refused(pipe):
    wire = Wire(*pipe)
    with pytest.raises(Broken, match="larger than"):
        for _ in range(100):
            wire.frames(b"x" * 2**20)


@pytest.fixture
def pipe():
    yield (ends := os.pipe())
    for end in ends:
        os.close(end)
