"""What a question shows before any key is pressed, and how a turn ends."""

import io

import pytest
from support.endpoint import call, run
from support.program import bash_agent

from bash_agent.config.values import Config
from bash_agent.core import Caveat, Change, Effect
from bash_agent.events import Foreseen, Proposed, Start
from bash_agent.ui.call_view import CallView
from bash_agent.ui.screen import Screen

NARROW = {"size": (50, 80)}


def colours(user):
    return {cell.fg for row in user.screen.buffer.values() for cell in row.values()}


def test_a_small_edit_shows_its_diff_and_the_turn_its_way_back(endpoint, terminal, work, need):
    need("bwrap")
    (work / "a.py").write_text("def add(a, b):\n    return a - b\n")
    endpoint.play(run("sed -i s/-/+/ a.py"), "Fixed.")
    user = terminal(**NARROW).ask("fix").question()
    start = user.lines.index("$ sed -i s/-/+/ a.py")
    assert user.lines[start + 1 : start + 6] == [
        "  modifies 1 file     a.py",
        "  can be undone",
        "    1  def add(a, b):",
        "    2 -    return a - b",
        "    2 +    return a + b",
    ]
    assert "red" not in colours(user)
    user.answer("y").shows("modified 1 file     a.py\n/diff shows it, /undo turn takes it back")


def test_a_large_edit_fills_the_screen_and_says_how_much(endpoint, terminal, work, need):
    need("bwrap")
    (work / "n").write_text("".join(f"the line {n} of many\n" for n in range(300)))
    endpoint.play(run("sed -i s/the/a/ n"), "No.")
    user = terminal(**NARROW).ask("go").question()
    screen = user.lines[-50:]
    assert "$ sed -i s/the/a/ n" in screen[:2] and "     8 +a line 7 of many" in screen
    assert user.text.endswith("300 lines added, 300 removed in all; d shows them\n(? for more) Run it? [y/N]")
    user.answer("d").shows("-the line 77 of many")


def test_a_long_script_is_whole_and_each_files_diff_stands_above_the_question(endpoint, terminal, work, need):
    need("bwrap")
    for name in "abcde":
        (work / name).write_text("".join(f"old {n} in a line of {name}\n" for n in range(9)))
    script = [*(f"# step {n}" for n in range(64)), "sed -i s/old/new/ a b c d e"]
    endpoint.play(run("\n".join(script)), "No.")
    user = terminal(size=(24, 80)).ask("go").question()
    screen = "\n".join(user.lines[-24:])
    assert all(f" {line}\n" in user.text for line in script) and "modifies 5 files" in screen
    assert all(f"{old} 0 in a line of {name}" in screen for name in "abcde" for old in ("-old", "+new"))
    assert user.cursor_line.endswith("Run all 65 lines above? [y/N]")


@pytest.mark.parametrize("ending", ["true", "false", "sleep 60"])
@pytest.mark.parametrize("mode", ["ask", "reads"])
def test_a_test_run_takes_three_lines_and_the_rest_is_behind_a_key(
    endpoint, terminal, work, need, ending, mode
):
    need("bwrap")
    caches = "mkdir -p .pytest_cache tests/__pycache__; touch .pytest_cache/a tests/__pycache__/a.pyc"
    (work / "tests").mkdir()
    (work / "check").write_text(f"#!/bin/sh\n{caches}; {ending}\n")
    (work / "check").chmod(0o755)
    endpoint.play(run("./check"), "No.")
    env = {"BASH_AGENT_PREVIEW_SECONDS": "2"} if "sleep" in ending else {}
    user = terminal("--approve", mode, env=env, **NARROW).ask("go").question()
    command, summary, _ = user.text.partition("> go\n")[2].split("\n")
    assert command == "$ ./check"
    assert {"true": "can be undone", "false": "exit with code 1"}.get(ending, "incomplete") in summary
    user.answer("?").shows("./check is not on the allowlist").shows("  e   edit").question()


def test_a_second_test_run_that_rewrites_one_cached_file_is_no_edit(work, need):
    need("bwrap")
    (work / ".pytest_cache").mkdir()
    (work / ".pytest_cache/lastfailed").write_text("{}\n")
    told = bash_agent("preview", "echo '{1}' > .pytest_cache/lastfailed").stdout.splitlines()[1:]
    assert told == ["  writes 1 cached or ignored file: .pytest_cache/; can be undone"]


