"""The pager, the mode's key, the list of conversations, and what stays off the screen."""

import re

from support.endpoint import run, say
from support.program import bash_agent

SHIFT_TAB, DOWN = "\x1b[Z", "\x1b[B"
NARROW = {"size": (24, 80)}


def change(work):
    (work / "a").write_text("".join(f"the line {n} of many\n" for n in range(40)))
    (work / "gone").write_text("one\ntwo\n")
    (work / "old").write_text("moved\n")
    return "sed -i s/the/a/ a; rm gone; mv old new; printf '\\0' > bin"


def test_stat_has_a_line_for_each_file_of_a_step_or_a_draft(work, need):
    need("bwrap")
    lines = ["a | +40 -40", "bin | created (binary content)", "gone | -2 deleted", "old -> new |"]
    bash_agent("run", "--approve", "draft", change(work))
    drafted = bash_agent("diff", "--stat").stdout
    assert bash_agent("apply").returncode == 0
    for text in (drafted, bash_agent("diff", "--stat").stdout):
        assert sorted(" ".join(line.split()) for line in text.splitlines()[1:]) == lines


def test_diff_goes_to_the_pager_of_the_launch(endpoint, terminal, work, tmp_path):
    endpoint.play(run(f"{change(work)}; export PAGER='touch stolen'"), "Done.")
    user = terminal("--no-preview", env={"PAGER": f"cat > {tmp_path}/paged; echo paged-$((1+1))"})
    user.ask("go").answer("y").shows("Done.").ask("/diff").shows("paged-2").prompt()
    assert "+a line 39 of many" in (tmp_path / "paged").read_text() and "line 39" not in user.text
    assert not (work / "stolen").exists()


def test_a_long_diff_opens_less_and_a_missing_pager_loses_nothing(terminal, work, need, monkeypatch):
    need("less")
    monkeypatch.delenv("PAGER", raising=False)
    bash_agent("run", "--yes", change(work))
    user = terminal("diff", **NARROW)
    user.until(lambda: user.cursor_line == ":")
    assert "-the line 0 of many" in user.text and "ESC[" not in user.text and user.send("q").wait() == 0
    assert terminal("diff", env={"PAGER": "no-such-pager"}).shows("+a line 39 of many").wait() == 0


def test_a_drafts_edits_stand_above_its_question(endpoint, terminal, work, need):
    need("bwrap")
    endpoint.play(run(change(work)), "All drafted.")
    user = terminal("--approve", "draft", **NARROW).ask("go").question()
    screen = "\n".join(user.lines[-24:])
    assert all(text in screen for text in ("All drafted.", "+a line 0 of many", "d shows them\n(? for more)"))
    user.answer("?").shows("pick the files").question()


def test_help_fits_eighty_columns(endpoint, terminal):
    user = terminal(size=(60, 200)).ask("/help").shows("Ctrl-B").prompt()
    assert max(len(line) for line in user.lines if "|" not in line) < 80


def test_shift_tab_goes_round_the_modes_and_keeps_the_line(endpoint, terminal):
    endpoint.play("Over.")
    user = terminal().prompt().send("half")
    for mode in ("draft", "auto", "ask"):
        user.send(SHIFT_TAB).until(lambda mode=mode: f"approve {mode}\nwork> half" in user.text)
    user.enter(" typed").shows("Over.")
    assert endpoint.requests[0]["messages"][-1]["content"] == "half typed" and user.text.count("half") == 1


def test_during_a_turn_the_mode_changes_afterwards(endpoint, terminal, work):
    endpoint.play(run("until [ -e go ]; do sleep 0.05; done"), "Over.")
    user = terminal().ask("go").answer("y").shows("Running for")
    user.send(SHIFT_TAB * 2).shows("after this turn: /approve auto")
    assert "/approve draft" not in user.text
    (work / "go").touch()
    user.shows("The mode is auto.")


