"""All that release 78643c3 stored opens whole. Both sides are driven through the command line alone."""

import json
import os
import subprocess

import pytest
from effects.trees import picture, sh
from support.endpoint import ScriptedEndpoint, assert_every_call_has_one_result, run
from support.processes import eventually
from support.program import bash_agent, json_lines

pytestmark = pytest.mark.usefixtures("plain_loop")
ALL = ("--approve", "all", "--no-preview")


def kill_when_it_makes(file, *argv):
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        eventually(file.exists, 60)
        process.kill()
        return process.stdout.read()


def test_a_conversation_with_its_cut_notes_and_shell_state(first_release, endpoint, terminal, work):
    setup = "mkdir s; cd s; export K=7; hi() { echo yo; }; alias h=hi; umask 077"
    endpoint.play(run(setup), "First answer.", "The summary.", run("touch made"), "Second answer.")
    user = terminal(*ALL, "--loop", "plain", program=first_release)
    user.ask("first request").shows("First answer.").ask("/compact").shows("Compacted")
    assert user.ask("second request").shows("Second answer.").ask("/undo").shows("Undid").quit() == 0
    last_sent = endpoint.requests[-1]["messages"][1:]

    endpoint.play(run("echo $K; h; umask; pwd"), "Third answer.")
    assert bash_agent("-c", "-p", "third request", *ALL, "--loop", "agent").stdout == "Third answer.\n"
    messages = endpoint.requests[-1]["messages"]
    assert_every_call_has_one_result(messages)
    assert [each["role"] for each in messages[1 : len(last_sent) + 1]] == [each["role"] for each in last_sent]
    sent = json.dumps(messages)
    assert all(text in sent for text in ("The summary.", "second request", "Second answer.", "I used undo"))
    assert "umask 077" not in sent
    assert endpoint.results()[-1]["stdout"] == f"7\nyo\n0077\n{work}/s\n"
    assert "first request" in bash_agent("history").stdout
    assert "umask 077" in bash_agent("trace", "last").stdout


def test_its_conversation_can_be_rewound(first_release, endpoint, terminal):
    endpoint.play("First answer.", "Second answer.", "Third answer.")
    for request in (("-p", "first"), ("-c", "-p", "second")):
        bash_agent(*request, "--loop", "plain", program=first_release)
    user = terminal("-c", "--loop", "plain").ask("/rewind")
    assert (
        user.until(lambda: user.cursor_line.endswith("second")).enter("").shows("Third answer.").quit() == 0
    )
    assert [each["content"] for each in endpoint.requests[-1]["messages"][1:]] == [
        "first",
        "First answer.",
        "second",
    ]


def test_grants_and_typed_lines(first_release, endpoint, terminal, work):
    (work / "gen").write_text("#!/bin/sh\necho made-it\n")
    (work / "gen").chmod(0o755)
    endpoint.play(run("./gen"), "Over.")
    verdict = lambda: json.loads(bash_agent("check", "--json", "./gen").stdout)["verdict"]  # noqa: E731
    assert verdict() == "unlisted"
    user = terminal("--loop", "plain", program=first_release).ask("générer").answer("a").shows("Over.")
    assert user.ask("/grants keep 1").shows("for good").quit() == 0

    assert verdict() == "confirm"
    user = terminal().prompt().send("\x1b[A").shows("/grants keep 1").send("\x1b[A").shows("générer")
    user.send("\x15").enter("/grants").shows("for good")
    user.until(lambda: "/gen" in "".join(user.lines).partition("for good")[2])  # a long path wraps


def test_remembered_choices(first_release, terminal, work):
    server = ScriptedEndpoint().play("First.", "Second.", "Third.", "Fourth.")
    server.pages["/v1/models"] = {"data": [{"id": "the-model"}]}
    try:
        user = terminal("--loop", "plain", program=first_release).shows("[1/2/3]").enter("2").shows("URL:")
        assert user.enter(server.url).ask("hi").shows("First.").quit() == 0
        assert bash_agent("-p", "hi").stdout == "Second.\n" and server.requests[1]["model"] == "the-model"

        # This spelling reaches the test's own server, but is not known for loopback, so it needs consent.
        url, env = server.url.replace("127.0.0.1", "127.1"), {"NO_PROXY": "*"}
        (work / ".env").write_text(f"BASH_AGENT_BASE_URL={url}\nBASH_AGENT_MODEL=m\n")
        user = terminal("--loop", "plain", program=first_release, env=env).answer("y")
        assert user.ask("hi").shows("Third.").quit() == 0
        assert bash_agent("-p", "hi", env=env).stdout == "Fourth.\n" and server.requests[3]["model"] == "m"
    finally:
        server.close()


