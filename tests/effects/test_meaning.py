"""What changes mean, in a preview and in the step that is recorded, with real bash and git."""

import json
import random
import shlex
import subprocess
import sys

import pytest
from effects.trees import settle
from support.program import bash_agent

from bash_agent.changes.git import scratch
from bash_agent.changes.net import net_facts
from bash_agent.core import Fact
from bash_agent.events import Changed
from bash_agent.undo.selection import Selection
from bash_agent.wording.changes import change_rows, for_model

DIRTY = "echo mine >> a.py"
SIDE = (
    "git switch -qc side; echo s > s.txt; seq 50 60 > a.py; git add .; git commit -qm s; git switch -q main"
)
SECOND = "echo more >> b.py; git commit -qam second"


def sh(cmd, cwd):
    subprocess.run(["bash", "-ec", cmd], cwd=cwd, check=True, capture_output=True)


def lines(changes, work):
    return [f"{row.text} {', '.join(row.items)}".strip() for row in change_rows(changes, str(work))]


@pytest.fixture
def repository(git, work):
    sh("git init -q; seq 9 > a.py; echo 'import os' > b.py; git add .; git commit -qm first", work)


@pytest.fixture
def told(rehearse, run, work):
    """The lines of the preview, which must also be those of the real run."""

    def told(cmd, setup=":", cwd=work):
        sh(setup, work)
        settle(work)
        preview = rehearse(cmd, cwd=cwd)
        foreseen = lines(preview.changes, work)
        assert lines(run(cmd, preview, cwd=cwd).changes, work) == foreseen
        return foreseen

    return told


@pytest.mark.parametrize(
    ("setup", "cmd", "expected"),
    [
        (DIRTY, "git commit -qam x", ["git 1 commit on main"]),
        (DIRTY, "git commit -qam x; git commit -qm y --allow-empty", ["git 2 commits on main"]),
        (DIRTY, "git commit -qam x --amend", ["git rewrites 1 commit on main"]),
        (DIRTY, "git add a.py", ["git stages a.py"]),
        (f"{DIRTY}; git add .", "git restore --staged a.py", ["git unstages a.py"]),
        (":", "git branch b; git tag -a v1 -m v1", ["git new branch b", "new tag v1"]),
        (
            DIRTY,
            "git switch -qc b; git commit -qam x",
            ["git new branch b", "1 commit on b", "switches to branch b"],
        ),
        (":", "git branch -m trunk", ["git renames branch main to trunk"]),
        (
            "git branch b; git tag v; git pack-refs --all",
            "git branch -d b; git tag -d v",
            ["git deletes branch b", "deletes tag v"],
        ),
        (
            f"{SIDE}; git gc -q",
            "git branch -D side",
            ["LOSES WORK deletes branch side, with 1 commit on no other branch"],
        ),
        (
            f"{SIDE}; git switch -q side",
            "git switch -q main",
            ["removes 1 file s.txt", "modifies 1 file a.py", "git switches to branch main"],
        ),
        (SIDE, "git merge -q side", ["modifies 1 file a.py", "creates 1 file s.txt", "git 1 commit on main"]),
        (
            f"{SIDE}; {DIRTY}; git commit -qam m",
            "git merge -q side",
            ["modifies 1 file a.py", "creates 1 file s.txt", "git leaves merge conflicts in a.py"],
        ),
        (
            f"{SIDE}; {SECOND}; git switch -q side",
            "git rebase -q main",
            [
                "modifies 3 files b.py, a.py (date only), s.txt (date only)",
                "git rewrites 1 commit on side",
                "1 commit on side",
            ],
        ),
        (
            SECOND,
            "git reset -q --hard HEAD~",
            ["LOSES WORK drops 1 commit from main", "modifies 1 file b.py"],
        ),
        (f"{SECOND}; git branch kept", "git reset -q HEAD~", ["git moves main back by 1 commit"]),
        (SECOND, "git reset -q HEAD~", ["git drops 1 commit from main, keeping the changes"]),
        (DIRTY, "git checkout -- a.py", ["LOSES WORK discards uncommitted changes to a.py"]),
        (DIRTY, "git restore --source HEAD a.py", ["LOSES WORK discards uncommitted changes to a.py"]),
        (f"{DIRTY}; git add .", "git reset -q --hard", ["LOSES WORK discards uncommitted changes to a.py"]),
        ("echo draft > new.txt", "git clean -qf", ["DELETES 1 file new.txt (6 B, uncommitted)"]),
        (
            "echo new > a.py; echo n > n",
            "git stash -qu",
            ["removes 1 file n", "modifies 1 file a.py", "git stashes uncommitted changes"],
        ),
        (
            f"{DIRTY}; git stash -q",
            "git stash pop -q",
            ["modifies 1 file a.py", "git applies and removes 1 stash"],
        ),
        (f"{DIRTY}; git stash -q", "git stash drop -q", ["LOSES WORK drops 1 stash"]),
        (DIRTY, "sed -i /mine/d a.py", ["modifies 1 file a.py"]),
        (DIRTY, "sed -i s/mine/ours/ a.py; git add a.py", ["modifies 1 file a.py", "git stages a.py"]),
        (":", "rm b.py; git commit -qam x", ["DELETES 1 file b.py (10 B)", "git 1 commit on main"]),
        (":", "git gc -q", ["git repacks its objects"]),
        (":", "rm -rf .git", ["LOSES WORK deletes the repository, with its history"]),
        (":", "git config core.pager evil", ["modifies git config .git/config"]),
        (":", "echo x > .git/hooks/pre-commit", ["creates git hook .git/hooks/pre-commit"]),
        (
            "git config core.hooksPath h; mkdir h; echo h > .gitignore",
            "touch h/a h/b",
            ["creates git hook h/a", "creates git hook h/b"],
        ),
        (":", "echo x > .git/payload", ["creates 1 file .git/payload"]),
        (":", "git init -q sub", ["git in sub new repository"]),
        (
            ":",
            "git init -q sub; git -C sub config alias.x '!y'",
            ["creates git config sub/.git/config", "git in sub new repository"],
        ),
        (
            ":",
            "mkdir s; cd s; git init -q --object-format=sha256; touch f; git add f; git commit -qm x",
            ["creates 1 file s/f", "git in s new repository", "1 commit on main"],
        ),
    ],
)
def test_git_in_words(repository, told, setup, cmd, expected):
    assert told(cmd, setup) == expected


