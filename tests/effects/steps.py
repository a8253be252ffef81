"""The two ways in which a command's changes are saved."""

import subprocess

import pytest

from bash_agent.sandbox.recording.support import Recorded
from bash_agent.undo.plan import Plan
from bash_agent.undo.selection import Selection

RECORDED, SCANNED = Plan(), Plan(is_recorded=False, is_scanned=True)
BOTH_WAYS = pytest.mark.parametrize("way", [RECORDED, SCANNED], ids=["recorded", "scanned"])
ONLY_SCANNED = pytest.mark.parametrize("way", [SCANNED], ids=["scanned"])
SURE = Selection(with_doubts=True)


def first_cmd(outcome):
    """Of the steps that an undo or a redo took. None if there was nothing to do."""
    return outcome.steps[0].cmd if outcome.steps else None


def start(cmd, recording, cwd):
    prefix = Recorded(recording.watch).prefix(str(cwd)) if recording.watch else ()
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen([*prefix, "bash", "-c", cmd], cwd=cwd, **quiet)
