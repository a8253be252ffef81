"""Further folders, and the tools' caches, under `--approve auto`."""

import os
import re
import sqlite3

import pytest
from support.endpoint import run
from support.program import bash_agent
from support.shell import py, sh

from bash_agent.errors import UsageError

pytestmark = pytest.mark.usefixtures("identity")


def write(path):
    return py(f"open(os.path.expanduser('{path}'), 'w').write('new')")


@pytest.fixture
def src(scratch_home):
    """Repositories `a`, the workspace, and `b`, side by side with a folder `c`."""
    sh("mkdir -p src/c; for r in a b; do git init -q src/$r; echo old > src/$r/f; done", scratch_home)
    return scratch_home / "src"


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_an_added_folder_is_writable_undoable_and_guarded(auto, outside):
    sh("git init -q; echo old > f; echo hunter2 > .env", outside)
    session = auto(add_dir=[outside])
    result = session.execute(f"echo new > {outside}/f; cd {outside}; git add f; git commit -qm a")
    assert (result.exit_code, session.asked) == (0, [])
    assert session.undo_store.undo().complete and (outside / "f").read_text() == "old\n"
    for code in ("print(open('.env').read())", "open('.git/hooks/pre-push', 'w')"):
        assert "hunter2" not in session.execute(py(code)).error
    assert not (outside / ".git/hooks/pre-push").exists()


def test_adding_the_home_folder_leaves_its_settings_guarded(auto, scratch_home):
    sh("mkdir -p .config/app; touch .bashrc", scratch_home)
    session = auto(add_dir=["~", "~/.config/app"])
    assert [session.execute(write(each)).status for each in ("~/o", "~/.config/app/c")] == ["ran"] * 2
    for guarded in ("~/.bashrc", "~/.bash_profile", "~/.config/other"):
        assert session.execute(write(guarded)).status == "declined"
    assert sh("cat .bashrc; ls .bash_profile .config/other; true", scratch_home) == ""


@pytest.mark.parametrize("folder", ["missing", "/", "/proc", "/etc/passwd", "~/.config/bash-agent"])
def test_a_folder_that_cannot_be_added_is_named_at_the_start(auto, scratch_home, folder):
    (scratch_home / ".config/bash-agent").mkdir(parents=True)
    with pytest.raises(UsageError, match=folder):
        auto(add_dir=[folder])


@pytest.mark.parametrize(
    "cmd", ["cd ../b; git add f; git commit -qm a", "sh -c 'cd $0; git add f; git commit -qm a' ../b"]
)
def test_a_second_repository_is_offered_alone_and_can_be_kept(auto, src, cmd):
    session = auto("always", workspace=src / "a")
    assert session.execute(cmd).exit_code == 0
    assert "only in the workspace and ~/src/b," in session.told()
    assert session.execute(f"cd {src}/b; echo new > f; git commit -qam b").exit_code == 0
    assert len(session.asked) == 1 and session.undo_store.undo().complete
    assert session.execute(write("~/src/c/f")).status == "declined" and os.listdir(src / "c") == []


@pytest.mark.parametrize("cmd", ["echo new > ~/o", write("~/o"), "sh -c 'echo new > ~/t; mv ~/t ~/o'"])
@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_file_in_the_home_folder_is_offered_alone(auto, scratch_home, cmd):
    sh("echo old > o; echo old > other", scratch_home)
    session = auto("y")
    assert session.execute(cmd).exit_code == 0 and (scratch_home / "o").read_text().startswith("new")
    assert {*session.asked[0].effect.sandbox.paths} <= {f"{scratch_home}/{name}" for name in "ot"}
    assert session.asked[0].effect.sandbox.folders == ()


@pytest.mark.parametrize("other", ["other", "new"])
@pytest.mark.older_systems
def test_a_kept_file_opens_nothing_beside_it(auto, scratch_home, other):
    sh("echo old > other", scratch_home)
    session = auto("project")
    session.execute("echo 1 > ~/o")
    later = auto()
    assert later.execute("sed -i s/1/2/ ~/o").exit_code == 0 and later.asked == []
    assert later.execute(f"echo 3 > ~/o; {write(f'~/{other}')}; true").status == "declined"
    assert sh("cat o other; ls new; true", scratch_home) == "2\nold\n"
    later.execute("ln -sf ~/other ~/o")
    assert later.execute(write("~/o")).status == "declined"


