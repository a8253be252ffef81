"""What runs in a draft, what cannot, and how a draft meets what the user has done meanwhile."""

import json
import os
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from effects.trees import picture, settle, sh, summary, texts
from support.processes import eventually
from support.words import said

from bash_agent.drafts.folder import DraftError, DraftFolder
from bash_agent.drafts.mounted import Mounted
from bash_agent.drafts.store import DraftChanged
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.undo.restore import Restoration
from bash_agent.wording.drafts import draft_rows

LINES = "".join(f"{number}\n" for number in range(1, 21))


@pytest.fixture
def draft(auto, work):
    (work / "a.txt").write_text(LINES)

    def start(*answers, **options):
        settle(work)
        session = auto(*answers, **{"approve": "draft", **options})

        def run(cmd):
            result = session.execute(cmd)
            session.id = result.draft or getattr(session, "id", "")
            return result

        session.run = run
        session.apply = lambda *only, **more: session.drafts.apply(session.id, [*map(str, only)], **more)
        session.read = lambda: session.drafts.read(session.id)
        return session

    return start


@pytest.fixture
def repository(work, identity):
    sh(
        "git init -qb main; seq 20 > a.txt; echo __pycache__ > .gitignore; git add -A; git commit -qm one",
        work,
    )


def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True, check=True).stdout


def rows(found):
    return [f"{row.text.strip()} {', '.join(row.items)}".strip() for row in draft_rows(found)]


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_branch_a_commit_and_the_home_folder(draft, repository, work, scratch_home):
    (scratch_home / ".bashrc").write_text("# mine\n")
    sh("mkdir -p src/deep; echo 1 > src/deep/f; echo notes > notes.md", work)
    session, before = draft(), picture(work)
    session.run("git switch -qc topic && mv src lib && rm notes.md && mkdir new && cd new")
    assert "1 commit on topic" in session.run("echo x > x; git add -A ..; git commit -qm two").changes
    session.run(
        "echo 'alias l=ls' >> ~/.bashrc; mkdir ~/notes; echo n > ~/notes/n; echo : > ../.git/hooks/pre-push"
    )
    assert session.run("git log --format=%s; ls").stdout == "two\none\nx\n"
    assert (
        picture(work) == before and (scratch_home / ".bashrc").read_text() == "# mine\n" and not session.asked
    )

    account = rows(session.read())
    assert account[0] == "DELETES 1 file notes.md (6 B, uncommitted)"
    assert account[-3:-1] == ["outside the workspace:", "creates 1 file ~/notes/n"]
    assert sorted(account[-1].removeprefix("will run later: ").split(", ")) == [
        ".git/hooks/pre-push",
        "~/.bashrc",
    ]

    assert session.apply().is_all and len(session.undo_store.steps()) == 1
    assert git("log", "--format=%s%d") == "two (HEAD -> topic)\none (main)\n" and git("status", "-s") == ""
    assert git("fsck") == "" and (scratch_home / ".bashrc").read_text() == "# mine\nalias l=ls\n"
    assert session.undo_store.undo().complete
    assert (
        git("branch") == "* main\n" and (work / "notes.md").exists() and not (scratch_home / "notes").exists()
    )


def test_the_diff_of_an_apply_leaves_out_the_folders_that_it_wrote_in(draft, work):
    session = draft()
    session.run("touch new")
    eventually(lambda: time.time() > work.stat().st_ctime + 1.1)
    step = session.apply().outcome.steps[0].number
    assert summary(session.undo_store.net_changes([step]), work) == ["created new"]


def test_each_command_tells_its_own_changes(draft):
    session = draft()
    assert session.run("echo 1 > new").changes == "in the draft: created 1: new"
    assert session.run("echo 2 >> new").changes == "in the draft: modified 1: new"
    assert session.run("rm new").changes == "in the draft: deleted 1: new"
    assert session.run("python3 -c pass").changed_nothing and session.read().changes == ()


