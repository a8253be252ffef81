"""The commands, as a developer would type them. None is adapted to the sandbox."""

from functools import partial

from benchmarks.everyday.fixtures import (
    AHEAD,
    CLONE,
    COMMIT,
    CONFLICT,
    EDITS,
    HISTORY,
    HOOKS,
    HOOKS_PATH,
    LFS,
    LIBRARY,
    LIBRARY_EDITS,
    LOCAL_CHECKS,
    MODEL,
    NEWER_LIBRARY,
    NODE,
    NODE_INSTALLED,
    PRE_COMMIT,
    PYTHON,
    REMOTE,
    RUST,
    SEPARATE,
    START_OVER,
    SUBMODULE,
    TOPIC,
    UPSTREAM,
    UV_VENV,
    VENV,
    WORKTREE,
    remote_checks,
)
from benchmarks.everyday.stage import Case

_in_subfolder = partial(Case, workspace="project/src")
_in_submodule = partial(Case, workspace="project/vendor/lib")
_in_worktree = partial(Case, workspace="feature")
_COMMIT = 'git commit -am "Update the app"'

_GIT = [
    Case("git-status", "git status && git diff && git log --oneline -5", CLONE + EDITS),
    Case("git-init", 'git init && git add . && git commit -m "First commit"', "echo '# App' > README.md"),
    Case("git-commit", 'git add -A && git commit -m "Update the app"', CLONE + EDITS),
    Case("git-amend", "git commit -a --amend --no-edit", CLONE + AHEAD + EDITS),
    Case("git-mv", "git mv src/app.py src/main.py", CLONE),
    Case("git-restore", "git restore README.md", CLONE + EDITS),
    Case("git-reset", "git reset --soft HEAD~1", CLONE + AHEAD),
    Case("git-revert", "git revert --no-edit HEAD", CLONE + AHEAD),
    Case("git-stash", "git stash -u", CLONE + EDITS + "touch notes.txt"),
    Case("git-stash-pop", "git stash pop", CLONE + EDITS + "git stash"),
    Case("git-switch-tracking", "git switch -c feat origin/main", CLONE),
    Case("git-branch-rename", "git branch -m main trunk", CLONE),
    Case("git-branch-delete", "git branch -d done", CLONE + "git branch --track done origin/main"),
    Case("git-remote-add", "git remote add upstream {url}/git/app.git", CLONE),
    Case("git-config", 'git config user.name "Ada Lovelace"', CLONE),
    Case("git-rebase", "git switch topic && git rebase main", CLONE + TOPIC + AHEAD),
    Case("git-merge", "git merge --no-edit topic", CLONE + TOPIC + AHEAD),
    Case("git-merge-conflict", "git merge topic", CLONE + CONFLICT, exit_code=1),
    Case("git-cherry-pick", "git cherry-pick topic", CLONE + TOPIC + AHEAD),
    Case("git-tag", 'git tag -a v1.0 -m "Release 1.0"', CLONE),
    Case("git-gc", "git gc", CLONE + HISTORY),
    Case(
        "git-bisect",
        "git bisect start HEAD HEAD~5 && git bisect run sh -c '! grep -q 4 steps.txt'",
        CLONE + HISTORY,
    ),
    Case("git-sparse-checkout", "git sparse-checkout set src", CLONE),
    Case("git-worktree-add", "git worktree add .worktrees/fix -b fix", CLONE),
    Case("git-clone", "git clone {url}/git/app.git", REMOTE),
    Case("git-clone-shallow", "git clone --depth 1 {url}/git/lib.git third_party/lib", CLONE + LIBRARY),
    Case("git-fetch", "git fetch --all --prune", CLONE + UPSTREAM),
    Case("git-pull", "git pull", CLONE + UPSTREAM),
    Case("git-pull-rebase", "git pull --rebase origin main", CLONE + UPSTREAM + AHEAD),
    Case("git-push", "git push", CLONE + AHEAD),
    Case("git-push-upstream", "git push -u origin topic", CLONE + TOPIC),
    Case("git-push-rejected", "git push origin main", CLONE + UPSTREAM + AHEAD, exit_code=1),
]