def test_a_linked_work_tree(repository, told, work):
    assert told("git worktree add -q w")[1:] == ["git new worktree w", "new branch w"]
    assert told("git commit -qam x", "echo x >> w/a.py", work / "w") == ["git 1 commit on w"]
    assert told("git restore .", "echo y >> w/a.py", work / "w") == [
        "LOSES WORK discards uncommitted changes to w/a.py"
    ]


@pytest.mark.parametrize(
    ("cmd", "start"),
    [
        ("echo junk > .git/refs/heads/main", "OVERWRITES 1 file .git/refs/heads/main"),
        ("rm .git/HEAD", "DELETES 1 file .git/HEAD"),
        ("rm -r .git/objects/??", "DELETES 4 files"),
        ("echo junk > .git/index", "OVERWRITES 1 file .git/index"),
        ("printf '%040d' 1 > .git/refs/heads/main", "OVERWRITES 1 file .git/refs/heads/main"),
    ],
)
def test_damage_to_a_repository_is_listed_plainly(repository, told, cmd, start):
    assert told(cmd)[0].startswith(start)


def test_nothing_that_the_repository_names_is_run(repository, rehearse, work, tmp_path):
    trap = f"touch {tmp_path}/ran; cat"
    keys = ("core.fsmonitor", "core.pager", "filter.f.clean", "filter.f.smudge", "diff.external")
    settings = "; ".join(f"git config {key} '{trap}'" for key in keys)
    sh(f"echo '* filter=f' > .gitattributes; echo out > .gitignore; {DIRTY}; {settings}", work)
    preview = rehearse("touch out; git -c core.fsmonitor= stash -q; git branch b")
    assert "git new branch b" in lines(preview.changes, work) and not (tmp_path / "ran").exists()


def test_a_repository_that_hangs_git_falls_back(repository, rehearse, work, monkeypatch):
    monkeypatch.setattr(scratch, "_SECONDS", 0.3)
    sh("mkfifo .git/objects/info/alternates", work)
    preview = rehearse("cp .git/refs/heads/main .git/refs/heads/b")
    assert lines(preview.changes, work) == ["creates 1 file .git/refs/heads/b"]


IGNORING = (
    "printf '%s\\n' build/ data/ .env '*.db' '*.o' '*.log' > .gitignore; mkdir build data node_modules; "
    "for f in .env app.db x.o build/{a,b} data/c node_modules/{d,e}; do echo old > $f; done"
)


