import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from bash_agent.core import Grant
from bash_agent.errors import UsageError
from bash_agent.policy.grants import Grants, describe_grants, is_reading_grant, reading_grant
from bash_agent.policy.guard import Guard

MAKE = Grant("program", "make", label="allow make")


@pytest.fixture
def after_always(judge):
    """Answer `a` to one command, and return the guard."""

    def after_always(cmd):
        grants = Grants(None)
        guard = Guard(grants=grants)
        offered = judge(cmd, guard).grants
        assert offered
        assert all(grant.label for grant in offered)
        for grant in offered:
            grants.add(grant)
        return guard

    return after_always


@pytest.mark.parametrize(
    ("first", "covered", "still_asked"),
    [
        ("ls | wc -l", ["wc a.txt", "ls -la"], ["cat a.txt", "ls > out", "ls; rm a.txt"]),
        ("cat a.txt", ["cat b.txt"], ["cat .env", "PATH=bin cat a.txt"]),
        ("git status", ["git log"], ["git stash", "git -C vendor status"]),
        ("mkdir x", ["mkdir -p y/z"], ["mkdir ../x", "mkdir -m 777 x", "mkdir $(ls)", "mkdir .git/hooks"]),
        ("touch x", ["touch src/y"], ["touch ./-delete", "touch x; mkdir y"]),
        (
            "echo a > new",
            ["echo b > src/new", "cp a.txt c.txt"],
            ["echo a > a.txt", "echo a > link.txt", "cp a.txt b.txt"],
        ),
        ("echo a >> a.txt", ["echo b >> a.txt"], ["echo b >> b.txt", "echo b > a.txt"]),
        (
            "git add -A; git commit -m x",
            ["git commit -am y"],
            ["git commit --amend -m y", "git -C vendor add ."],
        ),
    ],
)
def test_kind_grants_are_narrow(judge, after_always, first, covered, still_asked):
    guard = after_always(first)
    assert [cmd for cmd in [first, *covered] if not judge(cmd, guard).granted] == []
    assert [cmd for cmd in still_asked if judge(cmd, guard).granted] == []


def test_neighbouring_reading_grants_are_described_together():
    grants = [reading_grant("sort"), reading_grant("head"), MAKE, reading_grant("wc")]
    assert describe_grants(grants) == "read-only uses of sort, head; allow make; read-only uses of wc"
    assert is_reading_grant(Grant("kind", "read sort"))
    assert not is_reading_grant(Grant("words", "read sort", label="read-only uses of sort"))


def test_a_kind_that_writes_holds_only_in_its_folder(project, judge_in, after_always):
    guard = after_always("mkdir x")
    assert judge_in(project / "src", "mkdir x", guard).granted
    assert not judge_in(project.parent, "mkdir x", guard).granted


@pytest.mark.parametrize(
    "cmd",
    [
        "rm a.txt",
        "rm -r logs",
        "mv a.txt c",
        "> a.txt",
        "sed -i p a.txt",
        "mkdir x; rm a.txt",
        "cat .env",
        "make; eval x",
        "python3 x.py .env",
    ],
)
def test_never_offered(judge, cmd):
    judgement = judge(cmd)
    assert (judgement.grants, judgement.granted) == ((), False)


def test_a_relative_program_is_tied_to_its_path(judge, after_always):
    guard = after_always("./gen")
    assert judge("cd src && ../gen", guard).verdict == "confirm"
    assert judge("cd src && ./gen", guard).verdict == "unlisted"
    assert judge("./gen; cd src; ./gen", guard).verdict == "unlisted"
    assert judge("gen", guard).verdict == "unlisted"


def test_a_sourced_script_is_granted_by_itself(judge, after_always):
    guard = after_always("source setup.sh")
    assert [judge(cmd, guard).verdict for cmd in (". ./setup.sh", "source other.sh")] == [
        "confirm",
        "unlisted",
    ]


def test_keep_list_and_revoke(tmp_path):
    path = tmp_path / "new" / "grants.json"
    first, second = Grants(path), Grants(path)
    first.add(MAKE)
    assert (first.list(), second.list(), path.exists()) == ([(MAKE, False)], [], False)
    first.keep(MAKE)
    assert first.list() == second.list() == [(MAKE, True)]
    assert second.list()[0][0].label == "allow make"
    assert path.stat().st_mode & 0o777 == 0o600
    second.revoke(MAKE)
    assert not first.covers(MAKE)


def test_agents_that_share_the_file_lose_nothing(tmp_path):
    path = tmp_path / "grants.json"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: Grants(path).keep(Grant("program", f"p{number}")), range(24)))
    assert len(Grants(path).list()) == 24


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("{\n,", "damaged: line 2"),
        ("[]", "damaged"),
        (json.dumps({"version": 1, "grants": [{"sort": "all", "subject": "x"}]}), "damaged"),
        (json.dumps({"version": 1, "grants": [{"sort": "kind", "subject": 1}]}), "damaged"),
        (json.dumps({"version": 4}), "newer"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(tmp_path, content, problem):
    path = tmp_path / "grants.json"
    running = Grants(path)
    path.write_text(content)
    for action in (lambda: Grants(path), lambda: running.keep(MAKE)):
        with pytest.raises(UsageError, match=rf"grants\.json.*{problem}"):
            action()
    assert not running.covers(MAKE)
    assert path.read_text() == content
