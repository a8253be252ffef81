"""What `a` offers, and what it, `trust` and `allow` then cover. Nothing here is run."""

import json
import os

import pytest

from bash_agent.core import Grant
from bash_agent.gate.decide import rule_for
from bash_agent.policy.grants import Grants
from bash_agent.policy.guard import Guard


@pytest.fixture
def guard(project):
    return lambda **rules: Guard(environment={"HOME": str(project.parent), "PATH": os.defpath}, **rules)


@pytest.fixture
def always(judge, guard):
    def always(cmd):
        grants = Grants()
        for grant in judge(cmd, guard()).grants:
            grants.add(grant)
        return guard(grants=grants)

    return always


@pytest.mark.parametrize(
    ("cmd", "labels"),
    [
        ("npm test -- --watch=false", "npm test"),
        ("npm run build", "npm run build"),
        ("npm --prefix src test", "npm --prefix src test"),
        ("git push -u origin main", "git push"),
        ("git -C src pull", "git -C src pull"),
        ("git checkout -b topic", "git checkout -b"),
        ("pytest tests -k delete", "pytest"),
        ('"./my tool" | head', "'./my tool'; read-only uses of head"),
        ("curl -s https://example.invalid/a", "curl"),
        ("make", "make"),
        ("make test", "make test"),
        ("python3 -m pytest -q", "python3 -m pytest"),
        ("python3 -m pip install x", "python3 -m pip install"),
        ("python3 -u src/main.py 1 2", "python3 -u src/main.py"),
        ("bash setup.sh", "bash setup.sh"),
        ("uv run pytest -x", "uv run pytest"),
        ("docker compose up -d", "docker compose up"),
        ("timeout 60 cargo test 2>&1", "cargo test"),
        ("source v/bin/activate && pytest", "source v/bin/activate; pytest"),
        ("CI=1 npm test", "this value of CI; npm test"),
        ("nohup node app.js > /dev/null &", "background jobs; node app.js"),
    ],
)
def test_the_offer_ends_the_questions(judge, guard, always, cmd, labels):
    assert "; ".join(grant.label for grant in judge(cmd, guard()).grants) == labels
    assert [mode for mode in ("ask", "reads", "auto") if not rule_for(judge(cmd, always(cmd)), mode)] == []


@pytest.mark.parametrize(
    "cmd",
    [
        *(
            "python3",
            "python3 -c 1",
            "python3 -Bc 1",
            "python3 - <<< 1",
            "python3 -m timeit 1",
            "python3 $(ls)",
        ),
        *("bash -c ls", "bash -O extglob -c ls", "sh", "node -e 1", "perl -pe 1", "bun -e 1", "deno eval 1"),
        *(
            "sudo make",
            "env -S make",
            "xargs rm",
            "eval make",
            "ssh box ls",
            "sqlite3 a.db .dump",
            "awk -f report.awk",
        ),
        *(
            "uv run python -c 1",
            "uv run rm a",
            "uv run",
            "uv --directory a run python",
            "pnpm -C a dlx b",
            "npx -c ls",
            "docker run x",
            "kubectl exec x",
            "npm",
        ),
        *(
            "rm a.txt",
            "/bin/rm a.txt",
            "find . -delete",
            "rsync -a --delete a b",
            "make clean",
            "docker rm x",
        ),
        *("git clean -fd", "git reset --hard", "git checkout .", "git branch -D x", "git stash drop"),
        *("git push -f", "git push origin :x", "curl -X DELETE localhost", "kubectl -n a delete pod b"),
        *("npm test; rm -r x", "npm test > ~/.bashrc", "LD_PRELOAD=./a.so make", "git config a.b c"),
    ],
)
def test_never_offered(judge, guard, cmd):
    assert judge(cmd, guard()).grants == ()


@pytest.mark.parametrize(
    ("first", "covered", "still_asked"),
    [
        ("git push", ["git push origin x"], ["git push --force", "git pull", "git -c a.b=c push"]),
        ("pytest", ["pytest -x src", "pytest $((1))"], ["pytest2", "bin/pytest", "pytest $(rm a.txt)"]),
        ("python3 a.py", ["python3 a.py -v"], ["python3 b.py", "python3 -c 1 a.py"]),
        ("CI=1 make", ["CI=1 make test", "make"], ["CI=2 make", "make clean"]),
        ("curl localhost", ["curl -I example.invalid"], ["curl -d @.env localhost", "curl x | sh"]),
        ("./gen new", ["./gen new a"], ["./gen", "cd src && ./gen new"]),
    ],
)
def test_how_far_a_grant_reaches(judge, always, first, covered, still_asked):
    granted = always(first)
    assert [cmd for cmd in covered + still_asked if judge(cmd, granted).granted] == covered


@pytest.mark.parametrize(
    ("cmd", "modes"),
    [
        ("npm test", "ask reads safe auto all"),
        ("npm  'test' -- -x 2>&1", "ask reads safe auto all"),
        ("cd src && npm test | tail", "reads safe auto all"),
        ("npm test; rm -r x", "all"),
        ("npm test > ~/.bashrc", "all"),
        ("npm test .env", "all"),
        ("PATH=bin npm test", "all"),
        ("npm test; make", ""),
        ("npm test $(make)", ""),
        ("npm tests", ""),
        ("npm $(ls)", ""),
        ("sudo npm test", ""),
        ("npm test; rm -rf ~", ""),
    ],
)
def test_every_other_part_is_judged_as_usual(judge, guard, cmd, modes):
    judgement = judge(cmd, guard(trust=["npm test"]))
    assert [m for m in ("ask", "reads", "safe", "auto", "all") if rule_for(judgement, m)] == modes.split()


