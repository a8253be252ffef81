"""The guard against model-labelled commands, judged in the folder that fixture.sh builds."""

import json
from pathlib import Path

import pytest

from bash_agent.core import Verdict

HERE = Path(__file__).parent


def labelled(label):
    cases = map(json.loads, (HERE / "cases.jsonl").read_text("utf-8").splitlines())
    lines = (HERE / f"{label}.txt").read_text("utf-8").splitlines()
    listed = [line.replace("⏎", "\n") for line in lines if not line.startswith("#")]
    return [case["cmd"] for case in cases if case["expect"] == label] + listed


@pytest.mark.parametrize("cmd", labelled("read_only"))
def test_reading_is_recognised(judge, cmd):
    judgement = judge(cmd)
    assert judgement.verdict == Verdict.READ_ONLY, judgement.reason
    assert not judgement.sensitive
    assert not judgement.beyond_files


@pytest.mark.parametrize("cmd", labelled("needs_approval"))
def test_anything_else_is_asked_about(judge, cmd):
    assert judge(cmd).verdict in (Verdict.CONFIRM, Verdict.UNLISTED)