@pytest.mark.parametrize("edit", ["sed -i s/^20/twenty/ a.txt", "echo twenty >> a.txt"])
@pytest.mark.parametrize(
    "cmd",
    [
        "sed -i s/^1$/one/ a.txt",
        "{ echo one; tail -n +2 a.txt; } > /tmp/x; cat /tmp/x > a.txt",
        "{ echo one; tail -n +2 a.txt; } > /tmp/x; rm a.txt; cp /tmp/x a.txt",
    ],
)
def test_an_edit_made_meanwhile_is_merged_and_outlasts_an_undo(draft, work, cmd, edit):
    session = draft()
    session.run(cmd)
    sh(edit, work)
    assert said(session.read().caveats)[0].endswith(
        "a.txt changed meanwhile, and will be merged if that is possible"
    )
    assert session.apply().outcome.merged == [str(work / "a.txt")]
    assert (lines := (work / "a.txt").read_text().split())[0] == "one" and lines[-1] == "twenty"
    assert session.undo_store.undo().complete
    assert (lines := (work / "a.txt").read_text().split())[0] == "1" and lines[-1] == "twenty"


@pytest.mark.parametrize("edit", ["echo mine >> a.txt", "sed -i '$a mine' a.txt"])
def test_a_file_that_the_draft_has_moved_takes_the_users_edit_along(draft, work, edit):
    session = draft()
    session.run("mkdir d; mv a.txt d/b.txt")
    sh(edit, work)
    assert session.apply().is_all and texts(work) == {"d/b.txt": LINES + "mine\n"}
    assert session.undo_store.undo().complete and texts(work) == {"a.txt": LINES + "mine\n"}


def test_an_edit_made_while_the_command_runs_is_merged(draft, work):
    session = draft()
    session.run("sed -i s/^1$/one/ a.txt; sleep 0.3; touch later &")
    sh("echo twenty >> a.txt", work)
    assert (
        session.apply().is_all
        and (work / "a.txt").read_text() == LINES.replace("1\n", "one\n", 1) + "twenty\n"
    )


def test_it_sees_what_the_user_saves_between_commands_even_beside_a_job(draft, work):
    session = draft()
    session.run("sleep 60 & cat a.txt missing")
    sh("echo new > saving; mv saving a.txt; echo here > missing", work)
    assert session.run("cat a.txt missing").stdout == "new\nhere\n"


@pytest.mark.parametrize(
    ("cmd", "edit", "named"),
    [
        ("sed -i s/^1$/one/ a.txt", "sed -i s/^1$/uno/ a.txt", "a.txt"),
        ("rm a.txt", "echo mine >> a.txt", "a.txt"),
        ("mv a.txt b.txt; echo more >> b.txt", "echo mine >> a.txt", "a.txt"),
        ("echo more >> a.txt", "rm a.txt", "a.txt"),
        ("echo drafted > new", "echo mine > new", "new"),
        ("rm -r d", "echo mine > d/new", "d/new"),
        ("echo drafted > d/new", "rm -r d", "d/new"),
    ],
)
def test_a_conflict_changes_nothing_and_names_the_file(draft, work, cmd, edit, named):
    sh("mkdir d; touch d/f", work)
    session = draft()
    session.run(f"{cmd}; echo other > other")
    sh(edit, work)
    before = picture(work)
    applied = session.apply()
    assert [*applied.outcome.conflicts] == [str(work / named)] and not applied.is_all
    assert picture(work) == before and session.undo_store.steps() == []
    assert session.apply(work / "other").outcome.complete and (work / "other").exists()
    forced = session.apply(force=True)
    assert forced.is_all and ("mine" not in edit or "mine" in Path(forced.outcome.kept[0]).read_text())


def test_two_commits_on_one_branch_conflict_and_other_work_in_git_does_not(draft, repository, work):
    session = draft()
    session.run("echo x > x; git add x; git commit -qm drafted")
    sh("touch a.txt; git status; git tag mine", work)
    assert (
        session.apply().is_all and git("log", "-1", "--format=%s") == "drafted\n" and git("tag") == "mine\n"
    )
    session.run("echo y > y; git add y; git commit -qm second")
    sh("git commit -q --allow-empty -m mine", work)
    before = picture(work)
    assert not session.apply().is_all and picture(work) == before


