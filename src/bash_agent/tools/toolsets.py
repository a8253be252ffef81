"""Optional toolsets and custom tools. As bash commands, they work on every target and can be undone."""

import posixpath
import re
from shlex import quote
from typing import Any

from bash_agent.changes.diffs import sketch
from bash_agent.config.values import Config, CustomTool
from bash_agent.errors import UsageError
from bash_agent.shell.state import path_word
from bash_agent.tools.calculator import calculate
from bash_agent.tools.registry import BASH, Arguments, Parameter, Tool, ToolError


def _path(path: str) -> str:
    if not path:
        raise ToolError("The path is empty.")
    return path_word(path)


def _text(text: str) -> str:
    """A CR is spelled out, since the guard distrusts a command that holds a raw one."""
    return quote(text).replace("\r", r"'$'\r''")


def _write_file(arguments: Arguments) -> str:
    """Models write LF, so a file that had CRLF gets it again, unless the content has a CR of its own."""
    path, content = _path(arguments["path"]), arguments["content"]
    folder = posixpath.dirname(arguments["path"])
    make = f"mkdir -p {_path(folder)} && " if folder else ""
    if "\n" not in content or "\r" in content:
        return f"{make}printf %s {_text(content)} > {path}"
    return rf"""{make}(
text={_text(content)}
LC_ALL=C
[ -f {path} ] && read -r -n 9999 line < {path} && [[ $line == *$'\r' ]] &&
  text=${{text//$'\n'/$'\r\n'}} && echo 'keeping the CRLF line ends'
printf %s "$text" > {path}
)"""


def _edit_file(arguments: Arguments) -> str:
    """Works on bytes, so the rest of the file stays as it is in any encoding.

    The new text gets CRLF if the line that it starts in has it; a last line with no end follows the others.
    """
    if not arguments["old"]:
        raise ToolError("The old text is empty. Use write_file to create a file.")
    path = _path(arguments["path"])
    return rf"""(
old={_text(arguments["old"])}
new={_text(arguments["new"])}
LC_ALL=C lf=$'\n' crlf=$'\r\n'
[ -f {path} ] || {{ echo 'no such file' >&2; exit 1; }}
IFS= read -r -d '' text < {path} && {{ echo 'not a text file' >&2; exit 1; }}
case $text in *"${{old//$lf/$crlf}}"*) old=${{old//$lf/$crlf}};; esac
case $text in *"$old"*) before=${{text%%"$old"*}};; *) echo 'old text not found' >&2; exit 1;; esac
rest=${{text:${{#before}}}}
case ${{rest:1}} in *"$old"*) echo 'old text occurs more than once' >&2; exit 1;; esac
case $rest in *$lf*) line=${{rest%%$lf*}}$lf;; *) line=$before;; esac
case $line in *$crlf*) new=${{new//$crlf/$lf}}; new=${{new//$lf/$crlf}};; esac
printf %s "$before$new${{rest:${{#old}}}}" > {path}
)"""


def _time(stdout: str) -> dict[str, Any]:
    stamp, weekday, zone, seconds = stdout.split()
    return {"time": f"{stamp[:-2]}:{stamp[-2:]}", "weekday": weekday, "timezone": zone, "unix": int(seconds)}


def _disk(stdout: str) -> dict[str, Any]:
    row = re.search(r"(?m)^(.+?)\s+(\d+)\s+(\d+)\s+(-?\d+)\s+(\d+)%\s+(.+)$", stdout)
    if not row:
        raise ValueError(stdout)
    sizes = zip(("total_bytes", "used_bytes", "free_bytes"), row.group(2, 3, 4), strict=True)
    usage = {name: int(kilobytes) * 1024 for name, kilobytes in sizes}
    return {"filesystem": row[1], "mount": row[6], **usage, "used_percent": int(row[5])}


def _recent_logs(arguments: Arguments) -> str:
    service, lines = arguments["service"], arguments.get("lines", 50)
    if not 1 <= lines <= 10_000:
        raise ToolError("lines must be from 1 to 10000.")
    if "/" in service or service.endswith(".log") or not service:
        return f"tail -n {lines} {_path(service)}"
    files = [f"/var/log/{service}.log", f"/var/log/{service}/error.log", f"/var/log/{service}"]
    missing = f"no journal entries or readable log file for {service}; give the file's path as the service"
    return " ||\n".join(
        [
            f"journalctl -q --no-pager -n {lines} {quote(f'--unit={service}')} 2>/dev/null | grep .",
            *(f"tail -n {lines} {quote(file)} 2>/dev/null" for file in files),
            f"{{ echo {quote(missing)} >&2; false; }}",
        ]
    )


