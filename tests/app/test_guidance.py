"""Skills and subfolders' instructions, as the model gets them."""

import json

import pytest
from support.endpoint import run
from support.program import bash_agent

LONG = "\n".join(f'Rule {n}: say "so" in every café.' for n in range(600))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def sent(endpoint):
    """All text of the latest request, with results decoded."""
    texts = [each["content"] or "" for each in endpoint.requests[-1]["messages"]]
    return "\n".join(
        "\n".join(map(str, json.loads(text).values())) if text.startswith('{"') else text for text in texts
    )


@pytest.mark.parametrize("read", ["cat {}", "head -n 5 {}", "cd $(dirname {}) && cat SKILL.md"])
def test_a_long_skill_is_whole_also_after_a_summary_and_a_resume(chat, endpoint, work, read):
    path = write(work / ".claude/skills/long/SKILL.md", f"---\ndescription: Long.\n---\n{LONG}\n")
    endpoint.play(run(read.format(path)), "Read.", "A summary.", "Next.", "Again.")
    conversation = chat(approve="reads", context_window=16_000)
    conversation.turn("go")
    assert len(LONG) > 20_000 and sent(endpoint).count(LONG) == 1
    conversation.compact()
    conversation.turn("next")
    assert "A summary." in sent(endpoint) and sent(endpoint).count(LONG) == 1
    conversation.close()
    chat(resume="last").turn("again")
    assert sent(endpoint).count(LONG) == 1


def test_a_skill_stays_while_old_output_is_cut(chat, endpoint, work):
    path = write(work / ".agents/skills/long/SKILL.md", f"---\ndescription: Long.\n---\n{LONG}\n")
    replies = iter([run(f"cat {path}"), *(run(f"seq {n} 9000") for n in range(8)), "Done."])
    endpoint.play(lambda request: next(replies) if request.get("tools") else "A summary.")
    conversation = chat(approve="reads", context_window=24_000)
    assert conversation.turn("go").answer == "Done."
    assert conversation.record.cut.limits and sent(endpoint).count(LONG) == 1


def test_a_script_can_start_a_skill_unless_it_is_only_for_the_model(endpoint, work, plain_loop):
    write(work / ".agents/skills/a/SKILL.md", "---\ndescription: A.\n---\nBody of a.")
    write(work / ".agents/skills/b/SKILL.md", "---\ndescription: B.\nuser-invocable: false\n---\nBody of b.")
    endpoint.play("One.", "Two.")
    assert bash_agent("-p", "/a now").returncode == 0 and "Body of a." in sent(endpoint)
    assert bash_agent("-p", "/b now").returncode == 0 and "Body of b." not in sent(endpoint)


@pytest.mark.parametrize(
    "cmd", ["cat 'pkg/my api/a.py'", "cd pkg/my*", 'for f in p*/m*/a.py; do echo 2 > "$f"; done']
)
def test_a_subfolders_file_comes_once_when_work_goes_there(chat, endpoint, work, cmd):
    write(work / "AGENTS.md", "Root rule.")
    write(work / "pkg/AGENTS.md", "Outer rule.")
    write(work / "pkg/my api/CLAUDE.md", "Inner rule. @style.md")
    write(work / "pkg/my api/style.md", "Style rule.")
    write(work / "pkg/my api/a.py", "1")
    write(work / "other/AGENTS.md", "Other rule.")
    endpoint.play(run("ls"), run(cmd), run(f"ls {work}/pkg"), "Done.", "A summary.", "Next.")
    conversation = chat(approve="all")
    conversation.turn("go")
    assert "Outer rule" not in json.dumps(endpoint.requests[1])
    assert "Style rule" in json.dumps(endpoint.requests[2])
    for _ in range(2):
        counts = [
            sent(endpoint).count(f"{name} rule") for name in ("Root", "Outer", "Inner", "Style", "Other")
        ]
        assert counts == [1, 1, 1, 1, 0]
        if not conversation.record.cut.start:
            conversation.compact()
            conversation.turn("next")


def test_only_the_projects_own_subfolders_count_and_secrets_are_masked(chat, endpoint, work, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "k9Xq72Lm0Zp4Wd81")
    write(work / "node_modules/x/AGENTS.md", "Foreign rule.")
    write(work.parent / "beside/AGENTS.md", "Foreign rule.")
    (work / "link").symlink_to("../beside")
    write(work / "odd/AGENTS.md", "\0")
    write(work / "own/AGENTS.md", "Own rule: k9Xq72Lm0Zp4Wd81")
    endpoint.play(run("ls node_modules/x ../beside link odd own", "ls odd"), "Done.")
    conversation = chat(approve="all")
    conversation.turn("go")
    assert "Own rule" in sent(endpoint) and "Foreign" not in sent(endpoint) and "k9Xq" not in sent(endpoint)
    notices = [each["text"] for each in conversation.record.saved("notice")]
    assert notices == [
        "The model is given own/AGENTS.md.",
        "Ignored odd/AGENTS.md: it is UTF-16 or binary; save it as UTF-8.",
    ]


def test_a_rewound_request_takes_its_instructions_along(chat, endpoint, work):
    write(work / "pkg/AGENTS.md", "Outer rule.")
    endpoint.play("One.", "Two.")
    conversation = chat()
    turn = conversation.turn("look at @pkg/a.py")
    conversation.rewind([turn.trace_id], undo=0, took_files=False)
    conversation.turn("and now @pkg/b.py")
    assert sent(endpoint).count("Outer rule") == 1 and "a.py" not in sent(endpoint)
