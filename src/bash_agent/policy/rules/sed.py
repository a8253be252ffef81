"""sed only reads if its script has no `w` or `e`, which takes parsing the script to know."""

import os
import re

from bash_agent.policy.arguments import NUMBER, Arg
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Rule, script_text

_OPTIONS = Options(
    "nErsuze:",
    "quiet silent regexp-extended separate unbuffered null-data expression= posix debug sandbox",
    {"-i -I --in-place": "edits files in place", "-f --file": "runs a script that the guard cannot see"},
)
_UNCLEAR = "has a script that the guard cannot follow"
_LINE_ADDRESS = r"[0-9]+(~[0-9]+)?|\$|[+~][0-9]+"
_BRACKET = r"\[\^?+\]?+(?>\[:\w+:\]|\[(?![:.=])|[^\]\[\n])*+\]"


class _NotReadOnlyError(Exception):
    """Its message says why the script may do more than read."""


class _Script:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self.files: list[str] = []

    def check(self) -> None:
        while self._take(r"[\s;]*") is not None and self._at < len(self._text):
            if self._address() and self._take(r"[ \t]*,[ \t]*") and not self._address():
                raise _NotReadOnlyError(_UNCLEAR)
            self._take(r"[ \t]*(![ \t]*)*")
            self._command(self._take(r"(?s).") or "")

    def _take(self, pattern: str) -> str | None:
        match = re.compile(pattern).match(self._text, self._at)
        if match:
            self._at = match.end()
        return match[0] if match else None

    def _address(self) -> bool:
        if opening := self._take(r"/|\\[^\\\n]"):
            self._delimited(opening[-1], is_regex=True)
            self._take("[IM]*")
            return True
        return bool(self._take(_LINE_ADDRESS))

    def _delimited(self, delimiter: str, *, is_regex: bool) -> None:
        while (character := self._take(r"(?s)\\.|.")) != delimiter:
            if character is None or character == "\n":
                raise _NotReadOnlyError(_UNCLEAR)
            if character == "[" and is_regex:
                self._at -= 1
                bracket = self._take(_BRACKET)
                # Some versions end the expression at a delimiter inside brackets, and read on from there.
                rest = self._text[self._at - len(bracket or "") :]
                if bracket is None or (delimiter in bracket and re.search(r"[wWe]", rest)):
                    raise _NotReadOnlyError(_UNCLEAR)

    def _command(self, letter: str) -> None:
        if letter in ("s", "y"):
            delimiter = self._take(r"[^\\\n\[\]\x80-\U0010ffff]")
            if delimiter is None:
                raise _NotReadOnlyError(_UNCLEAR)
            self._delimited(delimiter, is_regex=letter == "s")
            self._delimited(delimiter, is_regex=False)
            self._take(r"[gpiImM0-9 \t]*")
            letter = self._take("[we]") or "p"
        if letter in ("w", "W"):
            raise _NotReadOnlyError("writes a file with its w command")
        if letter == "e":
            raise _NotReadOnlyError("runs a command with its e command")
        if letter in ("a", "i", "c"):
            # The next line is read as commands too, since versions differ on whether it is text.
            if not self._take(r"[ \t]*\\\n[^\n\\]*(?=\n|$)"):
                self._take(r"[^\n]*")
        elif letter == "#":
            self._take(r"[^\n]*")
        elif letter in ("r", "R"):
            self.files.append((self._take(r"[^\n]*") or "").strip())
        elif letter in (":", "b", "t", "T"):
            self._take(r"[ \t]*[\w.-]*")
            self._end_of_command()
        elif letter and letter in "}=dDgGhHnNpPxzFlqQ":
            self._take(r"[ \t]*[0-9]*")
            self._end_of_command()
        elif letter != "{":
            raise _NotReadOnlyError(_UNCLEAR)

    def _end_of_command(self) -> None:
        if self._take(r"[ \t]*(?=[;\n}#]|$)") is None:
            raise _NotReadOnlyError(_UNCLEAR)


def _sed(call: Call) -> None:
    parsed = _OPTIONS.check(call)
    scripts, files = parsed.values("-e --expression"), parsed.operands
    if not scripts:
        scripts, files = files[:1], files[1:]
    elif files and call.args.index(files[0]) < next(
        i for i, a in enumerate(call.args) if re.match(r"-\w*e|--e", a.text)
    ):
        call.ask("sed may take its first file for the script")
    call.shows(files)
    if any(option in ("-i", "--in-place") for option in parsed.doubts):
        call.changes([file for file in files if call.scope.finds(file.text, os.path.isfile)], follow=False)
    if parsed.doubts:
        return
    texts = [script_text(script) for script in scripts]
    if None in texts:
        call.ask("the script of sed cannot be checked before it runs")
        return
    # A number from a variable may be empty, and must not be the delimiter.
    joined = "\n".join(script.text for script in scripts)
    try:
        if re.search(rf"[sy\\]{NUMBER}", joined):
            raise _NotReadOnlyError(_UNCLEAR)
        script = _Script(joined.replace(NUMBER, "1"))
        script.check()
    except _NotReadOnlyError as error:
        call.ask(f"sed {error}")
    else:
        call.shows([Arg(name) for name in script.files])


RULES: dict[str, Rule] = {"sed": _sed}
