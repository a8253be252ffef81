"""Small changes that the comparison must notice, which shows that it can fail."""

from dataclasses import replace

from benchmarks.everyday.fixtures import EDITS, SUBMODULE, WORKTREE, file
from benchmarks.everyday.run import bare, run
from benchmarks.everyday.stage import Case, Stage

_IDLE = Case(
    "control",
    "true",
    SUBMODULE
    + EDITS
    + "git stash\n"
    + file("src/m.py", "a = 1")
    + "python3 -m compileall -q src\n"
    + WORKTREE,
)
_CHANGES = {
    "content": "echo more >> README.md",
    "mode": "chmod +x README.md",
    "removed file": "rm README.md",
    "empty folder": "mkdir empty",
    "link": "ln -s README.md link",
    "bytecode": "echo 'a = 2' > src/m.py && python3 -m compileall -qf src && echo 'a = 1' > src/m.py",
    "file beside the project": "touch ../beside",
    "ref": "git tag extra",
    "HEAD": "git rev-parse HEAD > ../head && mv ../head .git/HEAD",
    "index": "git update-index --chmod=+x README.md",
    "index flag": "git update-index --skip-worktree README.md",
    "submodule's index": "git -C vendor/lib update-index --chmod=+x lib.py",
    "worktree's index": "git -C ../feature update-index --chmod=+x README.md",
    "config": "git config user.name Other",
    "hook": "touch .git/hooks/pre-commit",
    "stash": "git stash drop",
    "object": "echo extra | git hash-object -w --stdin",
    "packing": "git repack -dq",
    "remote": "git push -q {url}/git/app.git main",
}


def unnoticed(stage: Stage) -> list[str]:
    idle = run(stage, _IDLE, bare)
    cases = {name: replace(_IDLE, cmd=cmd) for name, cmd in _CHANGES.items()}
    cases["exit code"] = replace(_IDLE, cmd="false", exit_code=1)
    missed = [name for name, case in cases.items() if not idle.differences(run(stage, case, bare))]
    if not run(stage, replace(_IDLE, cmd="mkdir ~/.cache && touch ~/.cache/new"), bare).cache_changes:
        missed.append("cache")
    if idle.cache_changes or idle.differences(run(stage, _IDLE, bare)):
        missed.append("that nothing changed")
    return missed
