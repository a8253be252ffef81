"""Runs one command through bash-agent. It has its own process, since `Session` reads `os.environ`."""

import json
import os
import sys

from bash_agent import Answer, Settings
from bash_agent.app.session import Session
from bash_agent.gate.question import Question


def main() -> None:
    order = json.load(sys.stdin)
    del os.environ["PYTHONPATH"]  # it is for this process, not for the command
    questions: list[str] = []

    def ask(question: Question) -> Answer:
        questions.append(question.reason)
        return Answer("no")

    settings = Settings(
        approve="auto",
        workspace=order["workspace"],
        timeout=order["timeout"],
        network=[order["host"]],
    )
    with Session(settings, environment=dict(os.environ), ask=ask) as session:
        result = session.execute(order["cmd"])
    outcome = {
        "exit_code": result.exit_code,
        "stdout": result.stdout,
        "stderr": result.stderr,
        "notes": [*result.notes, *filter(None, [result.error])],
        "questions": questions,
        "refused": result.status in ("declined", "denied"),
    }
    json.dump(outcome, sys.stdout)


if __name__ == "__main__":
    main()
