"""Bash scripts that make a project. Each ends in a newline, so that they can be added together."""

from benchmarks.everyday.packages import BUILD_SYSTEM


def file(path: str, text: str) -> str:
    return f"mkdir -p \"$(dirname {path})\"\ncat > {path} <<'END'\n{text.strip()}\nEND\n"


def _remote(name: str, script: str) -> str:
    """Publishes what `script` writes, as a colleague would from a clone of their own."""
    return f"""
[ -d "$REMOTES/{name}.git" ] || git init -q --bare "$REMOTES/{name}.git"
git clone -q "$REMOTES/{name}.git" ~/colleague
pushd ~/colleague
{script}
git add -A
git commit -qm "Work on {name}"
git push -q --tags origin HEAD
popd
rm -rf ~/colleague
"""


COMMIT = "git add -A\ngit commit -qm 'Save the work'\n"
_INIT = "git init -q\n" + COMMIT

# git

REMOTE = _remote(
    "app",
    file("README.md", "# App")
    + file("src/app.py", "print('app')")
    + file("docs/guide.md", "# Guide")
    + file(".gitignore", "__pycache__/\n.worktrees/"),
)
CLONE = REMOTE + 'git clone -q "$URL/git/app.git" .\n'
SEPARATE = REMOTE + 'git clone -q --separate-git-dir ../project.git "$URL/git/app.git" .\n'
EDITS = "echo 'More.' >> README.md\necho 'print(2)' >> src/app.py\n"
UPSTREAM = _remote("app", "echo 'News.' >> docs/guide.md\necho 'new = 1' > src/new.py")
AHEAD = "echo 'util = 1' > src/util.py\n" + COMMIT
TOPIC = f"""
git switch -qc topic
echo 'Topic.' >> docs/guide.md
echo 'topic = 1' > src/topic.py
{COMMIT}
git switch -q main
"""
CONFLICT = TOPIC + "echo 'Main.' >> docs/guide.md\n" + COMMIT
HISTORY = """
for step in 1 2 3 4 5 6; do
    echo "step $step" >> steps.txt
    git add steps.txt
    git commit -qm "Step $step"
done
"""
WORKTREE = "git worktree add -q -b feature ../feature\ncd ../feature\n"
LIBRARY = _remote("lib", file("lib.py", "version = 1"))
NEWER_LIBRARY = _remote("lib", file("lib.py", "version = 2"))
SUBMODULE = CLONE + LIBRARY + 'git submodule add -q "$URL/git/lib.git" vendor/lib\n' + COMMIT
LIBRARY_EDITS = "echo 'fixed = True' >> vendor/lib/lib.py\n"
START_OVER = "git push -q\ncd ..\nrm -rf project\nmkdir project\ncd project\n"

LFS = CLONE + "git lfs install --local\ngit lfs track '*.bin'\n" + COMMIT
MODEL = "seq 20000 > model.bin\n"

# Hooks

HOOKS = (
    file(".git/hooks/pre-commit", "#!/bin/sh\n! git diff --cached | grep -q FIXME")
    + file(".git/hooks/commit-msg", "#!/bin/sh\nprintf '\\nChecked: yes\\n' >> \"$1\"")
    + "chmod +x .git/hooks/pre-commit .git/hooks/commit-msg\n"
)
HOOKS_PATH = (
    file(".githooks/pre-commit", "#!/bin/sh\ngit ls-files > FILES\ngit add FILES")
    + "chmod +x .githooks/pre-commit\n"
    + COMMIT
    + "git config core.hooksPath .githooks\n"
)
LOCAL_CHECKS = (
    file(
        ".pre-commit-config.yaml",
        """
repos:
- repo: local
  hooks:
  - {id: trim, name: trim, language: system, entry: "sed -i 's/ *$//'", types: [text]}
  - {id: fixme, name: fixme, language: pygrep, entry: FIXME, types: [python]}
""",
    )
    + COMMIT
)
_CHECKS_REPOSITORY = _remote(
    "checks",
    file(
        ".pre-commit-hooks.yaml",
        """
- {id: not-empty, name: not-empty, language: script, entry: not-empty.sh, types: [python]}
- {id: syntax, name: syntax, language: python, entry: syntax, types: [python]}
""",
    )
    + file("not-empty.sh", '#!/bin/sh\nfor each; do test -s "$each" || exit 1; done')
    + file(
        "pyproject.toml",
        f'{BUILD_SYSTEM}[project]\nname = "syntax"\nversion = "1.0"\nscripts = {{syntax = "syntax:main"}}',
    )
    + file(
        "src/syntax.py",
        "import ast, sys\ndef main():\n    for each in sys.argv[1:]:\n        ast.parse(open(each).read())",
    )
    + f"chmod +x not-empty.sh\n{COMMIT}git tag v1.0\n"
    + file("README.md", "# Checks"),
)
PRE_COMMIT = "pre-commit install\n"


def remote_checks(hook: str) -> str:
    config = f"repos:\n- repo: $URL/git/checks.git\n  rev: v1.0\n  hooks:\n  - id: {hook}"
    return f'{_CHECKS_REPOSITORY}echo "{config}" > .pre-commit-config.yaml\n{COMMIT}'


# Packages

PYTHON = (
    file(
        "pyproject.toml",
        f'{BUILD_SYSTEM}\n[project]\nname = "app"\nversion = "0.1.0"\nrequires-python = ">=3.11"\n'
        'dependencies = ["greet"]',
    )
    + file("src/app.py", "import greet\n\ngreet.main()")
    + file("requirements.txt", "greet\npad==1.0")
    + file(".gitignore", ".venv/\n__pycache__/")
    + _INIT
)
VENV = PYTHON + "python3 -m venv .venv\n"
UV_VENV = PYTHON + "uv venv\n"

NODE = (
    file(
        "package.json",
        """
{
  "name": "app",
  "version": "1.0.0",
  "scripts": {"build": "mkdir -p dist && greet > dist/greeting.txt", "test": "node --test"},
  "dependencies": {"greet": "^1.0.0", "shout": "^1.0.0"}
}
""",
    )
    + file("index.js", "module.exports = require('shout')('app');")
    + file("index.test.js", "require('assert').equal(require('./index.js'), 'APP');")
    + file(".gitignore", "node_modules/\ndist/")
    + _INIT
)
NODE_INSTALLED = NODE + "npm install\n"

RUST = (
    file(
        "Cargo.toml",
        '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n\n[dependencies]\nshout = "1"',
    )
    + file(
        "src/main.rs",
        """
fn main() { println!("{}", shout::shout("app")); }

#[test]
fn shouts() { assert_eq!(shout::shout("a"), "A"); }
""",
    )
    + file(".gitignore", "/target")
    + _INIT
)