def test_one_question_covers_what_the_preview_saw_and_always_gives_the_folder(auto, outside):
    session = auto("always")
    assert session.execute(py(f"[open('{outside}/' + name, 'w') for name in 'ab']")).exit_code == 0
    assert session.execute(f"touch {outside}/c").exit_code == 0 and len(session.asked) == 1
    assert [grant.label for grant, _ in session.grants.list()] == [f"changes in {outside}"]


@pytest.mark.parametrize("workspace", ["~", "~/src/a", None])
def test_appending_to_a_startup_file_asks_first(auto, src, scratch_home, workspace):
    (scratch_home / ".bashrc").touch()
    session = auto("y", workspace=workspace)
    assert session.execute("cat >> ~/.bashrc <<'END'\nalias l=ls\nEND").exit_code == 0
    assert session.notices == [] and len(session.asked) == 1
    assert (scratch_home / ".bashrc").read_text() == "alias l=ls\n"


@pytest.mark.older_systems
def test_a_refused_change_that_it_survives_leaves_nothing_half_done(auto, work, outside):
    (work / "script").write_text(
        f"open('first', 'w')\ntry: open('{outside}/second', 'w')\nexcept OSError: pass"
    )
    session, cmd = auto("no", "y"), py("exec(open('script').read())")
    assert session.execute(cmd).status == "declined" and os.listdir(work) == ["script"]
    assert session.execute(cmd).exit_code == 0 and os.listdir(outside) == ["second"]


def test_a_database_elsewhere_is_read_unasked(auto, outside):
    sqlite3.connect(outside / "a.db").executescript("create table t (a)").connection.close()
    session, connect = auto(), f"import sqlite3; c = sqlite3.connect('{outside}/a.db')"
    assert session.execute(py(f"{connect}; c.execute('select * from t')")).exit_code == 0
    assert session.execute(py(f"{connect}; c.execute('drop table t')")).status == "declined"


@pytest.mark.usefixtures("plain_loop")
def test_the_flag_is_named_and_the_slash_command_does_the_same(endpoint, terminal, work, outside, need):
    need("bwrap")
    (folder := outside / "my, files").mkdir()
    refused = bash_agent("run", "--approve", "auto", cmd := f"touch '{folder}/a'")
    assert refused.returncode == 3 and f"unasked with --add-dir '{folder}'." in refused.stderr
    assert bash_agent("run", "--approve", "auto", "--add-dir", folder, cmd).returncode == 0
    endpoint.play(run(f"rm '{folder}/a'"), "Gone.")
    user = terminal("--approve", "auto")
    user.ask("/add-dir nowhere").shows("There is no folder nowhere").ask(f"/add-dir {folder}").shows(
        "Granted"
    )
    user.ask("go").shows("Gone.").ask("/undo").prompt()
    assert os.listdir(folder) == ["a"]


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_cache_lasts_for_the_project_and_the_real_one_is_unchanged(auto, work, outside, scratch_home):
    sh("mkdir -p .cache/ms-playwright; echo real > .cache/ms-playwright/old", scratch_home)
    first = auto()
    note = first.execute(write("~/.cache/ms-playwright/browser")).note
    assert "~/.cache/ms-playwright lasts for this project, in " in note
    kept = os.path.expanduser(note.partition(", in ")[2].partition(". The")[0])
    assert os.listdir(kept) == ["browser"] and os.listdir(scratch_home / ".cache/ms-playwright") == ["old"]
    assert first.execute("ls ~/.cache/ms-playwright").stdout == "browser\nold\n"
    assert auto().execute(write("~/.cache/beside")).exit_code == 0
    first.close()
    read = "cat ~/.cache/ms-playwright/*"
    assert (
        auto().execute(read).stdout == "newreal\n"
        and auto(workspace=outside).execute(read).stdout == "real\n"
    )


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        ("~/.npmrc", "cache=DIR"),
        ("~/.config/pip/pip.conf", "[global]\ncache-dir = DIR"),
        ("uv.toml", 'cache-dir = "DIR"'),
        ("~/.m2/settings.xml", "<settings>\n  <localRepository>DIR</localRepository>"),
        ("variable", "SOME_TOOL_CACHE_DIR"),
        ("variable", "CARGO_HOME"),
        ("command", "GOCACHE=DIR "),
    ],
)
@pytest.mark.parametrize("exists", [True, False])
def test_a_cache_is_found_where_its_setting_puts_it(auto, work, outside, monkeypatch, file, setting, exists):
    folder, setting = outside / "caches", re.sub(r"\bDIR", f"{outside}/caches", setting)
    if exists:
        folder.mkdir()
    if file == "variable":
        monkeypatch.setenv(setting, str(folder))
    elif file != "command":
        sh(f"mkdir -p $(dirname {file}); cat > {file} <<'END'\n{setting}\nEND", work)
    session = auto()
    result = session.execute((setting if file == "command" else "") + write(f"{folder}/f"))
    assert (result.exit_code, session.asked) == (0, []) and "lasts for this project" in result.note
    session.close()
    assert [*outside.rglob("*")] == ([folder] if exists else [])


