"""The command line: subcommands, and the options they share."""

import argparse
import os
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn

from bash_agent.config.values import GROUPS, OPTIONS
from bash_agent.errors import UsageError
from bash_agent.version import __version__


class Command(NamedTuple):
    entry: str
    """`module:function`, imported only when the command runs."""
    summary: str
    arguments: Mapping[str, Mapping[str, Any]]
    groups: tuple[str, ...] = ()
    """The options that its help shows. It accepts them all."""


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


_CMD = {"metavar": "CMD", "help": "one bash command, in quotes"}
_STEP = {"nargs": "?", "metavar": "STEP", "help": "a number from bash-agent changes"}
_DRAFT = {"nargs": "?", "metavar": "ID", "help": "from bash-agent drafts; this folder's latest if not given"}
_WHICH = {
    "step": _STEP,
    "--turn": _switch("every step of the last request that changed files"),
    "--path": {"metavar": "PATH", "help": "only this file or folder, from the last step that changed it"},
    "--dry-run": _switch("show what it would do"),
    "--force": _switch("go ahead where files have changed since, and keep those versions too"),
    "--remote": _switch("also a push, or a saved database; without it, a terminal asks"),
}
_SHELL = {"choices": ["bash", "zsh", "fish"]}
_WORKER: dict[str, Mapping[str, Any]] = {
    "--database": {"metavar": "URL", "help": "postgresql://..., or in BASH_AGENT_DATABASE"},
    "--name": {"metavar": "NAME", "help": "the worker's; keep it the same across restarts"},
    "--jobs": {"type": int, "default": 4, "metavar": "N", "help": "tasks at a time (default: 4)"},
    "--max-calls": {"type": int, "metavar": "N", "help": "model calls at a time (default: --jobs)"},
}
MAIN = Command(
    "repl.start:main",
    "Ask in words, see what each command will do, and take it back afterwards.",
    {
        "request": {
            "nargs": "?",
            "metavar": "REQUEST",
            "help": "open the REPL with it; without a terminal, as -p",
        },
        "-p --prompt": {"metavar": "REQUEST", "help": "answer one request; piped stdin is attached"},
        "--json": _switch("with -p: print events as JSON lines, and never ask"),
        "-c --continue": {
            "dest": "resume",
            "action": "store_const",
            "const": "last",
            "help": "same as --resume last",
        },
        "--version": {"action": "version", "version": f"bash-agent {__version__}"},
    },
    tuple(GROUPS),
)
COMMANDS = {
    "check": Command(
        "commands.check:main",
        "print the guard's verdict on a command; runs nothing",
        {
            "cmd": {**_CMD, "nargs": "?"},
            "--json": _switch("print JSON"),
            "--batch": _switch('read {"cmd": ...} lines from stdin, and print a JSON verdict for each'),
        },
        ("guard",),
    ),
    "preview": Command(
        "commands.run:preview",
        "show what a command would change; changes nothing",
        {"cmd": _CMD, "--json": _switch("print JSON"), "--diff": _switch("list every file, with a diff")},
        ("shell",),
    ),
    "run": Command(
        "commands.run:main",
        "judge, preview, ask and run one command, with no model",
        {"cmd": _CMD, "-y --yes": _switch("answer y")},
        ("guard", "shell"),
    ),
    "undo": Command(
        "commands.undo:undo", "take back the last change in this workspace, or any other", _WHICH
    ),
    "redo": Command("commands.undo:redo", "make what was last undone again", _WHICH),
    "changes": Command(
        "commands.undo:changes",
        "list the changes that can be undone",
        {
            "--json": _switch("print a JSON line for each step"),
            "--clear": _switch("forget them, and free the space that their earlier versions take"),
        },
    ),
    "diff": Command(
        "commands.drafts:diff",
        "show the waiting draft, or what the last request changed, or one step",
        {
            "step": {**_STEP, "help": "a number from bash-agent changes, turn, or a draft's id"},
            "--stat": _switch("a line for each file"),
        },
    ),
    "apply": Command(
        "commands.drafts:apply",
        "make the waiting draft real, as one step that can be undone",
        {
            "id": _DRAFT,
            "--path": {"action": "append", "metavar": "PATH", "help": "only this file or folder; repeatable"},
            "--force": _switch("go ahead where your edits conflict, and keep those versions too"),
        },
    ),
    "discard": Command("commands.drafts:discard", "drop the waiting draft", {"id": _DRAFT}),
    "drafts": Command(
        "commands.drafts:listing",
        "list the waiting drafts",
        {"--json": _switch("print a JSON line for each")},
    ),
    "kept": Command(
        "commands.undo:kept",
        "list what undo removed or overwrote, and get it back",
        {
            "path": {"nargs": "?", "metavar": "PATH", "help": "only this file or folder"},
            "--restore": {"metavar": "ID", "help": "copy back what that undo kept; overwrites nothing"},
            "--json": _switch("print a JSON line for each file"),
            "--clear": _switch("remove the versions of PATH now, except those that --force kept"),
        },
    ),
    "history": Command(
        "commands.conversations:main",
        "list the latest saved conversations",
        {
            "words": {"nargs": "*", "metavar": "WORD", "help": "only those that hold these words"},
            "--all": _switch("every one, and not only the latest 10"),
        },
    ),
    "trace": Command(
        "commands.conversations:trace",
        "show a turn or a conversation step by step",
        {"id": {"metavar": "ID", "help": "a trace id, a conversation's id, or last"}},
    ),
    "batch": Command(
        "commands.batch:main",
        "answer many requests, each in its own conversation",
        {
            "file": {"metavar": "FILE", "help": 'lines of {"id": ..., "request": ...}'},
            "--jobs": {"type": int, "default": 4, "metavar": "N", "help": "requests at a time (default: 4)"},
            "--max-commands": {"type": int, "metavar": "N", "help": "commands at a time (default: --jobs)"},
            "--max-calls": {"type": int, "metavar": "N", "help": "model calls at a time (default: --jobs)"},
            "--restart": _switch("forget an earlier run of this file, and do everything again"),
            "--server": {"metavar": "URL", "help": "make each request a task of this bash-agent serve"},
        },
        tuple(GROUPS),
    ),
    "serve": Command(
        "commands.serve:serve",
        "run the task service: an API, a web page and one worker",
        {
            "--host": {"default": "127.0.0.1", "metavar": "ADDRESS", "help": "(default: 127.0.0.1)"},
            "--port": {"type": int, "default": 8642, "metavar": "N", "help": "(default: 8642)"},
            "--allow-host": {"action": "append", "metavar": "NAME", "help": "a name that it is reached by"},
            "--max-backlog": {
                "type": int,
                "default": 10_000,
                "metavar": "N",
                "help": "unfinished tasks (default: 10000)",
            },
            **_WORKER,
        },
        ("model", "guard", "shell"),
    ),
    "worker": Command(
        "commands.serve:worker",
        "join a task service as a further worker",
        _WORKER,
        ("model", "guard", "shell"),
    ),
    "tasks": Command(
        "commands.tasks:main",
        "submit, list, answer and follow the service's tasks",
        {
            "action": {
                "nargs": "?",
                "default": "list",
                "metavar": "ACTION",
                "help": "list, workers, submit, reply, show, follow, answer, cancel, undo, redo, apply "
                "or discard",
            },
            "words": {
                "nargs": "*",
                "metavar": "WORD",
                "help": "a task's id, a request, or words to look for",
            },
            "--server": {"metavar": "URL", "help": "or in BASH_AGENT_SERVER; this machine's if not set"},
            "--worker": {"action": "append", "metavar": "NAME", "help": "submit to this one; repeatable"},
            "--all-workers": _switch("submit to each"),
            "--key": {"metavar": "KEY", "help": "submitting again with it makes no second task"},
            "--follow": _switch("follow the task once it is submitted"),
            "--dry-run": _switch("only show what undo or redo would do"),
            "--json": _switch("print JSON lines"),
        },
    ),
    "acp": Command(
        "protocols.start:acp",
        "be an editor's agent, by the Agent Client Protocol",
        {
            "--setup": {
                "dest": "entry",
                "action": "store_const",
                "const": "protocols.setup:main",
                "help": "choose a model in this terminal, and exit",
            }
        },
        tuple(GROUPS),
    ),
    "mcp": Command(
        "protocols.start:mcp", "give another agent this shell, as an MCP server", {}, ("guard", "shell")
    ),
    "doctor": Command(
        "commands.doctor:main",
        "check the setup, and print the fix for each failure",
        {"--fix": _switch("show the commands that this system needs, and run them after a yes")},
        ("model",),
    ),
    "init": Command(
        "commands.integration:init", "print the hotkeys and tab completion for your shell", {"shell": _SHELL}
    ),
    "hotkey": Command(
        "commands.hotkey:main",
        "used by the keys that init binds",
        {
            "key": {"choices": ["suggest", "run"]},
            "request": {"metavar": "LINE"},
            "--shell": {**_SHELL, "required": True},
        },
    ),
    "suggest": Command(
        "commands.suggest:main",
        "print a command for a request, and run nothing",
        {"request": {"metavar": "REQUEST"}, "--shell": {**_SHELL, "default": "bash"}},
        ("model",),
    ),
}
TYPED = {name: command for name, command in COMMANDS.items() if name != "hotkey"}
"""The commands that help lists: `hotkey` is only for the shell's key bindings."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def parser_for(name: str | None) -> argparse.ArgumentParser:
    command = COMMANDS[name] if name else MAIN
    listing = "\n".join(f"  {each:<10}{entry.summary}" for each, entry in TYPED.items())
    parser = _Parser(
        prog=f"bash-agent {name or ''}".strip(),
        usage=None if name else "%(prog)s [[-p] REQUEST] [options]\n       %(prog)s COMMAND [options]",
        description=command.summary,
        epilog=None if name else f"commands:\n{listing}",
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=30),
        allow_abbrev=False,
    )
    for names, details in command.arguments.items():
        parser.add_argument(*names.split(), **details)
    if name:
        parser.usage = parser.format_usage().removeprefix("usage: ").strip() + " [options]"
    parser.add_argument("--config", metavar="FILE", help="read this instead of the usual config.toml")
    for title, options in GROUPS.items():
        group = parser.add_argument_group(title) if title in command.groups else parser
        for option in options:
            shown = title in command.groups or option.key in ("workspace", "target")
            details = {"action": "append" if option.is_repeated else "store", "metavar": option.value}
            if option.bare:
                details |= {"nargs": "?", "const": option.bare}
            if not option.value:
                details = {"action": "store_const", "const": not option.is_negated}
            group.add_argument(
                option.flag, dest=option.key, help=option.help if shown else argparse.SUPPRESS, **details
            )
    parser.set_defaults(entry=command.entry)
    return parser


def own_flags(command: Command) -> list[str]:
    return [name for names in command.arguments for name in names.split() if name.startswith("--")]


def _meant(word: str, command: Command) -> str | None:
    """The command or option for which `word` may be a typo."""
    known = [*own_flags(command), "--help", "--config", *(option.flag for option in OPTIONS.values())]
    if command is MAIN:
        known += TYPED
    swapped = (name for name in known if sorted(name) == sorted(word))
    return next(swapped, None) or next(iter(get_close_matches(word, known, n=1, cutoff=0.75)), None)


def _unknown_argument(word: str, command: Command) -> UsageError:
    if word in COMMANDS and command is MAIN:
        fix = "Options follow the command."
    elif meant := _meant(word, command):
        fix = f"Did you mean {meant}?"
    elif "cmd" in command.arguments:
        fix = "Put the whole command in quotes."
    else:
        is_request = command is MAIN and not word.startswith("-")
        fix = "Put the whole request in quotes; see --help." if is_request else "See --help."
    return UsageError(f"Unknown argument {word}. {fix}")


def parse(argv: list[str]) -> argparse.Namespace:
    name = argv[0] if argv and argv[0] in COMMANDS else None
    parser = parser_for(name)
    # Its options may stand between the action and its words.
    read = parser.parse_known_intermixed_args if name == "tasks" else parser.parse_known_args
    args, unknown = read(argv[1:] if name else argv)
    if not name and args.request is not None:
        if args.prompt is not None or (len(args.request.split()) == 1 and _meant(args.request, MAIN)):
            unknown = [word for word in argv if word in (args.request, *unknown)]
        args.request = args.request.strip()
    if unknown:
        raise _unknown_argument(unknown[0], COMMANDS[name] if name else MAIN)
    args.flags = {key: value for key in OPTIONS if (value := getattr(args, key)) is not None}
    if not name and (args.prompt is not None or args.json or not (os.isatty(0) and os.isatty(1))):
        args.entry, args.prompt = "commands.one_shot:main", args.prompt or args.request
    return args
