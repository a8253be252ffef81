"""Plays a turn at a terminal and with `--json`, and compares all that came out with its recording."""

import json
import operator
import os
import re
import shutil
import tempfile
from itertools import takewhile
from pathlib import Path

import pytest
from effects.trees import sh
from support.program import bash_agent
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

GIT = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "n", "EMAIL": "e@example.com", "DATE": "2020-01-01T12:00Z"}.items()
}
# What differs from one run or machine to the next.
VARYING = {
    r"(?m)^System: .*": "System: (this machine's)",
    r" Drive interactive programs with tmux [^.]*\.": "",
    r"Today is \w+ [\d-]+": "Today is (today)",
    r"\b\d{8}-[0-9a-f]{8}\b": "(conversation-id)",
    r'(?<="trace_id": ")\w+': "(trace)",
    r"(?<=--restore )\w+": "(kept)",
    r"[A-Z][a-z]{2} \d\d \d\d:\d\d": "(date, time)",
    r"(?<=store holds )\S+ \w+": "(size)",
    r"/tmp/bash-agent-\w+": "/tmp/bash-agent-(random)",
    r'(, {"kind": "\w+", "path": ".git/[^"]+", "role": "git"})+': ", (more of git's own files)",
}


class Recording(SingleFileSnapshotExtension):
    file_extension, _write_mode = "txt", WriteMode.TEXT


def sent(requests):
    """Each request, less what it repeats of the one before."""
    lines, fields, messages = [], {}, []
    for number, request in enumerate(requests, 1):
        earlier_fields, earlier = fields, messages
        fields = dict(request)
        messages = fields.pop("messages")
        repeated = sum(takewhile(bool, map(operator.eq, earlier, messages)))
        lines.append(f"--- request {number}, with {repeated} earlier messages")
        if fields != earlier_fields:
            lines.append(json.dumps(fields, ensure_ascii=False))
        for message in map(dict, messages[repeated:]):
            role, content = message.pop("role"), message.pop("content", None)
            lines.append(f"[{role}] {json.dumps(message, ensure_ascii=False) if message else ''}".rstrip())
            lines += [content] if content else []
    return "\n".join(lines)


@pytest.fixture
def home(monkeypatch):
    """Its path has the same length in every run, so that lines wrap alike."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="") as folder:
        monkeypatch.setenv("HOME", folder)
        yield Path(folder)


@pytest.fixture
def default_loop(plain_loop, monkeypatch):
    """A recording holds under every loop, so a few turns do for this slower one."""
    monkeypatch.delenv("BASH_AGENT_LOOP")


@pytest.fixture
def turn(endpoint, terminal, home, snapshot, need, monkeypatch, plain_loop):
    need("bwrap", "git")
    monkeypatch.delenv("TMPDIR", raising=False)
    for name, value in {**GIT, "PATH": "/usr/bin:/bin"}.items():
        monkeypatch.setenv(name, value)

    def begin(files, replies):
        for entry in home.iterdir():
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        (home / "work").mkdir()
        os.chdir(home / "work")
        sh(f"umask 022; {files}", ".")
        endpoint.play(*replies).requests.clear()

    def turn(request, replies, *, files="", options=(), answers=(), then=(), unattended=("--approve", "all")):
        """`then` is entered at the prompt afterwards. `unattended` stands in for `answers` with `--json`."""
        begin(files, replies)
        user = terminal(*options, size=(50, 80)).ask(request)
        for answer in answers:
            user.answer(answer)
        for line in then:
            user.ask(line)
        assert user.prompt().send("\x04").wait() == 0
        parts = {"The screen": user.text, "What the model is sent": sent(endpoint.requests)}

        begin(files, replies)
        done = bash_agent("-p", request, "--json", *unattended, *options)
        parts[f"--json, which exits with {done.returncode}"] = done.stdout + done.stderr

        text = "\n\n".join(f"=== {title}\n{part.rstrip()}" for title, part in parts.items()) + "\n"
        text = text.replace(str(home), "/var/tmp/the-home")
        text = re.sub(rf"(?<=[:/]){endpoint.port}\b", "(port)", text)
        calls = [*dict.fromkeys(re.findall(r"call_\d+", text))]
        text = re.sub(r"call_\d+", lambda call: f"call_{calls.index(call[0]) + 1}", text)
        for pattern, fixed in VARYING.items():
            text = re.sub(pattern, fixed, text)
        assert text == snapshot(extension_class=Recording)

    return turn
