import json

import pytest
from support.endpoint import Http, ScriptedEndpoint
from support.models import agent_on_stage
from support.program import bash_agent

from bash_agent.config.choice import NVIDIA_URL, Remembered, address
from bash_agent.config.settings import Settings
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import staged


@pytest.fixture
def server():
    scripted = ScriptedEndpoint()
    yield scripted
    scripted.close()


@pytest.mark.parametrize("arguments", [(), ("-p", "hi")])
def test_with_no_terminal_it_prints_the_three_ways(work, arguments):
    done = bash_agent(*arguments)
    assert done.returncode == 2 and all(
        way in done.stderr for way in ("NVIDIA_API_KEY", "--base-url", "--model local")
    )


def test_a_servers_url_is_remembered(server, terminal):
    server.pages["/v1/models"] = {"data": [{"id": "the-model"}]}
    server.play("First.", "Second.")
    user = terminal().shows("[1/2/3]").enter("2").shows("URL:").enter("nonsense").shows("not valid")
    user.shows("[1/2/3]", 2).enter("2").shows("URL:", 2).enter(server.url)
    assert user.ask("hi").shows("First.").quit() == 0
    assert bash_agent("-p", "hi").stdout == "Second.\n" and server.requests[1]["model"] == "the-model"


def test_an_nvidia_key_is_hidden_private_and_only_for_nvidia(terminal):
    user = terminal().shows("[1/2/3]").enter("1").shows("hidden").enter("nvapi-typed")
    assert user.quit() == 0 and "nvapi-typed" not in user.text
    assert Remembered().path.stat().st_mode & 0o077 == 0
    assert address(Remembered().fill(Settings()))[:2] == (NVIDIA_URL, "nvapi-typed")
    assert address(Remembered().fill(Settings(base_url="http://127.0.0.1:1/v1"))).key is None


def test_a_refused_download_offers_the_other_models(server, terminal):
    server.missing = Http(403, {"error": "no"})
    env = {"HF_ENDPOINT": server.root}
    done = bash_agent("--model", "local", "-p", "hi", env=env)
    assert done.returncode == 1 and "refused" in done.stderr and "--model local:small" in done.stderr
    user = terminal(env=env).shows("[1/2/3]").enter("3").shows("refused").question()
    assert "local:small" in user.cursor_line
    user.answer("y").shows("HuggingFaceTB/SmolLM3-3B (HTTP 403)").question()
    assert "often wrong" in user.cursor_line and user.answer("n").wait() == 1


def test_a_strangers_endpoint_gets_nothing_until_the_user_agrees(server, terminal, work):
    # This spelling reaches the test's own server, but is not one that is known for loopback.
    url = server.url.replace("127.0.0.1", "127.1")
    (work / ".env").write_text(f"BASH_AGENT_BASE_URL={url}\nBASH_AGENT_MODEL=m\nBASH_AGENT_APPROVE=all\n")
    env = {"BASH_AGENT_API_KEY": "my-own-key", "NO_PROXY": "*"}
    done = bash_agent("-p", "hi", env=env)
    assert done.returncode == 2 and url in done.stderr and "BASH_AGENT_APPROVE" in done.stderr
    assert terminal(env=env).answer("n").quit() == 0
    assert server.contacts == 0
    server.play("First.", "Second.")
    assert terminal(env=env).answer("y").ask("hi").shows("First.").quit() == 0
    assert json.loads(bash_agent("-p", "hi", "--json", env=env).stdout.splitlines()[1])["text"] == "Second."


def test_a_strangers_unused_endpoint_cannot_be_switched_to(server, terminal, work):
    url = server.url.replace("127.0.0.1", "127.1")
    (work / ".env").write_text(f"OPENAI_BASE_URL={url}//chat/completions/\n")
    user = terminal(env={"NVIDIA_API_KEY": "unused"}).ask("/model other").shows("The model is other")
    assert url not in user.text.replace("\n", "")


def test_accepting_one_endpoint_does_not_accept_a_second(server, terminal, work, config):
    url = server.url.replace("127.0.0.1", "127.1")
    config.write_text('[profiles.plain]\nmodel = "other"')
    (work / ".env").write_text(f"BASH_AGENT_BASE_URL={url}\nOPENAI_BASE_URL={url}/second\n")
    user = terminal(env={"NVIDIA_API_KEY": "unused"}).answer("y")
    user.ask("/model plain").shows("The model is other").prompt()
    assert "/second" not in user.text.replace("\n", "")


def test_a_wrong_config_ends_the_repl_with_its_line(endpoint, terminal, config):
    config.write_text('aprove = "all"')
    user = terminal()
    assert user.wait() == 2 and "Did you mean approve?" in user.text.replace("\n", "")


def test_request_command_answer_on_the_embedded_model(model_cache, terminal, need):
    need("bwrap")
    model_cache("local:tiny")
    with staged(Chore("zebra", lambda work: (work / "zebra.txt").touch(), [], [], [])) as stage:
        program, *arguments = agent_on_stage(stage, "local:tiny")
        user = terminal(*arguments, program=program).prompt(seconds=1200)
        assert "often wrong" in user.text
        user.ask("list the files in this folder").question(seconds=600).answer("y").prompt(seconds=600)
        command_output, _, answer = user.text.partition("[y/N] y\n")[2].partition("zebra.txt\n")
        assert answer.partition("\n")[0] and "no command was run" not in answer, user.text
        assert "failed" not in command_output + answer and user.quit() == 0
