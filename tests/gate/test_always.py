"""After the answer `a`, or with `trust`, the same command runs with no question."""

import pytest

from bash_agent import Answer, Settings
from bash_agent.app.session import Session


@pytest.fixture
def tools(work, tmp_path, monkeypatch):
    """Stand-ins, so that nothing is fetched."""
    folder = tmp_path / "tools"
    folder.mkdir()
    for path in (work / "my tool", folder / "curl", folder / "pytest"):
        path.write_text("#!/bin/sh\necho done\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


@pytest.mark.usefixtures("tools")
@pytest.mark.parametrize("cmd", ['"./my tool" | head', "curl -s http://localhost:1/a", "pytest"])
def test_the_same_command_is_not_asked_about_again(cmd):
    questions = []
    with Session(Settings(), ask=lambda question: questions.append(question) or Answer("always")) as session:
        assert [session.execute(cmd).stdout for _ in range(2)] == ["done\n"] * 2
    assert len(questions) == 1


@pytest.mark.usefixtures("tools")
def test_a_project_grant_outlasts_the_conversation_and_is_kept_outside_the_project(work):
    with Session(Settings()) as session:
        judge = session.gate.judge
        assert "this project: pytest" in judge.remember(judge.command("pytest -q").grants, for_project=True)
    for workspace, status in [(work, "ran"), (work.parent, "declined")]:
        with Session(Settings(workspace=workspace)) as session:
            assert session.execute("pytest").status == status
    assert [path.name for path in work.iterdir()] == ["my tool"]


@pytest.mark.usefixtures("tools")
def test_trust_needs_nobody_to_ask():
    with Session(Settings(trust=["pytest"])) as session:
        assert [session.execute(cmd).status for cmd in ("pytest -q", "pytest; rm x")] == ["ran", "declined"]


def test_words_that_hold_a_secret_are_not_offered(work, monkeypatch):
    monkeypatch.setenv("NPM_TOKEN", "f3a91c07d2b84e55")
    with Session(Settings()) as session:
        offers = [
            session.gate.judge.command(f"npm --otp={otp} publish").grants for otp in ("1", "$NPM_TOKEN")
        ]
    assert [len(offer) for offer in offers] == [1, 0]
