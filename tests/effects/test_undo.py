import inspect
import os
import stat
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from effects.steps import BOTH_WAYS, ONLY_SCANNED, SCANNED, SURE, first_cmd, start
from effects.trees import picture, sh, summary
from support.processes import eventually
from support.words import said

from bash_agent import paths
from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.rights import Unlocker
from bash_agent.core import Change, Detail, Effect
from bash_agent.undo import snapshot, survey
from bash_agent.undo.scanning import Scanner
from bash_agent.undo.store import UndoStore


@pytest.fixture(autouse=True)
def tree(work):
    sh("echo one > a; echo bee > b; mkdir -p d/empty; echo sea > d/c; ln -s d link; ln b d/twin", work)


@pytest.mark.parametrize(
    "cmd",
    [
        "rm -rf ./*",
        'rm -rf "$PWD"',
        'mv "$PWD" "$PWD.moved"; mkdir "$PWD"',
        "echo $RANDOM > $RANDOM; rm $(ls a b | shuf -n1)",
        "echo more >> b",
        "sed -i s/bee/bea/ b",
        "rm d/twin",
        "mv a t; mv b a; mv t b",
        "mv d t; mv a d; mv t a",
        "mv d/c c; rm -r d; mv c d",
        "mv d e; ln -s e d",
        "mv d e; ln -s e d; sleep 0.1",
        "rm d/c; touch d/new; chmod 000 d/new d",
        "chmod 644 d .",
        "chmod 644 d; rm -rf d a",
        "mkdir -p n/m; touch n/m/f; chmod -R 555 n",
        "git init -q; git add .; git -c user.name=n -c user.email=e commit -qm x; git rm -rq d",
    ],
)
@BOTH_WAYS
@pytest.mark.also_as_root
def test_undo_and_redo_are_exact_after_a_restart(cmd, work, run, need):
    if cmd.startswith("git"):
        need("git")

    def look():
        return picture(work) if work.exists() else None

    before = look()
    run(cmd)
    after = look()
    for _ in range(2):
        outcome = UndoStore(work).undo(SURE)
        assert (first_cmd(outcome), outcome.conflicts, outcome.problems, outcome.missed) == (cmd, {}, {}, [])
        assert look() == before
        assert UndoStore(work).redo().complete
        assert look() == after


@pytest.mark.needs_root
def test_root_previews_and_gives_back_another_users_files(work, rehearse, run, store):
    sh("chown -hR 1234:1234 a d link; chmod 700 d", work)
    before, preview = picture(work), rehearse(cmd := "echo x >> a; rm -r d link")
    assert preview.is_complete and "deleted d/c" in summary(preview.changes, work)
    run(cmd, preview)
    assert store.undo().complete and picture(work) == before


def test_steps_are_listed_and_a_new_one_ends_redo(work, run, store):
    assert (first_cmd(store.undo()), store.steps(), store.size()) == (None, [], 0)
    for cmd in ("rm a", "ls; touch t; rm t", "mv b z"):
        run(cmd)
    assert summary(store.undo().changes, work) == ["moved z -> b"]
    listed = [(step.cmd, summary(step.changes, work), step.undone) for step in store.steps()]
    assert listed == [("rm a", ["deleted a"], False), ("mv b z", ["moved b -> z"], True)]
    run("touch n")
    assert first_cmd(store.redo()) is None
    assert [step.cmd for step in store.steps()] == ["rm a", "mv b z", "touch n"]


def test_what_the_user_does_between_commands_is_not_undone(work, run, store):
    run("touch first")
    sh("echo mine > a; echo mine > extra", work)
    run("rm a")
    assert store.undo().complete and store.undo().complete
    assert [(work / name).read_text() for name in ("a", "extra")] == ["mine\n", "mine\n"]


