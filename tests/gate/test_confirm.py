import json
import os

import pytest
from support.endpoint import run
from support.words import remarks

from bash_agent import Answer, Settings
from bash_agent.app.session import Session

pytestmark = pytest.mark.usefixtures("work")
READS, WRITES, UNLISTED, DENIED = "ls | wc -l", "touch made", "sh -c 'touch made'", "touch made; shred x"


class User:
    def __init__(self, *answers):
        self.answers, self.questions = [Answer(*each.split(" ", 1)) for each in answers], []

    def __call__(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    @property
    def told(self):
        return "; ".join(remarks(self.questions[-1].proposal.effect))


def execute(user, *commands, **options):
    events = []
    with Session(Settings(deny=["shred"], **options), ask=user, emit=events.append) as session:
        results = [session.execute(cmd) for cmd in commands]
    execute.notices = [event.text for event in events if type(event).__name__ == "Notice"]
    return results[0] if len(results) == 1 else results


@pytest.mark.parametrize(
    ("mode", "unasked"),
    [("ask", []), ("reads", [READS]), ("safe", [READS, WRITES]), ("all", [READS, WRITES])],
)
def test_what_each_mode_runs_when_nobody_can_be_asked(need, mode, unasked):
    need("bwrap")
    commands = [READS, WRITES, UNLISTED, DENIED]
    expected = ["ran" if cmd in unasked else "denied" if cmd == DENIED else "declined" for cmd in commands]
    assert [result.status for result in execute(None, *commands, approve=mode)] == expected
    assert os.path.exists("made") == (WRITES in unasked)


def test_a_denied_command_is_never_asked_about():
    user = User()
    assert execute(user, DENIED).for_model().keys() == {"error"} and user.questions == []


def test_yes_does_not_run_an_unlisted_program_but_once_and_always_do():
    user = User("yes", "once", "always")
    assert [result.status for result in execute(user, *["perl x.pl"] * 4)] == [
        "declined",
        "ran",
        "ran",
        "ran",
    ]
    assert [question.verdict for question in user.questions] == ["unlisted"] * 3


def test_allow_and_strict():
    assert execute(None, "perl -e 1", approve="all", allow=["perl"]).status == "ran"
    results = execute(None, "perl -e 1", "echo $HOME", "echo a", approve="all", strict=True)
    assert [result.status for result in results] == ["denied", "denied", "ran"]


def test_an_edited_command_is_judged_again():
    assert execute(User(f"edit {DENIED}"), "ls").status == "denied"
    result = execute(User("edit echo edited", "yes"), "ls")
    assert result.stdout == "edited\n" and "echo edited" in result.for_model()["note"]


def test_always_stops_the_questions_for_one_kind_but_never_for_deleting(work):
    user = User("always", "always", "no")
    results = execute(user, "mkdir a", "mkdir b", "rm -r a", "rm -r b")
    assert [question.cmd for question in user.questions] == ["mkdir a", "rm -r a", "rm -r b"]
    assert results[-1].status == "declined" and os.listdir(work) == ["b"]


def test_a_carried_function_changes_the_verdict():
    user = User("yes", "no")
    assert execute(user, "ls() { touch made; }", "ls", approve="reads")[1].status == "declined"


@pytest.mark.parametrize("declaration", ["declare -i n=0", "declare -n n=PATH"])
def test_a_carried_attribute_changes_the_verdict(declaration):
    assert execute(User("yes", "no"), declaration, "n=$(cat f)", approve="reads")[1].status == "declined"


@pytest.mark.parametrize(
    "path", ["~/.config/bash-agent/remembered.toml", "~/.local/share/bash-agent/undo/a/store.db"]
)
def test_the_agents_own_secret_files_are_not_read_unasked(path):
    assert execute(None, f"cat {path}", approve="reads").status == "declined"


@pytest.mark.also_as_root
def test_a_misjudged_command_meets_the_kernel_wall(work, need):
    need("ps")
    with Session(Settings(approve="reads")) as session:
        harmless = session.judge("ls")
        if not session.gate.confinement.read_only:
            pytest.skip("this kernel has no Landlock")
        session.gate.judge.command = lambda _: harmless
        assert session.execute("touch made").exit_code == 1 and os.listdir(work) == []
        seen = session.execute("ls -ldn / | cut -d' ' -f3; ps -o pid= -p 1").stdout.split()
        assert seen == [str(os.stat("/").st_uid), "1"]


def test_removing_the_home_folder_is_judged_by_the_resolved_path():
    with Session(Settings(approve="all")) as session:
        session.execute("D=~")
        assert session.judge('rm -r "$D"').verdict == "denied"


def test_safe_asks_about_whatever_it_cannot_confine_or_undo(need, work, scratch_home):
    need("bwrap", "git")
    (work / "big").write_bytes(os.urandom(3_000_000))
    (work / ".env").write_text("A=1")
    commands = [
        "touch ~/outside",
        "echo x > big",
        "git fetch",
        "cp .env copy",
        "export PATH=/x:$PATH",
    ]
    assert {result.status for result in execute(None, *commands, approve="safe", undo_megabytes=1)} == {
        "declined"
    }
    assert execute(None, WRITES, approve="safe", undo=False).status == "declined"
    assert sorted(os.listdir(work)) == [".env", "big"] and not (scratch_home / "outside").exists()


def test_the_sandbox_confines_an_approved_command(need, work, scratch_home):
    need("bwrap")
    user = User("yes")
    execute(user, "touch inside ~/outside", sandbox=True)
    assert os.listdir(work) == ["inside"] and not (scratch_home / "outside").exists()
    assert "outside the workspace will be refused" in user.told


@pytest.mark.also_as_root
def test_the_question_is_truthful_about_undo(need, work):
    need("bwrap")
    (work / "big").write_bytes(os.urandom(3_000_000))
    user = User(*["no"] * 4)
    execute(user, WRITES)
    assert user.told == "can be undone"
    execute(user, "rm big", undo_megabytes=1)
    assert user.told == "can be undone"
    execute(user, WRITES, undo=False)
    assert "cannot be undone" in user.told
    execute(user, UNLISTED, preview=False)
    assert user.told == "no preview; undo covers only files"


def test_an_unlisted_command_is_rehearsed_and_for_longer_on_request(need, work):
    need("bwrap")
    user = User("preview", "no")
    execute(user, "sh -c 'sleep 0.5; touch made'", preview_seconds=0.4)
    assert [question.changes for question in user.questions] == [[], [{"kind": "created", "path": "made"}]]
    assert [question.proposal.can_preview for question in user.questions] == [True, False]
    assert os.listdir(work) == []


def test_a_rehearsal_leaves_no_state_and_no_output(need):
    need("bwrap")
    declined, after = execute(
        User("no", "yes"), "cd /; export R=1; echo seen | rev; touch ~/x", "echo $R $PWD"
    )
    assert "nees" not in json.dumps(declined.for_model()) and after.stdout == f"{os.getcwd()}\n"


def test_secrets_reach_neither_the_model_nor_the_disk(endpoint, chat, work, scratch_home, monkeypatch):
    secrets = ["own-key-8f3a1c9d7e", "sk-proj-" + "Ab3d" * 8, "hunter2-Xy77", "s3cr3t-of-no-shape"]
    monkeypatch.setenv("BASH_AGENT_API_KEY", secrets[0])
    monkeypatch.setenv("COPY", secrets[0])
    monkeypatch.setenv("OPENAI_API_KEY", secrets[1])
    (work / "app.env").write_text(f"DB_PASSWORD={secrets[2]}\ncommit={'a1b2' * 10}\n")
    (work / "t").write_text(secrets[3])
    commands = [
        "cat app.env",
        "echo $OPENAI_API_KEY; env | rev",
        "export MY_TOKEN=$(cat t); echo $MY_TOKEN",
        "touch $MY_TOKEN",
    ]
    endpoint.play(run(*commands, "seq 4000; cat app.env; seq 4000"), "done")
    conversation = chat(max_output=12_000)
    conversation.turn("show")
    files = [*scratch_home.rglob("*.jsonl"), *conversation.session.bash.scratch.glob("output-*")]
    seen = json.dumps(endpoint.requests) + "".join(path.read_text() for path in files)
    assert [secret for secret in secrets if secret in seen or secret[::-1] in seen] == []
    assert len(files) == 2 and "a1b2" * 10 in seen and "DB_PASSWORD=" in seen
    masked = endpoint.results()[0]["stdout"]
    assert conversation.session.execute(f"cat > app.env <<'EOF'\n{masked}EOF").status == "denied"
