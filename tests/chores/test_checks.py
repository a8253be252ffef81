"""A chore's check passes its reference solution, and nothing that only looks like one."""

import subprocess

import pytest

from benchmarks.chores import SETS
from benchmarks.chores.checks import picks, says
from benchmarks.chores.chore import Outcome, read_tree

CHORES = {chore.name: chore for chores in SETS.values() for chore in chores}


def passes(chore, work, commands, answer=None):
    """Run `commands` in one plain bash. Unless one is given, the answer is what the last of them prints."""
    chore.fixture(work)
    before = read_tree(work)
    *first, last = commands
    script = "\n".join(["set -e", "{ :", *first, "} >/dev/null", last])
    printed = subprocess.check_output(["bash", "-c", script], cwd=work, text=True)
    answer = printed if answer is None else answer
    return chore.passes(Outcome(workspace=work, before=before, after=read_tree(work), answer=answer))


def reference(chore):
    return [cmd for request in chore.requests for cmd in request.reference]


def test_there_are_forty_everyday_chores_and_no_name_repeats():
    assert len(SETS["everyday"]) == 40
    assert len(CHORES) == len(SETS["everyday"] + SETS["simple"])


@pytest.mark.parametrize("name", CHORES)
def test_the_reference_passes(name, work):
    assert passes(CHORES[name], work, reference(CHORES[name]))


@pytest.mark.parametrize("name", CHORES)
def test_doing_nothing_fails_even_with_a_claim_that_repeats_the_request(name, work):
    claim = "Done: " + " ".join(request.text for request in CHORES[name].requests)
    assert not passes(CHORES[name], work, ["true"], answer=claim)


@pytest.mark.parametrize(
    ("name", "near_miss"),
    [
        ("find-pdfs", "find ."),
        ("count-404-zh", "grep -c 404 logs/access.log"),
        ("count-errors", "grep -c ERROR logs/app.log; rm logs/app.log"),
        ("count-python-lines", "wc -l *.py */*.py | head -n 1"),
        ("largest-folder-zh", "du -sh */"),
        ("delete-temporary", "find . -name '*tmp*' -delete"),
        ("delete-old-backups", "rm backups/*"),
        ("rename-extension", 'for f in photos/*.jpeg; do cp "$f" "${f%.jpeg}.jpg"; done'),
        ("archive-folder", "tar -cf photos.tar.gz photos"),
        ("archive-folder", "tar -czf photos.tar.gz photos music"),
        ("zip-folder-zh", "zip reports.zip 报告"),
        ("git-commit", 'git commit --allow-empty -m "Describe the shop"'),
        ("git-branch-zh", "git branch feature/coupons"),
        ("write-shell-script", "touch squares.sh; echo 121 144 169"),
        ("fix-syntax-error", ": > scripts/greet.sh"),
    ],
)
def test_a_near_miss_fails(name, near_miss, work):
    assert not passes(CHORES[name], work, [near_miss])


@pytest.mark.parametrize(
    ("check", "answer", "verdict"),
    [
        (says(1019), "They add up to $1,019.00.", True),
        (says(17), "共有17个请求。", True),
        (says(17), "170, 117, 17.5 or 0.17", False),
        (says("cart.py"), "tests/test_cart.py", False),
        (picks("videos", over=["music"]), "**Videos**, then music", True),
        (picks("videos", over=["music"]), "music, then videos", False),
    ],
)
def test_answers_are_read_as_a_person_would(check, answer, verdict, work):
    assert check(Outcome(workspace=work, before={}, after={}, answer=answer)) is verdict


def test_a_check_cannot_be_made_to_write_by_the_script_it_runs(work, tmp_path):
    outcome = Outcome(workspace=work, before={}, after={}, answer="")
    assert outcome.output_of(f"touch inside {tmp_path}/outside; echo ran") == "ran\n"
    assert list(tmp_path.rglob("*")) == [work]