@pytest.mark.parametrize(
    ("cmd", "since", "mine"),
    [
        ("echo new > a", "echo mine > a", "a"),
        ("rm a", "echo mine > a", "a"),
        ("echo new > n", "echo mine > n", "n"),
        ("mv a z", "echo mine > a", "a"),
        ("mv a z", "echo mine > z", "z"),
        ("mkdir n", "echo mine > n/f", "n/f"),
        ("rm a", "mkdir a; echo mine > a/f", "a/f"),
        ("rm -r d", "echo mine > d", "d"),
    ],
)
def test_the_users_later_work_is_a_conflict_and_force_keeps_it(cmd, since, mine, work, run, store):
    (work / "other").write_text("other")
    before = picture(work)
    run(f"{cmd}; rm other")
    sh(since, work)
    outcome = store.undo()
    assert not outcome.complete
    assert said(outcome.conflicts)[0].startswith(mine[0])
    assert (work / mine).read_text() == "mine\n"
    assert (work / "other").exists()
    outcome = store.undo(force=True)
    assert outcome.complete, outcome
    assert picture(work) == before
    assert b"mine\n" in [node.content for node in picture(outcome.kept[0]).values()]
    assert first_cmd(store.undo()) is None


def test_redo_does_not_overwrite_the_users_work_either(work, run, store):
    run("echo new > a")
    store.undo()
    (work / "a").write_text("mine")
    assert said(store.redo().conflicts) == ["a has changed since"]
    assert Path(store.redo(force=True).kept[0]).read_text() == "mine"
    assert (work / "a").read_text() == "new\n"


def test_undo_does_not_follow_a_symlink_that_replaced_a_folder(work, run, store, outside):
    run("rm d/c")
    sh(f"mv d e; ln -s {outside} d", work)
    assert said(store.undo().conflicts)
    assert store.undo(force=True).complete
    assert (work / "d/c").exists()
    assert os.listdir(outside) == []


@BOTH_WAYS
def test_a_same_size_edit_that_keeps_the_date_is_seen(work, run, store):
    run("touch -r a ../date; echo two > a; touch -r ../date a")
    assert store.undo(SURE).complete
    assert (work / "a").read_text() == "one\n"


@ONLY_SCANNED
def test_edits_within_one_tick_of_a_coarse_clock_are_seen(work, run, store, monkeypatch):
    true_version, now = Unlocker.version, int((work / "a").stat().st_ctime + 100) * 10**9

    def frozen_version(self, path):
        return (version := true_version(self, path)) and version._replace(mtime=now, ctime=now)

    monkeypatch.setattr(
        survey, "_FIELDS", lambda status: (status.st_mode, status.st_size, now, now, status.st_ino)
    )
    monkeypatch.setattr(Unlocker, "version", frozen_version)
    monkeypatch.setattr(snapshot, "clock_tick", lambda _: 200 * 10**9)
    assert summary(run("echo two > a").changes, work) == ["modified a"]
    (work / "a").write_text("six\n")
    assert said(store.undo().conflicts) == ["a has changed since"]


@pytest.mark.also_as_root
def test_extended_attributes_come_back(work, run, store):
    os.setxattr(work / "a", "user.tag", b"\0red")
    run("rm a")
    store.undo()
    assert os.getxattr(work / "a", "user.tag") == b"\0red"


def test_a_hard_link_outside_the_workspace_is_restored_too(work, run, store):
    os.link(work / "a", work.parent / "far")
    run("echo new > a")
    store.undo()
    assert (work.parent / "far").read_text() == "one\n"


def test_a_step_is_stored_when_the_block_raises(work, store):
    with (
        pytest.raises(KeyError),
        store.record("rm", store.plan(str(work), None, Cancel()), Cancel()) as recording,
    ):
        start("rm a", recording, work).wait()
        raise KeyError
    assert summary(store.undo().changes, work) == ["created a"]


def test_what_the_preview_names_in_the_home_folder_is_undone(work, rehearse, store, scratch_home):
    sh("mkdir -p h/old/in; echo x > h/old/in/f; echo rc > h/rc; echo log > h/log", scratch_home)
    cmd = "rm -r ~/h/old; echo more >> ~/h/rc; mkdir -p ~/h/new/er; mv a ~/h/new/er"
    plan = store.plan(str(work), rehearse(cmd), Cancel(), SCANNED)
    assert (plan.undoable, said(plan.gaps)) == (True, [])
    sh("echo late > h/old/in/late; echo late >> h/rc", scratch_home)
    before = picture(work), picture(scratch_home / "h")
    with store.record(cmd, plan, Cancel()) as recording:
        sh(cmd, work)
    after = picture(work), picture(scratch_home / "h")
    assert said(recording.notes) == []
    assert store.undo().complete
    assert (picture(work), picture(scratch_home / "h")) == before
    assert store.redo().complete
    assert (picture(work), picture(scratch_home / "h")) == after