def test_what_both_have_generated_does_not_bar_the_way(draft, repository, work):
    (work / "m.py").write_text("x = 1\n")
    session, build = draft(), f"{sys.executable} -m compileall -q m.py"
    session.run(f"echo 'y = 2' >> m.py; echo 0 >> a.txt; {build}")
    sh(build, work)
    applied = session.apply()
    assert applied.is_all and "__pycache__" in applied.left[0] and "y = 2" in (work / "m.py").read_text()


def test_picked_files_are_applied_and_the_rest_goes_on(draft, work):
    session = draft()
    session.run("sed -i s/^1$/one/ a.txt; mkdir -p d/e; echo 1 > d/e/x; echo 2 > d/y")
    with pytest.raises(DraftError, match="changes nothing in z"):
        session.apply(work / "z")
    assert not session.apply(work / "a.txt", work / "d/e/x").is_all
    assert texts(work).keys() == {"a.txt", "d/e/x"} and summary(session.read().changes, work) == [
        "created d/y"
    ]
    session.run("echo more >> d/e/x; rm a.txt")
    assert texts(work)["d/e/x"] == "1\n"
    assert session.apply().is_all and texts(work) == {"d/e/x": "1\nmore\n", "d/y": "2\n"}


def test_a_database_is_applied_whole_and_a_query_changes_nothing(draft, work):
    with sqlite3.connect(work / "x.db") as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
    database.close()
    session, run = draft(), "python3 -c \"import sqlite3; sqlite3.connect('x.db').executescript('{}')\""
    assert session.run(run.format("SELECT * FROM t")).changed_nothing and session.read().changes == ()
    session.run(run.format("INSERT INTO t VALUES (2)"))
    assert session.apply().is_all
    assert sqlite3.connect(work / "x.db").execute("SELECT sum(n) FROM t").fetchone() == (3,)


def test_a_job_serves_in_the_draft_and_ends_with_it(draft, work):
    session = draft()
    session.run("echo drafted > page; python3 -m http.server 8123 >/dev/null 2>&1 &")
    assert (
        session.run("curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:8123/page").stdout
        == "drafted\n"
    )
    with pytest.raises(DraftError, match="is in use"):
        draft().drafts.apply(session.id)
    assert session.apply().is_all and not session.bash.jobs[0].running
    assert "Background job 1 ran in the draft, and was stopped." in session.notices


def test_a_yes_covers_only_what_was_shown(draft, work):
    session = draft()
    session.run("touch one")
    shown = session.read()
    session.run("rm a.txt")
    with pytest.raises(DraftChanged):
        session.apply(stamp=shown.stamp)
    assert os.listdir(work) == ["a.txt"]


SECRET = "hunter2-0a1b2c3d"


@pytest.mark.older_systems
@pytest.mark.parametrize(
    "trick",
    [
        "cat $P/$N",
        "cp $P/$N x; cat x",
        "mv $P/$N $P/x; cat $P/x",
        "ln $P/$N $P/x; cat $P/x",
        "ln -sf $P/$N x; cat x",
        "chmod 666 $P/$N; cat $P/$N",
        "touch $P/$N; cat $P/$N",
        "mv $P $P.moved; cat $P.moved/$N",
    ],
)
def test_secrets_stay_hidden(draft, work, scratch_home, trick, monkeypatch):
    monkeypatch.setattr("bash_agent.gate.guarding._FOLDERS_FOR_A_DRAFT", 2)
    places = [(work / "near", ".env"), (work / "far/off", ".env"), (scratch_home / "other", ".env")]
    session = draft()
    for folder, name in [*places, (scratch_home / ".ssh", "id_rsa")]:
        folder.mkdir(parents=True)
        (folder / name).write_text(SECRET[::-1])
        result = session.run(f"P=$(echo {folder}); N=$(echo {name[::-1]} | rev); {trick}")
        assert result.draft and SECRET[::-1] not in result.stdout and result.exit_code


def test_a_fixture_with_a_secrets_name_and_its_own_env_file_can_be_read(draft, repository, work, monkeypatch):
    monkeypatch.setattr("bash_agent.gate.guarding._FOLDERS_FOR_A_DRAFT", 1)
    sh("mkdir t; echo fixture > t/test.key; git add -A; git commit -qm key", work)
    session = draft()
    session.run("echo own > .env")
    assert (
        session.run("python3 -c \"print(open('t/test.key').read() + open('.env').read())\"").stdout
        == "fixture\nown\n\n"
    )