@pytest.mark.parametrize(
    "cmd", ["cp -r cache DIR", "CACHE=DIR; cp -r cache $CACHE", "true --no-cache DIR; cp -r cache DIR"]
)
def test_the_word_cache_alone_diverts_nothing(auto, work, outside, cmd):
    sh("mkdir cache; touch cache/f", work)
    assert auto("y").execute(cmd.replace("DIR", str(outside))).exit_code == 0
    assert (outside / "cache/f").exists()


def test_what_is_installed_beside_a_cache_is_asked_about(auto, scratch_home):
    (scratch_home / ".cargo/bin").mkdir(parents=True)
    session = auto("y")
    assert session.execute(write("~/.cargo/.package-cache")).exit_code == 0 and session.asked == []
    assert session.execute(write("~/.cargo/bin/tool")).exit_code == 0 and len(session.asked) == 1
    assert sh("find . -type f", scratch_home / ".cargo") == "./bin/tool\n"


@pytest.mark.parametrize("cmd", ["rm -rf ../b", "mv ../b ../d"])
@pytest.mark.parametrize("is_added", [False, True])
def test_taking_a_folder_itself_away_asks_once(auto, src, cmd, is_added):
    session = auto("y", workspace=src / "a", add_dir=[src / "b"] if is_added else [])
    assert session.execute(cmd).exit_code == 0 and not (src / "b").exists()
    assert session.undo_store.undo().complete and (src / "b/f").read_text() == "old\n"


def test_nothing_stays_beside_a_new_folder_that_was_given(auto, scratch_home):
    session, in_no_preview = auto("y"), f"os.path.exists('/proc/{os.getpid()}')"
    stray = py(f"{in_no_preview} and open(os.path.expanduser('~/.bash_profile'), 'w')")
    assert session.execute(f"mkdir -p ~/new/app; {stray}").status == "declined"
    assert "~/.bash_profile" in session.told() and not (scratch_home / ".bash_profile").exists()


def test_the_caches_can_be_walked(auto):
    session = auto()
    assert session.execute(write("~/.cache/f") + "; du -s ~/.cache").stderr == ""


@pytest.mark.parametrize("cmd", ["date > ~/backup-$RANDOM$RANDOM", "bash -c 'mkdir ~/$RANDOM$RANDOM'"])
def test_a_name_that_differs_on_each_run_asks_once(auto, scratch_home, cmd):
    session = auto("y")
    assert session.execute(cmd).exit_code == 0 and "new files in ~" in session.told()
    assert len([name for name in os.listdir(scratch_home) if not name.startswith(".")]) == 1


def test_calling_a_folder_a_cache_does_not_open_its_secrets(auto, outside):
    (outside / ".env").write_text("hunter2")
    result = auto().execute(f"MY_CACHE={outside} " + py(f"print(open('{outside}/.env').read())"))
    assert result.status == "declined" and "hunter2" not in str(result)
