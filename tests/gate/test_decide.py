"""The gate's decision, over all combinations of what it is given."""

import itertools

from bash_agent.core import Action, Caveat, Change, Effect, Judgement, Origin, Queued, Request, Verdict
from bash_agent.gate.decide import JointAnswer, decide

WARNED = (Caveat("warning.mask"),)
MODES = ("ask", "reads", "safe", "draft", "auto", "all")
ACTION, ORIGIN = Action.bash("cmd"), Origin("2", "turn")
JOINT = JointAnswer("turn", (Queued("2", ACTION, "confirm"),), is_yes=True, paths=frozenset({"/w/a"}))


def decisions(verdicts=Verdict, refusals=(None, "user", "guard"), warnings=((), WARNED)):
    either = (False, True)
    cases = itertools.product(verdicts, refusals, warnings, MODES, either, either, (JointAnswer(), JOINT))
    return {
        decide(
            Request(ACTION, ORIGIN, refusal=refusal),
            Judgement(verdict, "", granted=granted),
            Effect("/w", warnings=warned, is_contained=contained),
            mode,
            joint=joint,
        )
        for verdict, refusal, warned, mode, granted, contained, joint in cases
    }


def test_nothing_approves_a_denial_a_warning_or_what_follows_the_users_no():
    assert decisions() == {None, "mode", "grant", "joint_yes"}
    assert decisions(verdicts=[Verdict.DENIED]) == {None}
    assert decisions(warnings=[WARNED]) == {None}
    assert decisions(refusals=["user"]) == {None}


def test_each_mode_approves_its_verdicts_outside_the_sandbox():
    approved = {
        mode: [
            each
            for each in Verdict
            if decide(Request(ACTION, ORIGIN), Judgement(each, ""), Effect("/w"), mode)
        ]
        for mode in MODES
    }
    reads = ["read_only"]
    assert approved == dict.fromkeys(MODES, reads) | {"ask": [], "all": [*reads, "confirm"]}


def test_trust_that_is_in_doubt_holds_only_in_the_sandbox():
    trusted = Judgement(Verdict.UNLISTED, "", granted=True)
    effects = Effect("/w"), Effect("/w", is_contained=True)
    rules = [
        decide(Request(ACTION, ORIGIN), trusted, each, "auto", is_trust_in_doubt=True) for each in effects
    ]
    assert rules == [None, "grant"]


def test_a_joint_yes_covers_only_the_files_that_were_shown():
    effects = (Effect("/w", True, (Change("deleted", path),)) for path in ("/w/a", "/w/b"))
    judgement = Judgement(Verdict.CONFIRM, "")
    rules = [decide(Request(ACTION, ORIGIN), judgement, each, "ask", joint=JOINT) for each in effects]
    assert rules == ["joint_yes", None]
