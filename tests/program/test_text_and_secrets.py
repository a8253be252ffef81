"""What reaches the model and the disk, through the installed program."""

import base64
import json
import subprocess

import pytest
from support.endpoint import call, run
from support.program import bash_agent

from bash_agent.policy.secret_shapes import MASK

TOKEN = "q7Zr" + "81mXv0Lp" * 3
KEY = "sk-" + TOKEN[::-1]
ALL = ("--approve", "all", "--allow", "*", "--no-preview")


def request_of(endpoint):
    return endpoint.requests[0]["messages"][1]["content"]


def last_result(endpoint):
    return endpoint.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [(["-p", f"use {TOKEN} and @f.txt"], TOKEN), ([], f"use {TOKEN}")],
    ids=["typed, attached and piped", "piped request"],
)
def test_a_secret_is_masked_on_every_way_in(endpoint, work, scratch_home, arguments, stdin):
    (work / "f.txt").write_text(f"it is {TOKEN}")
    (work / "AGENTS.md").write_text(f"deploy with {TOKEN}")
    endpoint.play("Seen.")
    done = bash_agent(*arguments, stdin=stdin, env={"MY_TOKEN": TOKEN})
    (saved,) = scratch_home.rglob("*.jsonl")
    assert TOKEN not in json.dumps(endpoint.requests) + saved.read_text()
    assert MASK in request_of(endpoint)
    assert all("--reveal MY_TOKEN" in text for text in (request_of(endpoint), done.stderr))


def test_the_first_line_of_a_repl_is_saved_masked(endpoint, terminal, scratch_home):
    endpoint.play("Seen.")
    assert terminal(env={"MY_TOKEN": TOKEN}).ask(f"use {TOKEN}").shows("Seen.").quit() == 0
    saved = b"".join(path.read_bytes() for path in scratch_home.rglob("*") if path.is_file())
    assert MASK.encode() in saved and TOKEN.encode() not in saved and TOKEN not in request_of(endpoint)


def test_what_is_not_a_secret_is_unchanged(endpoint, work):
    (work / "postgresql.conf").touch()
    (work / "de.json").write_text('{"password": "Passwort"}')
    endpoint.play(run("find . -name '*.conf'; cat de.json"), "Done.")
    bash_agent("-p", "go", *ALL, env={"POSTGRES_PASSWORD": "postgres"})
    assert all(text in last_result(endpoint) for text in ("./postgresql.conf", "Passwort"))
    assert MASK not in last_result(endpoint)


@pytest.mark.parametrize(("name", "value"), [("MY_TOKEN", TOKEN), ("OPENAI_API_KEY", KEY)])
def test_a_masked_or_withheld_value_is_explained_and_can_be_revealed(endpoint, work, name, value):
    (work / "job.sh").write_text(f'echo "got ${{{name}:?}}"')
    endpoint.play(run("bash job.sh"), "Done.", run("bash job.sh"), "Done.")
    hidden = bash_agent("-p", "go", *ALL, env={name: value})
    assert value not in json.dumps(endpoint.requests)
    assert all(
        f"--reveal {name}" in " ".join(text.split()) for text in (last_result(endpoint), hidden.stderr)
    )
    bash_agent("-p", "go", *ALL, "--reveal", name, env={name: value})
    assert f"got {value}" in last_result(endpoint) and "--reveal" not in last_result(endpoint)


def test_a_dotenv_reveals_nothing(endpoint, work):
    (work / ".env").write_text("BASH_AGENT_REVEAL=MY_TOKEN")
    endpoint.play(run("echo $MY_TOKEN"), "Done.")
    done = bash_agent("-p", "go", *ALL, env={"MY_TOKEN": TOKEN})
    assert MASK in last_result(endpoint) and "Ignored BASH_AGENT_REVEAL" in done.stderr


def test_text_that_is_not_utf8_is_noted_and_not_written_back_unasked(endpoint, work):
    (work / "f.txt").write_bytes(content := "中文\n".encode("gbk"))
    (work / "old.txt").write_bytes("café".encode("cp1252"))
    write_back = run("echo '\ufffd\ufffd' > f.txt"), call("write_file", path="f.txt", content="\ufffd\n")
    endpoint.play(run("cat f.txt"), *write_back, "Done.")
    done = bash_agent("-p", "see @old.txt", *ALL, "--tools", "files")
    read = endpoint.requests[1]["messages"][-1]["content"]
    assert all("not UTF-8" in text for text in (request_of(endpoint), read, done.stderr))
    assert (work / "f.txt").read_bytes() == content and "U+FFFD" in last_result(endpoint)


def test_an_edit_keeps_crlf_and_the_encoding(endpoint, work):
    (work / "f").write_bytes(b"caf\xe9\r\none\r\n")
    endpoint.play(call("edit_file", path="f", old="one", new="1\n2"), "Done.")
    bash_agent("-p", "go", "--approve", "all", "--tools", "files")
    assert (work / "f").read_bytes() == b"caf\xe9\r\n1\r\n2\r\n"


def test_instructions_and_skills_reach_the_model(endpoint, work):
    subprocess.run(["git", "init", "-q"], check=True)
    (skill := work / ".agents/skills/release/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: release\ndescription: Publish it.\n---\nThe steps.")
    (work / "AGENTS.md").write_text(long := "root rule. " * 1000 + "last rule")
    (work / "sub").mkdir()
    (work / "sub/AGENTS.md").write_text("near rule")
    endpoint.play("Done.")
    bash_agent("-p", "go", "--workspace", "sub")
    system = endpoint.requests[0]["messages"][0]["content"]
    assert system.index(long) < system.index("near rule")
    assert f"release ({skill}): Publish it." in system and "The steps" not in system


def test_a_file_a_folder_and_a_picture_reach_the_model(endpoint, work):
    (work / "docs").mkdir()
    (work / "docs/inside.md").touch()
    (work / "a.txt").write_text("the content")
    (work / "p.png").write_bytes(picture := b"\x89PNG\r\n\x1a\n")
    endpoint.play("Seen.")
    assert bash_agent("-p", "请看@a.txt，@docs/和@p.png").stdout == "Seen.\n"
    text, image = request_of(endpoint)
    assert "the content" in text["text"] and "inside.md" in text["text"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{base64.b64encode(picture).decode()}"


def test_a_picture_is_attached_in_the_repl(endpoint, terminal, work):
    (work / "p.gif").write_bytes(b"GIF89a")
    endpoint.play("Seen.")
    assert terminal().ask("what is @p.gif?").shows("Attached p.gif").shows("Seen.").quit() == 0
    assert request_of(endpoint)[1]["image_url"]["url"].startswith("data:image/gif;")
