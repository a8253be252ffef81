"""The command line: subcommands, and the options they share."""

import argparse
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

from bash_agent import __version__
from bash_agent.config.options import GROUPS, OPTIONS
from bash_agent.errors import UsageError


class Command(NamedTuple):
    entry: str
    summary: str
    arguments: Mapping[str, Mapping[str, Any]]
    groups: tuple[str, ...] = ()
    """The options that its help shows. It accepts them all."""


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


_CMD = {"metavar": "CMD", "help": "one bash command, in quotes"}
_STEP = {"nargs": "?", "metavar": "STEP", "help": "a number from bash-agent changes"}
_WHICH = {
    "step": _STEP,
    "--turn": _switch("every step of the last request that changed files"),
    "--path": {"metavar": "PATH", "help": "only this file or folder, from the last step that changed it"},
    "--dry-run": _switch("show what it would do"),
    "--force": _switch("go ahead where files have changed since, and keep those versions too"),
}
_SHELL = {"choices": ["bash", "zsh", "fish"]}
MAIN = Command(
    "repl.start:main",
    "Ask in words, see what each command will do, and take it back afterwards.",
    {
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
        "commands.undo:diff", "show what the last request changed in files, or one step", {"step": _STEP}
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
        "list saved conversations",
        {"words": {"nargs": "*", "metavar": "WORD", "help": "only those that hold these words"}},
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
        },
        tuple(GROUPS),
    ),
    "doctor": Command(
        "commands.doctor:main", "check the setup, and print the fix for each failure", {}, ("model",)
    ),
    "init": Command(
        "commands.integration:init", "print the hotkey and tab completion for your shell", {"shell": _SHELL}
    ),
    "suggest": Command(
        "commands.suggest:main",
        "print a command for a request, and run nothing",
        {"request": {"metavar": "REQUEST"}, "--shell": {**_SHELL, "default": "bash"}},
        ("model",),
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")


def parser_for(name: str | None) -> argparse.ArgumentParser:
    command = COMMANDS[name] if name else MAIN
    listing = "\n".join(f"  {each:<10}{entry.summary}" for each, entry in COMMANDS.items())
    parser = _Parser(
        prog=f"bash-agent {name or ''}".strip(),
        usage=None if name else "%(prog)s [-p REQUEST] [options]\n       %(prog)s COMMAND [options]",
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
            shown = title in command.groups or option.key == "workspace"
            details = {"action": "append" if option.form == "repeated" else "store", "metavar": option.value}
            if not option.value:
                details = {"action": "store_const", "const": option.form != "negated"}
            group.add_argument(
                option.flag, dest=option.key, help=option.help if shown else argparse.SUPPRESS, **details
            )
    parser.set_defaults(entry=command.entry)
    return parser


def own_flags(command: Command) -> list[str]:
    return [name for names in command.arguments for name in names.split() if name.startswith("--")]


def _unknown_argument(word: str, command: Command) -> UsageError:
    from difflib import get_close_matches

    known = [*own_flags(command), "--config", *(option.flag for option in OPTIONS.values())]
    if word in COMMANDS and command is MAIN:
        fix = "Options follow the command."
    elif close := get_close_matches(word, [*known, *(COMMANDS if command is MAIN else ())], n=1, cutoff=0.75):
        fix = f"Did you mean {close[0]}?"
    elif "cmd" in command.arguments:
        fix = "Put the whole command in quotes."
    else:
        fix = "A request goes after -p, in quotes; see --help." if command is MAIN else "See --help."
    return UsageError(f"Unknown argument {word}. {fix}")


def parse(argv: list[str]) -> argparse.Namespace:
    name = argv[0] if argv and argv[0] in COMMANDS else None
    args, unknown = parser_for(name).parse_known_args(argv[1:] if name else argv)
    if unknown:
        raise _unknown_argument(unknown[0], COMMANDS[name] if name else MAIN)
    args.flags = {key: value for key in OPTIONS if (value := getattr(args, key)) is not None}
    if not name and (args.prompt is not None or args.json or not (os.isatty(0) and os.isatty(1))):
        args.entry = "commands.one_shot:main"
    return args