def test_a_config_file(first_release, endpoint, config, work, monkeypatch):
    for name in ("BASH_AGENT_BASE_URL", "BASH_AGENT_MODEL"):
        monkeypatch.delenv(name)
    config.write_text(f"""
        version = 1
        approve = "reads"
        deny = ["touch"]
        undo_megabytes = 50
        undo_days = 3
        tools = ["calc"]
        profile = "work"
        [profiles.work]
        base_url = "{endpoint.url}"
        model = "from-the-profile"
        temperature = 0.25
        api_key_env = "WORK_KEY"
        [custom_tools.count_matches]
        description = "Count the lines of a file that hold a word."
        parameters = {{ word = "The word", file = "The path" }}
        command = "grep -cF -e {{word}} -- {{file}}"
    """)

    def behaviour(**options):
        endpoint.play(run("echo hi"), run("touch x"), "Done.")
        done = bash_agent("-p", "go", "--json", env={"WORK_KEY": "a-work-key"}, **options)
        statuses = [event["status"] for event in json_lines(done.stdout) if event["type"] == "result"]
        request, key = endpoint.requests[-1], endpoint.headers[-1]["Authorization"]
        tools = sorted(tool["function"]["name"] for tool in request["tools"])
        return statuses, tools, request["model"], request["temperature"], key

    then = behaviour(program=first_release)
    assert then[0] == ["ran", "denied"] and "count_matches" in then[1]
    assert behaviour() == then


def test_an_undo_store_with_done_undone_and_crashed_steps(first_release, work, tmp_path):
    sh("echo a > a; seq 30000 > big; mkdir d; echo c > d/c; ln -s d link", work)
    pictures = [picture(work)]
    for cmd in ("rm big; chmod 600 a", "mv d e; echo x >> a", "rm -r e link"):
        assert bash_agent("run", "--yes", cmd, program=first_release).returncode == 0
        pictures.append(picture(work))
    assert bash_agent("undo", program=first_release).returncode == 0
    (crashed := tmp_path / "crashed").mkdir()
    os.chdir(crashed)
    sh("seq 30000 > big", crashed)
    before_crash = picture(crashed)
    cmd = "rm big; touch started; sleep 60"
    kill_when_it_makes(crashed / "started", first_release, "run", "--yes", "--no-preview", cmd)

    assert bash_agent("undo").returncode == 0 and picture(crashed) == before_crash
    os.chdir(work)
    listed = bash_agent("changes").stdout
    assert all(text in listed for text in ("rm big", "mv d e", "(undone) rm -r e link"))
    assert bash_agent("redo").returncode == 0 and picture(work) == pictures[3]
    for expected in pictures[2::-1]:
        assert bash_agent("undo").returncode == 0 and picture(work) == expected
    assert bash_agent("undo").returncode == 1


def test_a_batch_journal(first_release, endpoint, work, tmp_path):
    requests = [json.dumps({"id": name, "request": name}) for name in ("finished", "in flight", "waiting")]
    (file := tmp_path / "batch.jsonl").write_text("\n".join(requests))
    endpoint.play("One.", run("touch started; sleep 60"))
    options = ("batch", str(file), "--jobs", "1", "--loop", "plain", *ALL)
    assert [
        each["id"] for each in json_lines(kill_when_it_makes(work / "started", first_release, *options))
    ] == ["finished"]

    endpoint.play("Three.")
    results = {each["id"]: each for each in json_lines(bash_agent(*options).stdout)}
    assert {name: each["exit_code"] for name, each in results.items()} == {"in flight": 130, "waiting": 0}
    assert results["waiting"]["answer"] == "Three." and len(endpoint.requests) == 3