@ONLY_SCANNED
def test_a_file_moved_in_from_out_of_reach_is_not_removed(work, run, store, outside):
    sh("echo only > f; touch -d 2020-01-01 f", outside)
    run(f"mv {outside}/f .")
    assert said(store.undo().conflicts) == ["f may be another program's work"]
    assert (work / "f").exists()


def test_files_that_a_new_mount_shows_or_hides_are_not_changes(work, store, monkeypatch):
    with store.record("mount", store.plan(str(work), None, Cancel(), SCANNED), Cancel()) as recording:
        sh("rm a d/c; touch d/on-the-disk", work)
        monkeypatch.setattr(places, "mounts", lambda: {f"{work}/d": "ext4"})
    assert summary(recording.changes, work) == ["deleted a"]


def test_a_remote_mount_is_named_as_out_of_reach(work, store, monkeypatch):
    monkeypatch.setattr(places, "mounts", lambda: {f"{work}/d": "nfs4"})
    plan = store.plan(str(work), None, Cancel(), SCANNED)
    assert (plan.undoable, said(plan.gaps)[0]) == (False, "d is on a remote or virtual file system")


@BOTH_WAYS
def test_the_store_is_private_and_never_saves_itself(scratch_home, run, rehearse, way):
    store = UndoStore(scratch_home)
    cmd = f"touch n {paths.data_dir()}/undo/*/reserve"
    assert summary(run(cmd, store=store, cwd=scratch_home).changes, scratch_home) == ["created n"]
    assert not any(stat.S_IMODE(node.mode) & 0o077 for node in picture(paths.data_dir() / "undo").values())
    plan = store.plan(str(scratch_home), rehearse("rm -r .local", workspace=scratch_home), Cancel(), way)
    assert not plan.undoable and [obstacle.kind for obstacle in plan.obstacles] == ["undo.store"]
    agreed = replace(way, obstacles=plan.obstacles)
    assert "removed" in said(run("rm -r .local", store=store, cwd=scratch_home, way=agreed).notes)[0]


def test_removing_the_store_stops_the_command(work, run, store):
    recording = run(f"rm a; rm -r {paths.data_dir()}; rm b")
    assert [obstacle.kind for obstacle in recording.stopped_by] == ["undo.store"]
    assert store.undo().complete and (work / "a").exists() and (work / "b").exists()


def test_a_store_may_live_in_another_folder_even_in_the_workspace(work, run):
    store = UndoStore(work, folder=work / "scratch")
    assert summary(run("rm a", store=store).changes, work) == ["deleted a"]
    assert store.undo().complete
    assert not paths.data_dir().exists()


def test_overlapping_commands_of_two_agents_keep_their_own_changes(work, run, store):
    other = UndoStore(work)

    def quick():
        eventually(lambda: not (work / "a").exists())
        assert summary(run("rm link", store=other).changes, work) == ["deleted link"]
        run("touch n", store=other)
        eventually(lambda: not (work / "d/c").exists())
        assert first_cmd(other.undo()) == "touch n"

    slow = run(cmd := "rm a; until [ -e n ]; do :; done; rm d/c; while [ -e n ]; do :; done", meanwhile=quick)
    assert summary(slow.changes, work) == ["deleted a", "deleted d/c"]
    assert [first_cmd(other.undo()), first_cmd(store.undo()), first_cmd(store.undo())] == [
        cmd,
        "rm link",
        None,
    ]
    assert sorted(os.listdir(work)) == ["a", "b", "d", "link"]