_LAYOUTS = [
    _in_subfolder("subfolder-commit", _COMMIT, CLONE + EDITS),
    _in_subfolder("subfolder-stash", "git stash", CLONE + EDITS),
    _in_subfolder("subfolder-switch", "git switch topic", CLONE + TOPIC),
    _in_subfolder("subfolder-pull", "git pull", CLONE + UPSTREAM),
    _in_subfolder("subfolder-push", "git push -u origin topic", CLONE + TOPIC),
    Case("submodule-add", "git submodule add {url}/git/lib.git vendor/lib", CLONE + LIBRARY),
    Case(
        "submodule-update",
        "git submodule update --init --recursive",
        SUBMODULE + START_OVER + 'git clone -q "$URL/git/app.git" .',
    ),
    Case("submodule-update-remote", "git submodule update --remote", SUBMODULE + NEWER_LIBRARY),
    Case("submodule-clone", "git clone --recurse-submodules {url}/git/app.git", SUBMODULE + START_OVER),
    Case("submodule-commit-from-top", f"cd vendor/lib && {_COMMIT}", SUBMODULE + LIBRARY_EDITS),
    _in_submodule("submodule-commit", _COMMIT, SUBMODULE + LIBRARY_EDITS),
    _in_submodule("submodule-pull", "git pull origin main", SUBMODULE + NEWER_LIBRARY),
    _in_worktree("worktree-commit", _COMMIT, CLONE + WORKTREE + EDITS),
    _in_worktree("worktree-stash", "git stash", CLONE + WORKTREE + EDITS),
    _in_worktree(
        "worktree-rebase", "git fetch && git rebase origin/main", CLONE + WORKTREE + AHEAD + UPSTREAM
    ),
    _in_worktree("worktree-push", "git push -u origin HEAD", CLONE + WORKTREE + AHEAD),
    Case("separate-commit", _COMMIT, SEPARATE + EDITS),
    Case("separate-switch", "git checkout -b feat origin/main", SEPARATE),
    Case("separate-pull", "git pull --ff-only", SEPARATE + UPSTREAM),
]

_LFS = [
    Case("lfs-track", 'git lfs track "*.bin"', CLONE),
    Case("lfs-add", "git add model.bin", LFS + MODEL),
    Case("lfs-commit", 'git commit -m "Add the model"', LFS + MODEL + "git add model.bin"),
    Case("lfs-push", "git push origin main", LFS + MODEL + COMMIT),
    Case("lfs-clone", "git clone {url}/git/app.git", LFS + MODEL + COMMIT + START_OVER),
    Case(
        "lfs-pull",
        "git lfs pull",
        LFS + MODEL + COMMIT + START_OVER + 'GIT_LFS_SKIP_SMUDGE=1 git clone -q "$URL/git/app.git" .',
    ),
]

_HOOKS = [
    Case("hook-commit", _COMMIT, CLONE + HOOKS + EDITS),
    Case("hook-refuses", _COMMIT, CLONE + HOOKS + "echo FIXME >> README.md", exit_code=1),
    Case("hook-path", _COMMIT, CLONE + HOOKS_PATH + EDITS),
    Case("pre-commit-local", _COMMIT, CLONE + LOCAL_CHECKS + PRE_COMMIT + EDITS),
    Case(
        "pre-commit-unstaged",
        'git add src && git commit -m "Update the app"',
        CLONE + LOCAL_CHECKS + PRE_COMMIT + EDITS,
    ),
    Case(
        "pre-commit-fixes",
        "pre-commit run --all-files",
        CLONE + LOCAL_CHECKS + "echo 'More.  ' >> README.md",
        exit_code=1,
    ),
    Case("pre-commit-clones", _COMMIT, CLONE + remote_checks("not-empty") + PRE_COMMIT + EDITS),
    Case("pre-commit-python", _COMMIT, CLONE + remote_checks("syntax") + PRE_COMMIT + EDITS),
    Case(
        "pre-commit-cached",
        _COMMIT,
        CLONE + remote_checks("syntax") + "pre-commit install --install-hooks\n" + EDITS,
    ),
]

_PIP = [
    Case("pip-venv", "python3 -m venv .venv", PYTHON),
    Case("pip-install", ".venv/bin/pip install greet", VENV),
    Case(
        "pip-requirements",
        "python3 -m venv .venv && source .venv/bin/activate && pip install -r requirements.txt",
        PYTHON,
    ),
    Case("pip-editable", ".venv/bin/python -m pip install -e .", VENV),
    Case("pip-source", ".venv/bin/pip install slug", VENV),
    Case("pip-upgrade", ".venv/bin/pip install -U shout", VENV + ".venv/bin/pip install shout==1.0"),
    Case("pip-uninstall", ".venv/bin/pip uninstall -y greet", VENV + ".venv/bin/pip install greet"),
    Case("pip-download", "pip download -r requirements.txt -d wheels", PYTHON),
    Case("pip-missing", "pip download greet==9.0", PYTHON, exit_code=1),
]

