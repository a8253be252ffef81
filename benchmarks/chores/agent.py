"""bash-agent on the stage: reads an order from stdin, and prints what came of it.

It is passed to Python as text, because the folder it lives in holds the chores' solutions.
"""

import json
import sys
import time
from contextlib import closing

from bash_agent import Answer, Settings
from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.config.choice import Address
from bash_agent.config.values import ModelOptions
from bash_agent.events import Proposed, Result
from bash_agent.model.endpoint import Endpoint

order = json.load(sys.stdin)
report = {"answer": "", "error": "", "steps": 0, "tokens": 0, "commands": [], "outputs": [], "questions": []}


def approve(question):
    """Never `always`, which would hide later questions."""
    report["questions"].append([question.cmd, f"{question.verdict}: {question.reason}"])
    return Answer(question.approvals[0])


def observe(event):
    if isinstance(event, Proposed):
        report["commands"].append(event.cmd)
    elif isinstance(event, Result):
        report["outputs"].append(event.error or event.stdout + event.stderr + (event.changes or ""))


def converse(session, address, options, defaults):
    endpoint = Endpoint(Address(*address), ModelOptions(**options), defaults)
    with closing(Conversation(session, endpoint)) as conversation:
        conversation.connect()
        started = time.monotonic()
        for request in order["requests"]:
            turn = conversation.turn(request)
            report["answer"], report["error"] = turn.answer, report["error"] or turn.error
            report["steps"] += turn.steps
            report["tokens"] += turn.usage.total_tokens
        report["seconds"] = time.monotonic() - started


with Session(Settings(**order["settings"]), ask=approve, emit=observe) as session:
    if "endpoint" in order:
        converse(session, *order["endpoint"])
    for cmd in order.get("commands", ()):
        report["answer"] = session.execute(cmd).stdout
json.dump(report, sys.stdout)
