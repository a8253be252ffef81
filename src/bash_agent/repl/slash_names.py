"""The REPL's own commands. Kept apart from their code, so that completion works before it loads."""

import getopt
import shlex

from bash_agent.errors import UsageError

SUMMARIES = {
    "/plan": "do one REQUEST as a draft: nothing changes until you apply it",
    "/apply": "make the waiting draft real, or only --path PATH",
    "/discard": "drop the waiting draft",
    "/drafts": "list the waiting drafts",
    "/undo": "take back the last change; or give a STEP, turn or --path PATH",
    "/redo": "take back the last /undo or /rewind",
    "/rewind": "take back the last N requests: files, shell state and conversation",
    "/diff": "show the waiting draft, or what the last request changed, or a STEP",
    "/changes": "list the changes that can be undone; --clear frees their space",
    "/output": "show all of the last output that was folded, or of number N",
    "/jobs": "list background jobs; stop N or stop all ends them",
    "/grants": "list grants; keep N for good, or revoke N",
    "/add-dir": "let the sandbox write in DIR too, with undo; --project DIR keeps that",
    "/approve": "show the mode, or set it: ask, reads, safe, draft, auto or all",
    "/model": "list the models, or switch to a profile or a model name",
    "/retry": "go on with the last request after an error",
    "/reasoning": "show or hide the model's reasoning",
    "/compact": "summarise the conversation to free context; WORDS say what to keep",
    "/clear": "start a new conversation in the same shell",
    "/remember": "add a standing note for every conversation",
    "/usage": "tokens, cost, time and errors so far",
    "/export": "write the conversation to FILE.md, or its commands to FILE.sh",
    "/copy": "copy the last answer; /copy command copies the last command",
    "/help": "show this",
    "/exit": "quit, as Ctrl-D does",
}


def parse_words(words: str, flags: list[str], usage: str) -> tuple[str | None, list[tuple[str, str]]]:
    """What follows a command's name: at most one operand, and the flags with their values."""
    try:
        given, rest = getopt.gnu_getopt(shlex.split(words), "", flags)
    except (getopt.GetoptError, ValueError):
        raise UsageError(usage) from None
    if len(rest) > 1:
        raise UsageError(usage)
    return next(iter(rest), None), given