_UV = [
    Case("uv-venv", "uv venv", PYTHON),
    Case("uv-pip-install", "uv pip install -r requirements.txt", UV_VENV),
    Case("uv-lock", "uv lock", PYTHON),
    Case("uv-sync", "uv sync", PYTHON),
    Case("uv-sync-cached", "uv sync --frozen", PYTHON + "uv sync\nrm -r .venv"),
    Case("uv-add", "uv add pad", PYTHON + "uv sync"),
    Case("uv-run", "uv run python src/app.py", PYTHON),
    Case("uv-tool-run", "uvx greet", PYTHON),
]

_NPM = [
    Case("npm-install", "npm install", NODE),
    Case("npm-add", "npm install --save-dev pad", NODE_INSTALLED),
    Case("npm-install-script", "npm install native", NODE),
    Case("npm-uninstall", "npm uninstall greet", NODE_INSTALLED),
    Case("npm-ci", "npm ci", NODE_INSTALLED),
    Case("npm-run", "npm run build", NODE_INSTALLED),
    Case("npm-test", "npm test", NODE_INSTALLED),
    Case("npm-pack", "npm pack", NODE),
    Case("npm-exec", "npm exec -- greet", NODE_INSTALLED),
    Case("npm-exec-fetches", "npx --yes greet", CLONE),
]

_CARGO = [
    Case("cargo-new", "cargo new hello", ""),
    Case("cargo-fetch", "cargo fetch", RUST),
    Case("cargo-add", "cargo add whisper", RUST),
    Case("cargo-build", "cargo build", RUST),
    Case("cargo-build-cached", "cargo build --release", RUST + "cargo fetch"),
    Case("cargo-test", "cargo test", RUST),
]

_DOWNLOADS = [
    Case("curl-json", "curl -fsS {url}/api/status | python3 -m json.tool", CLONE),
    Case("curl-save", "curl -fsSLO {url}/files/data.csv", CLONE),
    Case("curl-unpack", "curl -sL {url}/files/latest | tar xz", CLONE),
    Case(
        "curl-post",
        """curl -s -X POST -H 'Content-Type: application/json' -d '{"a": 1}' {url}/api/echo > reply.json""",
        CLONE,
    ),
    Case("curl-missing", "curl -f {url}/files/missing.csv", CLONE, exit_code=22),
    Case("wget-save", "wget {url}/files/data.csv", CLONE),
    Case("wget-redirect", "wget -q -O tool.tar.gz {url}/files/latest", CLONE),
]

_MOVED_CACHES = [
    Case(
        "moved-pip-variable",
        ".venv/bin/pip install greet slug",
        VENV,
        variables={"PIP_CACHE_DIR": "{root}/home/caches/pip"},
    ),
    Case(
        "moved-pip-conf",
        "pip download greet -d wheels",
        PYTHON + 'echo "cache-dir = $HOME/caches/pip" >> ~/.config/pip/pip.conf',
    ),
    Case("moved-uv", "uv sync", PYTHON + "uv lock", variables={"UV_CACHE_DIR": "{root}/disk/uv"}),
    Case("moved-npm", "npm install", NODE + 'echo "cache=$HOME/caches/npm" >> ~/.npmrc'),
    Case(
        "moved-cargo",
        "cargo build",
        RUST + 'mkdir -p "$CARGO_HOME"\nmv ~/.cargo/config.toml "$CARGO_HOME"',
        variables={"CARGO_HOME": "{root}/disk/cargo"},
    ),
    Case(
        "moved-pre-commit",
        _COMMIT,
        CLONE + remote_checks("not-empty") + PRE_COMMIT + EDITS,
        variables={"PRE_COMMIT_HOME": "{root}/home/caches/pre-commit"},
    ),
]

CASES = [*_GIT, *_LAYOUTS, *_LFS, *_HOOKS, *_PIP, *_UV, *_NPM, *_CARGO, *_DOWNLOADS, *_MOVED_CACHES]
PROGRAMS = (
    *("bash", "bwrap", "cargo", "cc", "curl", "git", "git-lfs", "node", "npm", "npx"),
    *("pip", "pre-commit", "python3", "tar", "uv", "uvx", "wget"),
)