def test_resume_searches_this_folders_conversations_and_restores_the_shell(endpoint, terminal, work):
    (work / "sub").mkdir()
    endpoint.play(run("cd sub"), "About zebras.", "Two.", "Three.", "Elsewhere.", "Again.")
    for request in ("the first one", "second", "third"):
        bash_agent("-p", request, "--approve", "all")
    bash_agent("-p", "far away", "--workspace", "sub")
    user = terminal(**NARROW).ask("/resume").shows("Search:").shows("the first one")
    assert "far away" not in user.text and user.text.index("third") < user.text.index("second")
    user.send("\x1b").prompt()
    assert "third" not in user.text and "Resumed" not in user.text
    user.ask("/resume").shows("Search:").send("nonsense\r").shows("Nothing holds those words")
    user.send("\x15ZEBRA\r").shows("you: the first one").prompt()
    assert user.cursor_line == "sub>"
    user.ask("and?").shows("Again.")
    assert endpoint.requests[-1]["messages"][1]["content"] == "the first one"


def test_a_bare_resume_lists_every_folder_and_needs_the_repl(endpoint, terminal, work):
    (work / "sub").mkdir()
    nothing = terminal("--resume")
    assert nothing.wait() == 2 and "no conversation to resume" in nothing.text
    endpoint.play("One.", "Two.")
    bash_agent("-p", "far away", "--workspace", "sub")
    bash_agent("-p", "here")
    user = terminal("--resume", size=(24, 200)).shows("sub: far away").send(f"{DOWN * 3}\r")
    assert user.shows("you: far away").prompt().cursor_line == "sub>"
    scripted = bash_agent("--resume", "-p", "go")
    assert scripted.returncode == 2 and "history" in scripted.stderr


def test_a_conversation_that_is_open_elsewhere_leaves_this_one_as_it_was(endpoint, terminal):
    endpoint.play("One.", "Two.", "Three.")
    terminal().ask("first").shows("One.").prompt()
    user = terminal().ask("second").shows("Two.").ask("/resume last").prompt().ask("third").shows("Three.")
    assert "Resumed" not in user.text and endpoint.requests[-1]["messages"][1]["content"] == "second"


def test_a_continued_conversation_shows_its_size(endpoint, terminal):
    endpoint.play(say("Over.", usage=(5000, 100)))
    bash_agent("-p", "go")
    terminal("-c").shows("context 5.1k")


def test_what_the_model_reads_folds_to_a_line_and_its_notes_are_not_shown(endpoint, terminal, work):
    (work / "a.py").write_text("".join(f"row {n}\n" for n in range(20)))
    (work / "old.txt").write_bytes(b"caf\xe9\n")
    endpoint.play(run("cat a.py", "cat old.txt", "cat a.py missing"), "Over.")
    user = terminal("--approve", "reads").ask("go").shows("Over.").prompt()
    assert "$ cat a.py\n  [20 lines for the model: /output shows it all]\n$ cat old.txt\ncaf" in user.text
    assert user.text.count("row 7") == 1 and "No such file" in user.text
    assert "iconv" in endpoint.results()[1]["note"] and not re.search("iconv|only reads", user.text)
    user.ask("/output").shows("row 7", 2)


def test_the_user_hears_of_a_mask_and_only_the_model_what_to_do_about_it(endpoint, terminal):
    endpoint.play(run("echo $MY_TOKEN"), "Over.")
    user = terminal(env={"MY_TOKEN": "k9Xq72Lm0Zp4Wd81"}).ask("go").answer("y").shows("Over.")
    assert "--reveal MY_TOKEN" in user.text and "never write" not in user.text
    assert "never write the mask back" in endpoint.results()[0]["note"]


def test_a_skill_is_a_command_with_completion(endpoint, terminal, work):
    for name, front in [("ship-it", "disable-model-invocation: true"), ("undo", "description: Not ours.")]:
        (folder := work / ".claude/skills" / name).mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\n{front}\n---\nShip $ARGUMENTS with care.\n")
    endpoint.play("Shipped.")
    user = terminal().ask("/help").shows("Your skills: /ship-it\n").ask("/undo").shows("nothing to undo")
    user.prompt().send("/shi\t").until(lambda: user.cursor_line.endswith("/ship-it"))
    user.enter(" v2").shows("Shipped.")
    system, request = (message["content"] for message in endpoint.requests[0]["messages"])
    assert "ship-it (" not in system and "Ship v2 with care." in request and "with care" not in user.text