@ONLY_SCANNED
def test_where_two_scans_overlap_their_previews_tell_whose_change_is_whose(work, run, rehearse, store, way):
    other = UndoStore(work)
    with store.record("slow", store.plan(str(work), rehearse("rm a d/c"), Cancel(), way), Cancel()) as slow:
        sh("rm a", work)
        quick = run("rm d/c link", rehearse("rm link"), store=other)
    assert summary(quick.changes, work) == ["deleted link"]
    assert summary(slow.changes, work) == ["deleted a", "deleted d/c"]
    assert [first_cmd(other.undo()), first_cmd(store.undo()), first_cmd(store.undo())] == [
        "slow",
        "rm d/c link",
        None,
    ]
    assert sorted(os.listdir(work)) == ["a", "b", "d", "link"]


@ONLY_SCANNED
@pytest.mark.parametrize("other", ["begins", "undoes"])
def test_a_change_made_while_another_agent_holds_the_store_is_not_lost(
    work, run, store, monkeypatch, other, way
):
    run("touch n")
    update_running = Scanner.update_running

    def delete_just_after(self, **arguments):
        update_running(self, **arguments)
        (work / "a").unlink(missing_ok=True)

    with store.record("slow", store.plan(str(work), None, Cancel(), way), Cancel()) as slow:
        monkeypatch.setattr(Scanner, "update_running", delete_just_after)
        run("true", store=UndoStore(work)) if other == "begins" else UndoStore(work).undo(SURE)
    monkeypatch.setattr(Scanner, "update_running", update_running)
    assert summary(slow.changes, work) == ["deleted a"]
    assert store.undo().complete and (work / "a").read_text() == "one\n"


@pytest.fixture
def short_stack():
    """A tree of over 1,000 levels would take a minute."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 200)
    yield
    sys.setrecursionlimit(usual)


@pytest.mark.usefixtures("git", "short_stack")
def test_a_tree_deeper_than_pythons_stack_is_previewed_undone_and_kept(work, store, rehearse, run):
    deep = "z/" * 260
    sh(f"git init -q; mkdir -p {deep}; echo 1 > {deep}f; echo g > {deep}.gitignore", work)
    for cmd in (f"echo 2 | tee {deep}f {deep}g", "rm -r z"):
        assert (preview := rehearse(cmd)).is_complete and run(cmd, preview).changes
        assert store.undo().complete and (work / deep / "f").read_text() == "1\n"
    kept = [*store.kept.list()]
    assert [os.path.basename(each.path) for each in kept] == ["f", "g"]
    sh("rm -r z", work)
    assert len([*store.kept.restore(kept[0].id)]) == 2 and (work / deep / "g").read_text() == "2\n"
    store.kept.expire(-10)
    assert not [*store.kept.list()]


@pytest.mark.parametrize(
    ("make", "kind", "more"),
    [
        ("echo x > f", "deleted", {}),
        ("mkdir f", "deleted", {"is_folder": True}),
        ("ln -s gone f", "deleted", {}),
        (
            "echo x > f",
            "modified",
            {"details": (Detail("mode", "644", "600"), Detail("owner", "1:2", "1:3"))},
        ),
        ("echo x > f", "modified", {"details": (Detail("type", "file", "symlink"),)}),
        ("echo x > f", "moved", {"source": "./g", "overwrites": True}),
    ],
)
@pytest.mark.also_as_root
def test_losing_a_group_that_one_is_not_in_is_not_called_undoable(work, store, monkeypatch, make, kind, more):
    sh(f'{make}; [ "$EUID" != 0 ] || chown -h 1234 f', work)
    status, preview = (work / "f").lstat(), Effect(str(work), True, [Change(kind, f"{work}/f", **more)])
    monkeypatch.setattr(os, "geteuid", lambda: status.st_uid)
    assert store.plan(str(work), preview, Cancel()).undoable
    monkeypatch.setattr(os, "getegid", lambda: status.st_gid + 1)
    monkeypatch.setattr(os, "getgroups", list)
    plan = store.plan(str(work), preview, Cancel())
    assert not plan.undoable and "another group's" in said(plan.gaps)[0]
    in_place = Effect(
        str(work), True, [Change("modified", f"{work}/f", details=(Detail("mode", "644", "600"),))]
    )
    assert store.plan(str(work), in_place, Cancel()).undoable
    work.chmod(0o2755)  # new files then get the folder's group
    assert store.plan(str(work), preview, Cancel()).undoable
