import base64
import os
import random

import pytest

from bash_agent import Settings
from bash_agent.app.session import Session
from bash_agent.errors import UsageError
from bash_agent.frontend.attachments import LISTING_BYTES, MAX_IMAGE_BYTES, attach_mentioned, find_mentions

PICTURES = {
    "png": b"\x89PNG\r\n\x1a\n",
    "jpeg": b"\xff\xd8\xff\xe0",
    "gif": b"GIF89a",
    "webp": b"RIFF\n\0\0\0WEBP",
}


@pytest.fixture
def files(work):
    (work / "docs").mkdir()
    for name in ("a.txt", "b.txt", "my notes.txt", "报告.txt", "example.com", "icon@2x.txt", "docs/x.md"):
        (work / name).write_text(name)
    return str(work)


@pytest.fixture
def attach(work):
    events = []
    with Session(Settings(), emit=events.append) as session:

        def attach(request):
            return attach_mentioned(request, session)

        attach.notices = lambda: [event.text for event in events]
        yield attach


@pytest.mark.parametrize(
    ("request_", "names"),
    [
        ("请看@a.txt", ["a.txt"]),
        ("@a.txt，然后总结", ["a.txt"]),
        ("比较@a.txt和@报告.txt的区别。", ["a.txt", "报告.txt"]),
        ("「@a.txt」を見て、@b.txt를", ["a.txt", "b.txt"]),
        ("(@a.txt), @b.txt's and @a.txt...", ["a.txt", "b.txt"]),
        ("@a.txt,@b.txt", ["a.txt", "b.txt"]),
        ('@"my notes.txt" @icon@2x.txt', ["my notes.txt", "icon@2x.txt"]),
        ("@my\\ notes.txt? @“报告.txt”", ["my notes.txt", "报告.txt"]),
        ("@docs. @docs/里有什么", ["docs", "docs/"]),
        ("me@example.com josé@example.com 张三@qq.com git@a.txt @alice @... a @ b", []),
    ],
)
def test_mentions(files, request_, names):
    assert find_mentions(request_, files) == [(name, f"{files}/{name}") for name in names]


@pytest.mark.parametrize("name", ["a.txt.bak", "docs/说明.md", "docs.old", "c.txt", "gone/"])
def test_a_missing_file_is_reported_and_no_other_is_taken_for_it(files, name):
    assert find_mentions(f"请看@{name}，好吗", files) == [(name, None)]


@pytest.mark.parametrize(
    "pasted",
    [
        'File "cli.py", line 3\n    @click.option("--x")\nTypeError',
        "why does @app.get('/') fail?",
        "what is @pytest.fixture for?",
        "fix this:\n@celery.task\ndef f(): ...",
        "npm i @types/node @angular/core",
    ],
)
def test_pasted_code_names_no_missing_file(files, pasted):
    assert find_mentions(pasted, files) == []


def test_any_text_names_only_what_exists(files):
    rng, pieces = random.Random(4), [*"@@@ \"'.，/\\~\0\n看\udcff", "a.txt", "docs", "x" * 300]
    found = [each for _ in range(3000) for each in find_mentions("".join(rng.choices(pieces, k=8)), files)]
    paths = [path for _, path in found if path]
    assert len(paths) > 50 and all(map(os.path.exists, paths))


@pytest.mark.parametrize("name", ["docs", "docs/"])
def test_a_folder_gives_its_names_and_no_content(files, work, attach, name):
    (work / "docs/.git/objects").mkdir(parents=True)
    (work / "docs/sub").mkdir()
    (work / "docs/sub/two\nlines").touch()
    (work / "docs/up").symlink_to("..")
    assert attach(f"@{name}").text.splitlines()[3:-1] == ["$'sub/two\\nlines', up, x.md"]


def test_a_long_listing_keeps_the_top_level(work, attach):
    (work / "d/a").mkdir(parents=True)
    for name in ["z", *(f"a/{number:040}" for number in range(500))]:
        (work / "d" / name).touch()
    (names,) = attach("@d").text.splitlines()[3:-1]
    assert len(names) < LISTING_BYTES + 100 and "z" in names.split(", ") and "more" in names


@pytest.mark.parametrize("kind", PICTURES)
def test_a_picture_is_sent_as_the_type_it_really_is(work, attach, kind):
    (work / "Shot.JPG").write_bytes(PICTURES[kind])
    text, images = attach("what is @Shot.JPG?")
    assert images == (f"data:image/{kind};base64,{base64.b64encode(PICTURES[kind]).decode()}",)
    assert "'Shot.JPG'>\nImage 1 " in text


@pytest.mark.parametrize(
    ("start", "size", "cause"),
    [(PICTURES["png"], MAX_IMAGE_BYTES + 1, "over 5 MB"), (b"<html>", 9, "not a PNG")],
)
def test_a_bad_picture_stops_the_request(files, work, attach, start, size, cause):
    (work / "p.png").write_bytes(start.ljust(size))
    with pytest.raises(UsageError, match=cause):
        attach("@a.txt @p.png")
    assert attach.notices() == []


def test_model_and_user_hear_that_a_file_is_not_utf8(work, attach):
    (work / "old.txt").write_bytes("café".encode("cp1252"))
    (work / "new.txt").write_text("café \ufffd")
    os.mkfifo(work / "pipe.txt")
    assert "UTF-8" not in attach("@new.txt @pipe.txt").text
    assert "caf\ufffd\n[old.txt is not UTF-8" in attach("@old.txt").text
    assert ["not UTF-8" in notice for notice in attach.notices()] == [False, False, False, True]