def test_a_rewritten_ignored_file_is_named_even_if_that_takes_a_line():
    changes = tuple(Change("modified", f"/w/{n * 30}", role="ignored", root=f"/w/{n * 30}") for n in "ab")
    assert "a" * 30 in "".join(shown(Effect("/w", True, changes, exit_code=1)))


def test_file_tools_show_no_bash_until_it_is_edited(endpoint, terminal, work, need):
    need("bwrap")
    name = "[red]a\x1b[31m.txt"
    write = call("write_file", path=name, content="one\x1b[2J\ntwo\n")
    endpoint.play(write, call("write_file", path="b", content="b"), "Done.")
    user = terminal("--tools", "files", **NARROW).ask("go").question()
    assert "* write [red]a\\x1b[31m.txt" in user.lines and "    1 +one\\x1b[2J" in user.lines
    assert "$ " not in user.text and "red" not in colours(user)
    user.answer("y").answer("e").until(lambda: user.cursor_line.startswith("$ printf"))
    user.enter("2").question().shows("$ printf %s b > b2\n  creates 1 file      b2")


def test_without_a_preview_the_call_itself_is_the_diff(endpoint, terminal, work):
    (work / "a").write_text("one\ntwo\n")
    long = "".join(f"row {n}\n" for n in range(30))
    endpoint.play(
        call("edit_file", path="a", old="one\ntwo", new="one\n2"),
        call("write_file", path="b", content=long),
        ".",
    )
    user = terminal("--tools", "files", "--no-preview", **NARROW).ask("go").question()
    assert "only files\n     one\n    -two\n    +2\n" in user.text
    user.answer("y").shows("+row 0").shows("+row 29")


def test_a_reason_that_no_preview_shows_is_kept(endpoint, terminal, work, need):
    need("bwrap")
    (work / ".env").write_text("A=1\n")
    endpoint.play(run("cat .env; touch a"), "No.")
    user = terminal(**NARROW).ask("go").question()
    start = user.lines.index("$ cat .env; touch a")
    assert ".env" in user.lines[start + 1] and "creates 1 file" in user.text


def test_after_one_request_the_subcommands_are_named(endpoint, work):
    (work / "sub").mkdir()
    endpoint.play(run("touch a"), "Done.", run("touch b"), "Done.")
    done = bash_agent("-p", "go", "--approve", "all")
    assert done.stderr.endswith("bash-agent diff shows it, bash-agent undo --turn takes it back\n")
    done = bash_agent("-p", "go", "--approve", "all", "--workspace", "sub")
    assert f"bash-agent undo --turn --workspace {work}/sub takes it back" in done.stderr


def shown(effect):
    view = CallView(Screen(output := io.StringIO()), Config())
    view(Proposed("1", "make", "unlisted", "make is not on the allowlist"))
    view(Foreseen(effect))
    return output.getvalue().splitlines()[1:]


def test_an_exit_code_comes_with_the_changes():
    assert shown(Effect("/w", True, (Change("created", "/w/c"),), exit_code=1))[1:] == [
        "  creates 1 file      c",
        "  would exit with code 1",
    ]


def test_a_confined_command_takes_one_line():
    effect = Effect("/w", undoable=True, remarks=(Caveat("remark.undoable"),), is_contained=True)
    assert shown(effect) == ["  in the sandbox; can be undone"]


def test_the_protection_is_told_once_in_a_turn():
    view = CallView(Screen(output := io.StringIO()), Config())
    effect = Foreseen(Effect("/w", is_contained=True))
    for event in [effect, effect, Start("t", "c", "m", "/w", "go"), effect]:
        view(event)
    assert output.getvalue() == "  in the sandbox\n" * 2


def test_no_line_of_a_file_passes_for_part_of_the_diff(work, need):
    need("bwrap")
    lines = ["-- a/x", "++ b/x", "@@ -1 +1 @@", "... 3 more lines (+1 -2)", "\\ No", "(too large"]
    (work / "f").write_text("".join(f"{line}\n" for line in [*lines, *"abcdefgh"]))
    glance = bash_agent("preview", "sed -i 1,6d f").stdout
    assert all(f" {number} -{line}\n" in glance for number, line in enumerate(lines, 1))


def test_a_diff_that_is_shown_unasked_masks_secrets(work, need):
    need("bwrap")
    (work / "conf").write_text("token: k9Xq72Lm0Zp4Wd81\nport: 1\n")
    shown = bash_agent("preview", "sed -i s/t:.1/t:2/ conf", env={"MY_TOKEN": "k9Xq72Lm0Zp4Wd81"}).stdout
    assert "+port:2" in shown and "k9Xq72" not in shown