_PATH = {"path": Parameter()}
TOOLSETS = {
    "files": [
        Tool("read_file", "Read a text file.", _PATH, lambda given: f"cat {_path(given['path'])}"),
        Tool(
            "write_file",
            "Create or replace a file.",
            _PATH | {"content": Parameter()},
            _write_file,
            shown=lambda given: (f"write {given['path']}", sketch("", given["content"])),
        ),
        Tool(
            "edit_file",
            "Replace a piece of text that occurs exactly once in a file.",
            _PATH | {"old": Parameter("The exact text to replace"), "new": Parameter()},
            _edit_file,
            shown=lambda given: (f"edit {given['path']}", sketch(given["old"], given["new"])),
        ),
    ],
    "ops": [
        Tool(
            "get_current_time",
            "The date and time.",
            {},
            lambda _: "date '+%Y-%m-%dT%H:%M:%S%z %A %Z %s'",
            _time,
        ),
        Tool(
            "check_disk_usage",
            "Size and free space of the disk that holds a path.",
            _PATH,
            lambda given: f"df -Pk {_path(given['path'])}",
            _disk,
        ),
        Tool(
            "read_recent_logs",
            "The latest lines of a service's journal or log file.",
            {
                "service": Parameter("A service, or a log file's path"),
                "lines": Parameter("", "integer", False),
            },
            _recent_logs,
            lambda stdout: {"lines": stdout.splitlines()},
        ),
    ],
    "calc": [
        Tool(
            "calculate",
            "Evaluate arithmetic such as (2**10 + sqrt(2)) / 3.",
            {"expression": Parameter()},
            compute=lambda given: {"result": calculate(given["expression"])},
        )
    ],
}


def tools_for(settings: Config) -> dict[str, Tool]:
    tools = {
        tool.name: tool for tool in [BASH, *(each for name in settings.tools for each in TOOLSETS[name])]
    }
    for name, definition in settings.custom_tools.items():
        if name in tools:
            raise UsageError(
                f"config.toml: custom_tools.{name}: a built-in tool has this name. Choose another."
            )
        tools[name] = custom_tool(name, definition)
    return tools


_TOKEN = re.compile(r"""\$\{\w+\}|\{\w+\}|\$[({\['"]|<<|\(\(|\[\[|\\|(?<!\S)\#|.""", re.DOTALL)
# After these, quoting works differently, or a value may be evaluated.
_UNSAFE_BARE = {"`", "${", "$[", "$'", '$"', "<<", "((", "[[", "#"}
_UNSAFE_IN_DOUBLE_QUOTES = {"`", "${", "$[", "$("}


def custom_tool(name: str, definition: CustomTool) -> Tool:
    """A tool from the config: a command with `{name}` placeholders."""
    try:
        pieces = _split_template(definition)
    except ValueError as error:
        raise UsageError(f"config.toml: custom_tools.{name}.command: {error}") from None

    def command(arguments: Arguments) -> str:
        # Quoted even when plain, so that a value cannot become a keyword or an assignment.
        quoted = {key: "'" + str(value).replace("'", "'\\''") + "'" for key, value in arguments.items()}
        return "".join(text + (quote + quoted[key] + quote if key else "") for text, key, quote in pieces)

    parameters = {key: Parameter(description) for key, description in definition.parameters.items()}
    return Tool(name, definition.description, parameters, command)


def _split_template(definition: CustomTool) -> list[tuple[str, str, str]]:
    """Fixed text, the placeholder after it, and the quote that must be closed around the value."""
    template, pieces = definition.command, []
    quote, unsafe, start, at = "", "", 0, 0
    while token := _TOKEN.match(template, at):
        word, at = token[0], token.end()
        if word[:1] == "{" and word[1:-1] in definition.parameters:
            if unsafe:
                raise ValueError(
                    f"{word} comes after {unsafe}, where it cannot be quoted. Begin with x={word};"
                )
            pieces.append((template[start : token.start()], word[1:-1], quote))
            start = at
        elif quote and word.endswith(quote):
            quote = ""
        elif quote != "'" and word == "\\":
            at += 1
        elif (quote == '"' and word in _UNSAFE_IN_DOUBLE_QUOTES) or (not quote and word in _UNSAFE_BARE):
            unsafe = word
        elif not quote and word == "$(" and template.startswith("(", at):
            unsafe = "$(("
        elif not quote and word in "'\"":
            quote = word
    if unused := definition.parameters.keys() - {key for _, key, _ in pieces}:
        raise ValueError(f"it does not use {{{min(unused)}}}. Add it, or remove the parameter.")
    return [*pieces, (template[start:], "", "")]
