"""Undo on real disks of other kinds. Mounting one needs root."""

import contextlib
import os
import subprocess

import pytest
from effects.steps import BOTH_WAYS, SURE, start
from effects.trees import settle, sh, texts

from bash_agent.cancel import Cancel
from bash_agent.undo.store import UndoStore

pytestmark = [pytest.mark.needs_root, BOTH_WAYS]


@pytest.fixture
def mounted(tmp_path, need):
    with contextlib.ExitStack() as stack:

        def mount(kind, *options):
            need(f"mkfs.{kind}", "losetup")
            sh(f"mkdir disk; truncate -s 256M image; mkfs.{kind} image >/dev/null", tmp_path)
            device = subprocess.check_output(
                ["losetup", "-f", "--show", tmp_path / "image"], text=True
            ).strip()
            stack.callback(subprocess.run, ["losetup", "-d", device])
            subprocess.run(["mount", *options, device, tmp_path / "disk"], check=True)
            stack.callback(subprocess.run, ["umount", "-l", tmp_path / "disk"])
            return tmp_path / "disk"

        yield mount


def run(store, cmd, way):
    with store.record(cmd, store.plan(store.workspace, None, Cancel(), way), Cancel()) as recording:
        assert start(cmd, recording, store.workspace).wait() == 0


@pytest.mark.parametrize(
    "cmd",
    [
        "mv IMG.JPG t; mv t img.jpg",
        "rm IMG.JPG; echo other > img.jpg",
        "mv Docs t; mv t docs",
        "mv Docs t; mv t docs; mv docs/Note t; mv t docs/note; touch docs/new",
    ],
)
def test_a_change_of_case_is_undone_on_a_disk_that_ignores_case(mounted, cmd, way):
    disk = mounted("exfat", "-t", "exfat-fuse")
    sh("echo image > IMG.JPG; mkdir Docs; echo note > Docs/Note; test -e docs/NOTE", disk)
    settle(disk)
    before = texts(disk)
    run(store := UndoStore(disk), cmd, way)
    after = texts(disk)
    for _ in range(2):
        assert (done := store.undo(SURE)).complete and texts(disk) == before, done
        assert (done := store.redo()).complete and texts(disk) == after, done


def test_a_copy_shares_blocks_where_the_disk_can(mounted, way):
    disk = mounted("btrfs")
    sh("mkdir work; head -c 40M /dev/urandom > work/large; sha256sum work/large > sum; sync -f .", disk)
    free = os.statvfs(disk).f_bfree
    run(
        store := UndoStore(disk / "work", folder=disk / "undo"),
        "printf x | dd of=large conv=notrunc; sync -f .",
        way,
    )
    assert (free - os.statvfs(disk).f_bfree) * os.statvfs(disk).f_frsize < 5_000_000
    assert store.undo(SURE).complete
    sh("sha256sum -c sum", disk)


@pytest.fixture
def two_disks(tmp_path):
    """Each numbers its files from 1."""
    disks = tmp_path / "a", tmp_path / "b"
    with contextlib.ExitStack() as stack:
        for disk in disks:
            disk.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "none", disk], check=True)
            stack.callback(subprocess.run, ["umount", "-l", disk])
        yield disks


@pytest.mark.parametrize("store_on", ["a", "b", "."])
@pytest.mark.parametrize(
    "cmd",
    [
        "mv [1-6] ../../b/w",
        "mv 6 5 4 3 2 1 ../../b/w",
        "for n in 6 5 4 3 2 1; do echo new > ../../b/w/$n; done; rm [1-6]",
        "for n in 6 5 4 3 2 1; do echo new > ../../b/w/$n; echo more >> $n; touch $n; mv $n $n.old; done",
    ],
)
def test_files_with_one_number_on_two_disks_are_kept_apart(two_disks, tmp_path, store_on, cmd, way):
    a, b = (disk / "w" for disk in two_disks)
    sh("mkdir a/w b/w; for n in 1 2 3 4 5 6; do seq $n 9$n > a/w/$n; done", tmp_path)
    settle(a)
    store = UndoStore(tmp_path, folder=tmp_path / store_on / "undo")
    before = texts(a), texts(b)
    run(store, f"cd a/w; {cmd}", way)
    after = texts(a), texts(b)
    for _ in range(2):
        assert (done := store.undo(SURE)).complete, done
        assert (texts(a), texts(b)) == before
        assert (done := store.redo()).complete, done
        assert (texts(a), texts(b)) == after