@pytest.mark.parametrize(
    ("cmd", "expected"),
    [
        (
            "mkdir __pycache__; touch __pycache__/a.pyc c.py",
            ["creates 1 file c.py", "writes 1 cached or ignored file: __pycache__/"],
        ),
        (
            "echo new | tee build/a build/b x.o run.log",
            ["writes 4 cached or ignored files: build/, run.log, x.o"],
        ),
        ("rm -r node_modules build", ["removes 4 cached or ignored files: build/, node_modules/"]),
        (
            "git clean -qfdX",
            [
                "DELETES 3 files, 12 B .env (4 B, uncommitted), app.db (4 B, uncommitted), "
                "data/c (4 B, uncommitted)",
                "removes 3 cached or ignored files: build/, x.o",
            ],
        ),
        ("echo new | tee .env data/c", ["OVERWRITES 2 files, 8 B .env (4 B), data/c (4 B)"]),
        ("mv b.py build/a", ["OVERWRITES 1 file build/a (4 B)", "moves 1 file b.py -> build/a"]),
        (
            "mkdir -p v/bin; touch v/pyvenv.cfg v/bin/pip v/mine",
            ["creates 1 file v/mine", "writes 2 cached or ignored files: v/"],
        ),
        ("echo patch >> node_modules/d", ["modifies 1 file node_modules/d"]),
        ("echo new > build/a", ["modifies 1 file build/a"]),
    ],
)
def test_generated_files_are_folded_but_no_loss_is(repository, told, cmd, expected):
    assert told(cmd, IGNORING) == expected


def test_what_is_precious_or_tracked_in_a_build_folder_is_not_folded(repository, told):
    database = "printf 'SQLite format 3\\0' > build/state; truncate -s 512 build/state"
    setup = f"{IGNORING}; git add -f build/a; git commit -qm a; touch build/.env; {database}"
    *_, loss, rest = told("rm -r build", setup)
    assert all(name in loss for name in ("DELETES 3 files", "build/a ", "build/.env", "build/state"))
    assert rest == "removes 1 cached or ignored file: build/"


def test_a_workspace_inside_a_cache_is_not_one(rehearse, work):
    (inner := work / "node_modules/mine").mkdir(parents=True)
    sh("echo a > a; echo b > b", inner)
    assert lines(rehearse("rm a b", workspace=inner).changes, inner)[0].startswith("DELETES 2 files")


@pytest.mark.parametrize(
    ("setup", "cmd", "verb"),
    [
        ("echo DEBUG=true > f", "sed -i s/true/false/ f", "modifies"),
        ("seq 20000 > f", "sort -rn f -o f", "modifies"),
        ("seq 90000 > f", "truncate -s 20000 f", "OVERWRITES"),
        ("(echo '#!/bin/sh'; seq 40) > f", "printf '#!/bin/sh\\nexit\\n' > f", "OVERWRITES"),
        ("cp /bin/true f", "cp /bin/ls f", "modifies"),
        ("head -c 999 /dev/urandom > f; printf '\\0' >> f", "head -c 999 /bin/ls > f", "OVERWRITES"),
        ("head -c 999 /bin/ls > f", "printf abc | dd of=f bs=1 seek=40 conv=notrunc", "modifies"),
    ],
)
def test_an_edit_is_no_loss(told, setup, cmd, verb):
    assert told(cmd, setup)[0].split()[0] == verb


def sql(name, script):
    code = f"import sqlite3; sqlite3.connect({name!r}).executescript({script!r})"
    return shlex.join([sys.executable, "-ISc", code])


def table(name, value, rows):
    numbers = (
        f"with recursive n(i) as (select 1 union select i + 1 from n) select {value} from n limit {rows}"
    )
    return sql(name, f"create table t(name); insert into t {numbers}")


@pytest.mark.parametrize("rows", [3, 3000])
@pytest.mark.parametrize(
    ("cmd", "verb"),
    [
        (sql("a.db", "alter table t add column age"), "creates"),
        (sql("a.db", "alter table t rename to people"), "renames"),
        (sql("a.db", "alter table t add column age; update t set age = 40"), "creates"),
        (sql("a.db", "delete from t; vacuum"), "DELETES"),
        ("cp other.db a.db", "CHANGES"),
    ],
    ids=["add", "rename", "fill", "empty", "replace"],
)
def test_a_migration_is_no_loss(told, rows, cmd, verb):
    mine, other = "'a customer with the number ' || i", "hex(i * 7919) || 'XYZ'"
    said = told(cmd, f"{table('a.db', mine, rows)}; {table('other.db', other, rows)}")
    assert [line.split()[0] for line in said] == ["database", verb, "modifies"]


