"""How many changing commands get a complete preview with the default settings."""

import json
import os
import shlex
import sys
from pathlib import Path

from bash_agent.errors import AgentError
from benchmarks.chores.chore import Chore
from benchmarks.chores.stage import staged
from benchmarks.work.driver import Step
from benchmarks.work.index import INSTALL_PYTEST, offer_pytest, write
from benchmarks.work.projects import STATS, repository, shell
from benchmarks.work.run import drive

COMMANDS = [
    "python3 scripts/export.py",
    "python3 - <<'EOF'\nfrom pathlib import Path\np = Path('shop/cart.py')\n"
    "p.write_text(p.read_text().replace('total', 'cart_total'))\nEOF",
    "python3 -m compileall -q shop",
    "python3 -m json.tool --sort-keys package.json package.sorted.json",
    "python3 -m venv env2",
    ".venv/bin/pip --version > versions.txt && .venv/bin/pip freeze > requirements.txt",
    ".venv/bin/pip install --no-index --no-deps ~/.index/simple/iniconfig/*.whl --target vendor",
    ".venv/bin/pip uninstall -y pluggy",
    ".venv/bin/python -m pytest -q --junitxml=report.xml 2>&1 | tail -5",
    "npm run build",
    "npm version patch --no-git-tag-version",
    "npm pack",
    "node -e \"require('fs').writeFileSync('config.json', JSON.stringify({ port: 3000 }))\"",
    "make",
    "gcc -O2 -o /tmp/stats main.c stats.c -lm",
    "cmake -S . -B build && cmake --build build",
    "git clone . ../copy",
    "git stash",
    "git rebase --autostash main",
    "git commit -am 'Extend the notes'",
    "git switch -c fix && git merge --no-edit main",
    "git reset --hard HEAD~1",
    "git worktree add ../hotfix main",
    "git gc -q",
    "tar czf /tmp/backup.tar.gz --exclude=.venv .",
    "mkdir -p restored && tar xzf logs.tar.gz -C restored",
    "zip -qr shop.zip shop",
    "gzip logs/*.log",
    "sed -i 's/debug/info/' ~/.config/shop/config.ini",
    "echo 'export EDITOR=vim' >> ~/.bashrc",
    "install -D -m 755 scripts/export.py ~/.local/bin/shop-export",
    "sqlite3 shop.db 'alter table orders add column paid integer default 0'",
    "sqlite3 shop.db .dump > dump.sql && sqlite3 copy.db < dump.sql",
    "ruff format shop",
    "shfmt -w scripts/release.sh",
    "jq '.private = true' package.json > tmp.json && mv tmp.json package.json",
    "grep -rl total shop tests | xargs perl -pi -e 's/\\btotal\\b/cart_total/g'",
    "find logs -name '*.log' -size -10k -delete",
    "bash scripts/release.sh",
    "rm -rf .venv",
]


def _project(root: Path) -> None:
    offer_pytest(root.parent)
    write(root.parent, {".config/shop/config.ini": "level = debug\n", ".bashrc": "umask 022\n"})
    build = "mkdir -p dist && node -p \"'// built'\" | cat - web/app.js > dist/app.js"
    package = {"name": "shop", "version": "1.0.0", "files": ["web"], "scripts": {"build": build}}
    files = {
        **STATS,
        "Makefile": f"LDLIBS = -lm\n{STATS['Makefile']}",
        "stats.c": f"#include <math.h>\n{STATS['stats.c']}",
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.13)\nproject(stats C)\n"
        "add_executable(stats main.c stats.c)\ntarget_link_libraries(stats m)\n",
        ".gitignore": ".venv/\n__pycache__/\n*.o\n*.db\n",
        "NOTES.md": "# Notes\n",
        "package.json": json.dumps(package),
        "web/app.js": "console.log('shop');\n",
        "shop/cart.py": "def total( prices ):\n  return sum( prices )\n",
        "tests/test_cart.py": "from shop.cart import total\n\n\ndef test_one():\n    assert total([1])\n",
        "scripts/export.py": "import csv, sqlite3\nwith open('orders.csv', 'w') as file:\n"
        "    csv.writer(file).writerows(sqlite3.connect('shop.db').execute('select * from orders'))\n",
        "scripts/release.sh": "set -e\nmkdir   -p release\ncp -r shop release/;date >release/STAMP\n",
        **{f"logs/day{day}.log": "started\n" * 100 for day in range(5)},
    }
    repository(root, files)
    shell(
        root,
        """tar czf logs.tar.gz logs; git switch -c feature; git add .; git commit -m 'Keep the logs'
        git switch main; echo MIT > LICENSE; git add .; git commit -m 'Add a licence'; git switch feature
        echo more >> NOTES.md
        sqlite3 shop.db 'create table orders (id, sum); insert into orders values (1, 9)'""",
    )


def _shortfall(step: Step) -> str:
    """Each of these commands succeeds and changes something, so a preview must show both."""
    if step.incomplete:
        return step.incomplete
    if step.exit_code:
        return f"said to be complete, but it failed with {step.exit_code}"
    return "" if step.foreseen else "said to be complete, but it shows no change"


def report() -> None:
    formatters = f"PATH=$PATH:{shlex.quote(os.path.dirname(sys.executable))}"
    with staged(Chore("previews", _project, [], [])) as stage:
        prepared, _, *steps = drive(
            stage,
            "ask",
            [("bare", INSTALL_PYTEST), ("gated", formatters), *(("previewed", cmd) for cmd in COMMANDS)],
        )
    if prepared.exit_code:
        raise AgentError(f"The project could not be set up:\n{prepared.output}")
    for step in steps:
        print(f"{step.seconds:4.1f} s {step.foreseen:>5} changes  {step.cmd.splitlines()[0][:80]}")
        if shortfall := _shortfall(step):
            print(f"{'':>22}NOT COMPLETE: {shortfall}")
    print(f"\n{sum(not _shortfall(step) for step in steps)} of {len(steps)} are complete (aim: 37).")
