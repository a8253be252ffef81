"""The model and the user are told what really changed."""

import pytest
from support.endpoint import run
from support.program import bash_agent, json_lines, unrecorded_bash_agent

pytestmark = pytest.mark.usefixtures("plain_loop")

ALL = ("--approve", "all", "--allow", "*")


def test_a_false_claim_is_followed_by_the_truth(need, endpoint, work):
    need("bwrap")
    (work / "a.sql").touch()
    endpoint.play(run("find . -name '*.bak' -delete"), "I removed four backups.")
    done = bash_agent("-p", "remove the backups", *ALL)
    assert endpoint.results()[0]["changes"] == "changed no files"
    assert done.stdout == "I removed four backups.\n" and done.stderr.endswith("(no files were changed)\n")


@pytest.mark.parametrize("preview", [(), ("--no-preview",)])
def test_each_command_and_the_whole_turn(endpoint, work, preview):
    for name in "abc":
        (work / name).write_text(name)
    endpoint.play(run("rm a b", "echo x > tmp", "mv tmp kept; mv c d", "ls"), "Done.")
    events = json_lines(bash_agent("-p", "go", "--json", *ALL, *preview).stdout)
    told = [result.get("changes", "").partition(" (not watched")[0] for result in endpoint.results()]
    assert told == ["deleted 2: a, b", "created 1: tmp", "moved 2: c -> d, tmp -> kept", ""]
    assert sorted((each["kind"], each["path"]) for each in events[-1]["changes"]) == [
        ("created", "kept"),
        ("deleted", "a"),
        ("deleted", "b"),
        ("moved", "d"),
    ]


def test_content_that_undo_holds_is_not_called_lost(endpoint, work):
    (work / "a").write_text("a first line\n" * 20)
    endpoint.play(run("echo x > a"), "Done.")
    bash_agent("-p", "go", *ALL)
    assert endpoint.results()[0]["changes"].startswith("modified 1: a (overwritten)")


@pytest.mark.parametrize(
    ("cmd", "moves"),
    [("mv b c; mv a b", [("a", "b"), ("b", "c")]), ("mv a t; mv b a; mv t b", [("a", "b"), ("b", "a")])],
)
def test_a_rotation_or_a_swap_names_every_move(endpoint, work, cmd, moves):
    (work / "a").write_text("one")
    (work / "b").write_text("another")
    endpoint.play(run(cmd), "Done.")
    told = json_lines(bash_agent("-p", "go", "--json", *ALL).stdout)[-1]["changes"]
    assert sorted((each["from"], each["path"]) for each in told if not each["overwrites"]) == moves


def test_what_nothing_watched_is_not_called_unchanged(endpoint, scratch_home):
    endpoint.play(run("touch a"), "Done.", run("sh -c 'touch ~/b'"), "Done.")
    done = bash_agent("-p", "go", "--no-undo", *ALL)
    assert "changes" not in endpoint.results()[0] and done.stderr.endswith("were not watched)\n")
    done = unrecorded_bash_agent("-p", "go", "--no-preview", *ALL)
    assert "not watched: other folders" in endpoint.results()[0]["changes"]
    assert "not watched: other folders" in done.stderr and (scratch_home / "b").exists()


def test_a_turn_that_fails_still_gives_its_account(endpoint, work):
    (work / "a").touch()
    endpoint.play(run("rm a"))
    done = bash_agent("-p", "go", *ALL)
    assert done.returncode == 1 and "DELETED 1 file" in done.stderr.partition("What really changed")[2]


def test_what_was_not_watched_is_not_called_unchanged_at_the_end_either(endpoint, scratch_home):
    (scratch_home / "b").touch()
    endpoint.play(run("sh -c 'rm ~/b'"), "Done.")
    done = unrecorded_bash_agent("-p", "go", "--no-preview", *ALL)
    assert not (scratch_home / "b").exists() and endpoint.results()[0]["changes"].startswith(
        "no changes seen"
    )
    assert done.stderr.endswith(
        "(no changes to files were seen; not watched: other folders; ~/b is outside the snapshot)\n"
    )


def test_a_file_that_is_moved_and_then_edited_is_not_called_deleted(endpoint, work):
    (work / "a").write_text("one\n")
    endpoint.play(run("mv a b", "echo two >> b"), "Done.")
    account = bash_agent("-p", "go", *ALL).stderr.partition("What really changed")[2]
    assert "a -> b (and changed)" in account and "DELETED" not in account