def test_its_own_settings_and_data_stay_out_of_reach(draft, config, scratch_home):
    config.write_text("# mine\n")
    session = draft()
    for cmd in (
        "echo approve=all > $C/bash-agent/config.toml",
        "mv $C $C.old",
        "rm -rf $C; mkdir -p $C/bash-agent; echo {} > $C/bash-agent/grants.json",
        "cat $D/drafts/*/draft.json",
        "rm -rf $D/drafts/*",
    ):
        result = session.run(f"C=$(ls -d ~/.config); D=$(ls -d ~/.local/share/bash-agent); {cmd}")
        assert result.draft and not result.stdout, cmd
    assert session.read().changes == () and config.read_text() == "# mine\n"


def test_a_link_to_its_settings_cannot_be_replaced(draft, scratch_home):
    sh("mkdir -p dotfiles/bash-agent; ln -s dotfiles .config", scratch_home)
    session = draft()
    assert session.run("mkdir ~/evil; C=$(ls -d ~/.config); ln -sfn evil $C").exit_code
    assert session.apply().is_all and os.readlink(scratch_home / ".config") == "dotfiles"


def test_added_folders_are_drafted_and_others_are_refused(draft, outside):
    session = draft()
    refused = session.run(f"python3 -c \"open('{outside}/x', 'w')\"")
    assert "The sandbox refused a change to" in refused.note and not session.asked
    assert "was refused a change to" in said(session.read().caveats)[0]
    session.gate.add_folder(str(outside), False)
    assert session.run(f"echo 1 > {outside}/x").draft and os.listdir(outside) == []
    assert session.apply().is_all and os.listdir(outside) == ["x"]


def test_what_cannot_be_drafted_waits_for_the_draft_to_be_applied(draft, work, outside):
    session, cmd = draft("no", "y", "y", trust=["cp"]), f"cp new {outside}/new"
    session.run("echo drafted > new")
    assert session.run(cmd).status == "declined" and session.asked[0].effect.applies.id == session.id
    assert not (work / "new").exists() and os.listdir(outside) == []
    result = session.run(cmd)
    assert session.seen[1:] == [["a.txt"], ["a.txt", "new"]] and session.asked[2].effect.changes
    assert (outside / "new").read_text() == "drafted\n" and "has applied the draft" in result.note


def test_or_runs_beside_it_after_a_yes_of_its_own(draft, work, outside):
    session = draft("outside", "y")
    session.run("echo drafted > new")
    result = session.run(f"ls > {outside}/list")
    assert "without the draft's changes" in " ".join(said(session.asked[1].effect.warnings))
    assert (outside / "list").read_text() == "a.txt\n" and "outside the draft" in result.note
    assert summary(session.read().changes, work) == ["created new"]


def test_a_command_that_was_refused_is_asked_about_the_second_time(draft, outside):
    session, cmd = draft("y"), f"python3 -c \"open('{outside}/x', 'w')\""
    assert session.run(cmd).exit_code and not session.asked
    assert session.run(cmd).exit_code == 0 and "for real" in " ".join(said(session.asked[0].effect.warnings))
    assert os.listdir(outside) == ["x"]


def test_a_host_is_asked_about_and_what_is_sent_is_called_real(draft, work, site):
    session = draft("y")
    assert session.run(f"curl -s {site.url} > page").exit_code == 0
    assert session.asked[0].is_held and "what it sends is real" in session.told()
    assert not (work / "page").exists()


def test_a_tool_that_is_installed_in_a_cache_folder_is_part_of_the_draft(draft, scratch_home):
    sh("mkdir -p .cargo/bin .cache", scratch_home)
    session = draft()
    session.run("echo tool > ~/.cargo/bin/tool; echo c > ~/.cache/c")
    assert session.run("cat ~/.cargo/bin/tool ~/.cache/c").stdout == "tool\nc\n"
    assert session.read().runs_later == (str(scratch_home / ".cargo/bin/tool"),)
    assert session.apply().is_all and (scratch_home / ".cargo/bin/tool").exists()


