import pytest

from bash_agent.shell.bash import Bash

WIDE = "中文字".encode()
OUTPUTS = {
    "gbk": ("中文\n".encode("gbk"), True),
    "a last byte": (b"caf\xe9", True),
    "in the part that only the file holds": (b"a" * 99_999 + b"\xe9" + b"a" * 99_999, True),
    "at the end of a long output": (b"a" * 5_000_000 + b"\xe9\n", True),
    "a real U+FFFD": ("\ufffd\n".encode(), False),
    "cut by head -c": (WIDE[:7], False),
    "cut by us": (WIDE * 600_000, False),
}


@pytest.mark.parametrize("kind", OUTPUTS)
def test_only_output_that_is_not_utf8_gets_a_note(work, kind):
    content, noted = OUTPUTS[kind]
    (work / "f").write_bytes(content)
    with Bash() as bash:
        for cmd in ("cat f", "cat f >&2"):
            assert ["not UTF-8" in note for note in bash.run(cmd).advice] == [True] * noted