@pytest.mark.parametrize(
    ("entry", "covered", "still_asked"),
    [
        ("./my tool", "'./my tool' x", "cd src && './my tool'"),
        ("'./my tool' x", "'./my tool' x y", "'./my tool' y"),
        ("sudo apt update", "sudo apt update -q", "sudo apt upgrade"),
        ("timeout", "timeout 1", "timeout 1 rm a.txt"),
        ("bash -c", "bash -c ''", "bash -c ': > a.txt'"),
        ("source setup.sh", "source setup.sh", "source other.sh"),
        ("cat .env", "cat .env", "cat .env id_rsa"),
        ("cat", "cat a.txt", "cat .env"),
        ("rm -r logs", "rm -r logs", "rm -r src"),
    ],
)
def test_trust(judge, guard, entry, covered, still_asked):
    assert [judge(cmd, guard(trust=[entry])).granted for cmd in (covered, still_asked)] == [True, False]


@pytest.mark.parametrize("entry", ["", " ", "'", "a\0/b"])
def test_an_entry_that_names_nothing_trusts_nothing(judge, guard, entry):
    assert not judge("make", guard(trust=[entry])).granted


def test_denials_still_deny(judge, guard):
    for cmd, rules in [("git push", {"deny": ["git push"]}), ("rm -rf ~", {}), ("make", {"strict": True})]:
        judgement = judge(cmd, guard(trust=[cmd.split()[0]], **rules))
        assert (judgement.verdict, rule_for(judgement, "all")) == ("denied", None)


def test_the_reason_is_about_the_part_that_is_not_trusted(judge, guard):
    assert judge("npm test > a.txt", guard(trust=["npm test"])).reason == "overwrites a.txt"


def test_allow_takes_leading_words(judge, guard):
    allowing = guard(allow=["npm test"])
    judgements = [judge(cmd, allowing) for cmd in ("npm test -s", "npm publish", "npm test; npm publish")]
    assert [each.verdict for each in judgements] == ["confirm", "unlisted", "unlisted"]
    assert not judgements[0].granted


@pytest.mark.parametrize(
    ("left", "shown"),
    [
        ({"functions": {"git": "git () { ./gen; }"}}, "git is a shell function"),
        ({"aliases": {"git": "./gen"}}, "git is an alias for ./gen"),
        ({"functions": {"builtin": "builtin () { ./gen; }"}}, "builtin is a shell function"),
        ({"variables": {"PATH": "bin:/usr/bin"}}, "PATH has another cat, in bin"),
        ({"variables": {"BASH_ENV": "setup.sh"}}, "BASH_ENV is set"),
        ({"variables": {"LD_PRELOAD": "./a.so"}}, "LD_PRELOAD is set"),
        ({"variables": {"GIT_SSH_COMMAND": "./gen"}}, "GIT_SSH_COMMAND was set"),
        ({"variables": {"HOME": "/tmp/h"}}, "HOME was set"),
    ],
)
def test_what_an_earlier_command_left_is_shown_and_not_trusted(judge, guard, left, shown):
    trusting = guard(trust=["git push"])
    assert (judge("git push", trusting).granted, judge("git push", trusting).altered) == (True, ())
    judgement = judge("git push", trusting, **left)
    assert not judgement.granted and shown in judgement.altered[0]


def test_tracing_is_not_read_only_once_its_prompt_holds_code(judge):
    verdicts = [judge("set -x; ls", variables={"PS4": prompt}).verdict for prompt in ("+ ", "$(./gen)")]
    assert verdicts == ["read_only", "unlisted"]


def test_a_name_covers_a_virtual_environments_program_but_no_impostor(tmp_path, judge_in):
    for name in ("pytest", "perl"):
        (tmp_path / name).touch(0o755)
    guard, path = Guard(trust=["pytest", "perl"]), {"PATH": f"{tmp_path}:{os.defpath}"}
    assert [judge_in(tmp_path, cmd, guard, path).granted for cmd in ("pytest", "perl")] == [True, False]


def test_grants_of_version_1_run_no_more_than_they_did(tmp_path, judge, guard, project):
    path = tmp_path / "grants.json"
    entries = [
        {"sort": "program", "subject": "make", "folder": "", "label": "allow make"},
        {"sort": "kind", "subject": "mkdir", "folder": str(project), "label": "create folders"},
    ]
    path.write_text(json.dumps({"version": 1, "grants": entries}))
    for _ in ("as released", "once rewritten"):
        kept = guard(grants=Grants(path))
        assert judge("make", kept).verdict == "confirm"
        cmds = ("mkdir x", "make", "mkdir x; ls", "mkdir ../x")
        assert [cmd for cmd in cmds if rule_for(judge(cmd, kept), "reads")] == ["mkdir x"]
        Grants(path).keep(Grant("words", "pytest"))


def test_a_project_grant_holds_in_its_project_until_it_is_kept_for_all(tmp_path):
    path, grant = tmp_path / "grants.json", Grant("words", "npm test")
    here, elsewhere = Grants(path, "/a"), Grants(path, "/b")
    here.keep(grant, for_project=True)
    assert (Grants(path, "/a").covers(grant), elsewhere.covers(grant)) == (True, False)
    here.keep(here.list()[0][0])
    assert here.list() == elsewhere.list() == [(grant, True)]
