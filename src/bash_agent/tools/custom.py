"""Tools that the user defines in the config, as a command with `{name}` placeholders."""

import re

from bash_agent.config.values import CustomTool
from bash_agent.errors import UsageError
from bash_agent.tools.registry import Arguments, Parameter, Tool

_TOKEN = re.compile(r"""\$\{\w+\}|\{\w+\}|\$[({\['"]|<<|\(\(|\[\[|\\|(?<!\S)\#|.""", re.DOTALL)
# After these, quoting works differently, or a value may be evaluated.
_UNSAFE_BARE = {"`", "${", "$[", "$'", '$"', "<<", "((", "[[", "#"}
_UNSAFE_IN_DOUBLE_QUOTES = {"`", "${", "$[", "$("}


def custom_tool(name: str, definition: CustomTool) -> Tool:
    try:
        pieces = _split(definition)
    except ValueError as error:
        raise UsageError(f"config.toml: custom_tools.{name}.command: {error}") from None

    def command(arguments: Arguments) -> str:
        # Quoted even when plain, so that a value cannot become a keyword or an assignment.
        quoted = {key: "'" + str(value).replace("'", "'\\''") + "'" for key, value in arguments.items()}
        return "".join(text + (quote + quoted[key] + quote if key else "") for text, key, quote in pieces)

    parameters = {key: Parameter(description) for key, description in definition.parameters.items()}
    return Tool(name, definition.description, parameters, command)


def _split(definition: CustomTool) -> list[tuple[str, str, str]]:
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
        elif word in (_UNSAFE_IN_DOUBLE_QUOTES if quote == '"' else () if quote else _UNSAFE_BARE):
            unsafe = word
        elif not quote and word == "$(" and template.startswith("(", at):
            unsafe = "$(("
        elif not quote and word in "'\"":
            quote = word
    if unused := definition.parameters.keys() - {key for _, key, _ in pieces}:
        raise ValueError(f"it does not use {{{min(unused)}}}. Add it, or remove the parameter.")
    return [*pieces, (template[start:], "", "")]
