"""A conversation's records as a trace, as Markdown and as a script."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable

from bash_agent.transcript.record_file import Record


def _block(label: str, text: str) -> str:
    return f"{label:<9}" + textwrap.indent(text.rstrip("\n"), " " * 9).lstrip()


def _tokens(record: Record) -> str:
    usage = record["usage"]
    return f"{usage['prompt_tokens']} tokens in, {usage['completion_tokens']} out, {record['seconds']:.2f} s"


def trace_step(record: Record) -> str | None:
    match record["type"]:
        case "start":
            title = f"{record['trace_id']}, {record['model']}, in {record['cwd']}"
            return f"{_block('trace', title)}\n{_block('request', record['request'])}"
        case "interjection":
            return _block("added", record["text"])
        case "system":
            return _block("system", record["text"])
        case "reply":
            return _block("reply", f"{_tokens(record)}\n{json.dumps(record['raw'], ensure_ascii=False)}")
        case "proposal":
            verdict = f"{record['verdict']}: {record['reason']}"
            return f"{_block('command', record['cmd'])}\n{_block('verdict', verdict)}"
        case "decision":
            return _block("decision", f"{record['answer']} ({record['by']})")
        case "result":
            code = "" if record["exit_code"] is None else f", exit {record['exit_code']}"
            parts = [
                record["stdout"],
                record["stderr"],
                record["error"],
                record.get("changes"),
                *record["notes"],
                *record.get("advice", ()),
            ]
            outcome = f"{record['status']}{code}, {record['seconds']:.2f} s"
            return _block("result", "\n".join([outcome, *(part.rstrip("\n") for part in parts if part)]))
        case "notice" | "answer":
            return _block(record["type"], record["text"])
        case "rewind" | "redo":
            return _block(record["type"], ", ".join(record["turns"]))
        case "error":
            return _block("error", record["message"])
        case "end":
            return _block("end", f"exit {record['exit_code']}, {_tokens(record)}")
    return None


def fenced(text: str, language: str) -> str:
    """A Markdown code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def as_markdown(records: Iterable[Record]) -> str:
    parts = []
    for record in records:
        match record["type"]:
            case "start":
                parts.append("## Request\n\n" + textwrap.indent(record["request"], "> ", lambda _: True))
            case "interjection":
                parts.append(textwrap.indent(record["text"], "> ", lambda _: True))
            case "reply" if record["text"]:
                parts.append(record["text"])
            case "proposal":
                parts.append(fenced(record["cmd"].rstrip(), "bash"))
            case "result":
                if output := record["stdout"] + record["stderr"]:
                    parts.append(fenced(output.rstrip(), "text"))
                if record["exit_code"] != 0:
                    code = "" if record["exit_code"] is None else f", exit {record['exit_code']}"
                    parts.append(f"*{record['error'] or record['status']}{code}*")
            case "error":
                parts.append(f"**Error:** {record['message']}")
    return "\n\n".join(parts) + "\n"


def as_script(records: Iterable[Record]) -> str:
    """The commands that ran to their end, in order, each in the folder where it ran."""
    lines, folder, started = ["#!/usr/bin/env bash"], None, None
    for record in records:
        if record["type"] == "running":
            started = record
        elif record["type"] == "result" and started and started["id"] == record["id"]:
            if record["status"] == "ran":
                if started["cwd"] != folder:
                    lines.append(f"cd -- {shlex.quote(started['cwd'])} || exit")
                if record["exit_code"]:
                    lines.append(f"# This one ended with status {record['exit_code']}.")
                lines.append(started["cmd"].rstrip("\n") + "\n")
                folder = record["cwd"]
            started = None
    return "\n".join(lines)