def test_the_logs_of_npm_are_folded_but_not_the_loss_of_its_cache(rehearse, work, scratch_home):
    sh("mkdir -p .npm/_logs; echo x | tee .npm/_logs/1-debug-0.log .npm/{a,b}", scratch_home)
    write, rotate = "echo x > ~/.npm/_logs/2-debug-0.log", "rm ~/.npm/_logs/1-debug-0.log"
    for cmd, words in {write: "writes 1", f"{write}; {rotate}": "writes 1 and removes 1"}.items():
        [line] = lines(rehearse(cmd, workspace=work).changes, work)
        assert line.startswith(f"{words} cached")
    assert lines(rehearse("rm ~/.npm/{a,b}").changes, work)[0].startswith("DELETES 2 files")


def test_the_full_preview_shows_an_edit_once(work, need):
    need("bwrap")
    (work / "f").write_text("colour = blue\n")
    shown = bash_agent("preview", "--diff", "sed -i s/blue/green/ f; exit 3").stdout
    assert shown.count("colour = green") == shown.count("modifies 1 file") == shown.count("code 3") == 1


def test_a_turn_adds_up_and_its_steps_keep_their_words(repository, run, store, work):
    commands = (DIRTY, "git add .", "git commit -qm a", "git commit -qm b --allow-empty")
    made = [run(cmd, turn="t").changes for cmd in commands]
    expected = ["modifies 1 file a.py", "git 2 commits on main"]
    assert lines(store.net_changes([step.number for step in store.steps()]), work) == expected
    assert lines(store.diff(Selection(last_turn=True)).changes, work) == expected
    assert for_model(Changed(str(work), store.steps()[2].changes), str(work)) == "git: 1 commit on main"
    assert [step.changes for step in store.steps()] == made


def test_an_edit_that_was_committed_later_is_no_discard(repository, run, work):
    run("sed -i s/3/three/ a.py")
    sh("git commit -qam later", work)
    assert bash_agent("diff", "1").stdout.splitlines()[1].split() == ["modified", "1", "file", "a.py"]


def test_undo_and_json_tell_of_a_commit(repository, run, work):
    sh(DIRTY, work)
    run("git commit -qam x")
    changes = json.loads(bash_agent("changes", "--json").stdout)["changes"]
    assert {"kind": "modified", "path": ".git/refs/heads/main", "role": "git"} in changes
    assert [each["git"] for each in changes if "git" in each] == ["1 commit on main"]
    report = bash_agent("undo").stdout
    assert "took back: 1 commit on main" in report and ".git" not in report


def test_what_a_later_command_takes_back_is_left_out():
    new, stashed = Fact("new", "branch b"), Fact("stashed")
    told = [
        new,
        stashed,
        Fact("commits", "m", 3),
        Fact("rewritten", "m", 1),
        Fact("rewound", "m", 1),
    ]
    told += [Fact("deleted", "branch b"), Fact("popped", "", 1), Fact("dropped", "m", 1)]
    assert net_facts(told) == [Fact("commits", "m", 2), Fact("dropped", "m", 1)]


def test_no_damage_loses_a_change_or_the_step(repository, run, work, tmp_path):
    sh(f"{SIDE}; {DIRTY}; git stash -q; git pack-refs --all; cp -a .git {tmp_path}/whole", work)
    names = sorted(str(path.relative_to(work)) for path in (work / ".git").rglob("*") if path.is_file())
    names = [name for name in names if "hooks" not in name]
    harms = ["rm -f {}", ": > {}", "printf '\\0\\xff\\n' >> {}", "truncate -s 9 {}", "rm -f {0}; mkdir {0}"]
    for seed in range(25):
        chance = random.Random(seed)
        sh(f"rm -rf .git; cp -a {tmp_path}/whole .git; seq 9 > a.py", work)
        damage = "; ".join(chance.choice(harms).format(name) for name in chance.sample(names, 3))
        recording = run(f"git commit -qm x --allow-empty; {damage}; rm a.py")
        assert recording.is_stored and any("a.py" in line for line in lines(recording.changes, work)), seed