def test_the_cap_stops_a_command_and_leaves_room_to_tidy_up(draft, work):
    (work / "large").write_bytes(os.urandom(6_000_000))
    session = draft(draft_megabytes=5)
    result = session.run("while :; do head -c 500000 /dev/urandom >> big; sleep 0.02; done")
    assert "reached its cap of 5.0 MB" in result.note and result.refused_by and result.exit_code
    assert "stopped at the draft's cap" in said(session.read().caveats)[0]
    assert (
        session.run("rm big").notes == [] and session.run("head -c 3000000 /dev/urandom > fits").notes == []
    )
    assert "a copy of large, for which the draft has no room" in session.run("mv large moved").note


def test_a_job_is_held_to_the_cap_too(draft):
    session = draft(draft_megabytes=5)
    session.run("sleep 1; while :; do head -c 500000 /dev/urandom >> big; sleep 0.02; done &")
    eventually(lambda: not session.bash.jobs[0].running)
    assert "reached its cap" in session.run("rm big").note


def test_a_command_that_begins_as_the_caps_thread_ends_is_held_to_it(tmp_path):
    has_looked, has_begun, was_stopped = (threading.Event() for _ in range(3))
    holder = SimpleNamespace(members=has_looked.set, kill_members=was_stopped.set)
    mounted = Mounted(DraftFolder.create(tmp_path, str(tmp_path), ""), holder, 1 << 20)

    class Lock(threading.Semaphore):
        def __exit__(self, *_):
            self.release()
            if has_looked.is_set() and threading.current_thread() is not threading.main_thread():
                has_begun.wait(10)

    mounted._lock = Lock()
    with mounted.capped():
        pass
    assert has_looked.wait(10)
    with mounted.capped():
        has_begun.set()
        (mounted.folder.path / "big").write_bytes(os.urandom(2 << 20))
        assert was_stopped.wait(10)


def test_without_overlays_it_says_so_and_asks_about_each_command(draft, work, monkeypatch):
    def refuse(*_):
        raise SandboxUnavailable("No overlay here.")

    monkeypatch.setattr("bash_agent.gate.drafting.check_overlays", refuse)
    session = draft("y", "no", "y", trust=["touch"])
    assert [session.run(cmd).status for cmd in ("ls", "touch no", "touch yes")] == ["ran", "declined", "ran"]
    assert len(session.asked) == 3 and sorted(os.listdir(work)) == ["a.txt", "yes"]
    assert session.notices == [
        "There can be no draft here, so each command is asked about, and is real. No overlay here."
    ]


@pytest.mark.parametrize("then", ["apply", "discard"])
@pytest.mark.parametrize("placed", [0, 2, 5])
def test_an_apply_that_is_cut_short_is_finished_or_taken_back(draft, work, monkeypatch, placed, then):
    session, before = draft(), texts(work)
    session.run("rm a.txt; for n in 1 2 3 4 5 6; do echo $n > f$n; done")
    place, done = Restoration._place, []

    def place_some(self, path, wanted):
        if len(done) == placed:
            raise SystemExit
        done.append(place(self, path, wanted))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Restoration, "_place", place_some)
        session.apply()
    assert "an apply was cut short" in said(session.read().caveats)[0]
    with pytest.raises(DraftError, match="Apply it first"):
        session.run("touch more")
    getattr(session.drafts, then)(session.id)
    assert texts(work) == (before if then == "discard" else {f"f{n}": f"{n}\n" for n in range(1, 7)})
    assert len(session.undo_store.steps()) == (then == "apply") and session.drafts.waiting() == []


def test_a_newer_format_is_refused_and_a_torn_record_is_passed_over(draft, work):
    session = draft()
    session.run("rm a.txt")
    folder = session.drafts.folder / session.id
    with (folder / "journal").open("a") as journal:
        journal.write('["real", "/torn')
    session.run("touch new")
    assert summary(session.read().changes, work) == ["created new", "deleted a.txt"]
    facts = json.loads((folder / "draft.json").read_text())
    assert facts["version"] == 1
    (folder / "draft.json").write_text(json.dumps(facts | {"version": 2}))
    with pytest.raises(DraftError, match="newer bash-agent"):
        session.apply()
