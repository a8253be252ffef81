"""What an answer shows can be copied as it was written."""

import io
import random
import re

import pytest
from rich.console import Console

from bash_agent.ui.markdown import AnswerText

LONG = "find . -name '*.log' -mtime +30 -not -path './node_modules/*' -print0 | xargs -0 gzip --verbose"
PATH = "/srv/" + "a-long-folder/" * 8 + "file.txt"


def shown(text, width=40, **options):
    console = Console(file=io.StringIO(), width=width, force_terminal=True, soft_wrap=True)
    console.print(AnswerText(text, **options))
    return re.sub(r"\x1b\[[\d;]*m", "", console.file.getvalue())


@pytest.mark.parametrize(
    "frame",
    ["```bash\n{}\n```", "```nonesuch\n{}\n```", "1. Run:\n   ```\n   {}\n   ```", "- ```\n  {}\n  ```"],
)
def test_a_line_of_code_stays_one_line_at_the_margin(frame):
    assert LONG in shown(frame.format(LONG)).split("\n")


def test_code_keeps_its_tabs_indents_and_empty_lines():
    code = "all:\n\techo a\n\n    b"
    assert f"\n{code}\n" in shown(f"> Try:\n>\n> ```make\n> {code.replace(chr(10), chr(10) + '> ')}\n> ```")


@pytest.mark.parametrize("frame", ["{}", "Some words come before {} and after.", "- one\n  - see {}, then"])
@pytest.mark.parametrize("written", [f"`{LONG}`", "`git commit -m 'two  spaces'`", PATH, f"[it](file{PATH})"])
def test_inline_code_and_long_words_are_not_broken(frame, written):
    assert written.strip("`").removeprefix("[it]") in shown(frame.format(written))


@pytest.mark.parametrize(
    "name",
    [
        *("__pycache__", "__init__.py", "pkg/__main__.py", "_private_", "my_file_name", "___x___"),
        *("src/*/test/*.py", "**/a/**/b", "2*3*4", "*.tar.*z", "-name '*old*'", "rm *a*.txt"),
        *(r"-exec rm {} \;", r"\\server\share", r"a\.b\$", "<file>"),
    ],
)
def test_a_name_in_prose_is_not_markup(name):
    assert shown(f"Look at {name} now.", 80) == f"Look at {name} now.\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("8000.", "8000"),
        ("The count:\n\n17)", "The count: 17"),
        ("- 42.", "• 42"),
        ("3. import os\n120. import re", "3 import os 120 import re"),
        ("[ERROR]: full", "[ERROR]: full"),
    ],
)
def test_what_only_looks_like_a_list_or_a_link_keeps_its_words(text, words):
    assert shown(text).split() == words.split()


def test_markup_is_still_markup():
    text = "**Note:** *this*, _and that_, **.git**. 这是**重点**。***Both*** a\\_b &amp; [c](d)"
    assert shown(text, 80) == "Note: this, and that, .git. 这是重点。Both a_b & c (d)\n"


def test_any_text_is_drawn_with_nothing_of_ours_in_it_and_fits_while_it_streams():
    rng = random.Random(7)
    pieces = [
        *"*_`\\>|\n\n  \t看\ufdd0\ufdd1\ufdd2",
        "**",
        "```\n",
        "- ",
        "1. ",
        "# ",
        "![a\\_](b)",
        "word",
        PATH,
    ]
    for _ in range(300):
        text, width = "".join(rng.choices(pieces, k=25)), rng.choice([4, 20, 60])
        assert not set(shown(text, width)) & set("\ufdd0\ufdd1\ufdd2"), text
        assert max(map(len, shown(text, width, last_lines=9).split("\n"))) <= width, text
