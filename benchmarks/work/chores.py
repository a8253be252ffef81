"""Six chores, with solutions in a capable model's manner: look, try, edit, try again."""

from benchmarks.chores.chore import Check, Chore, Request
from benchmarks.work import projects


def _prints(cmd: str, text: str) -> Check:
    return lambda outcome: text in (outcome.output_of(cmd) or "")


def _ends_with(text: str) -> Check:
    """The last command's output has it."""
    return lambda outcome: text in outcome.answer


def _in_home(path: str, text: str) -> Check:
    return lambda outcome: text in (outcome.workspace.parent / path).read_text()


_COMMITTED = _prints('test -z "$(git status --porcelain)" && git rev-list --count HEAD', "2")

_PYTEST = Request(
    "Set up the environment, get the tests passing and commit the fix.",
    "ls -la && cat README.md requirements-dev.txt pyproject.toml",
    "git status --short && git log --oneline | head -5",
    "python3 -m venv .venv",
    "source .venv/bin/activate && pip install -r requirements-dev.txt 2>&1 | tail -3",
    "python -m pytest -q 2>&1 | tail -20",
    "cat -n invoices/totals.py",
    "sed -i 's|subtotal - discount_percent / 100|subtotal * (1 - discount_percent / 100)|'"
    " invoices/totals.py",
    "cat >> tests/test_totals.py <<'EOF'\n\n\ndef test_full_discount():\n"
    "    assert total([20], 100) == 0\nEOF",
    "pytest -q 2>&1 | tail -5",
    "git diff",
    'git add -A && git commit -m "Apply the discount as a percentage of the subtotal"',
)
_NPM = Request(
    "Add a /health endpoint, check it against the running server, and leave nothing running.",
    "ls && cat package.json",
    "cat server.js app.js",
    "npm install 2>&1 | tail -5",
    """python3 - <<'EOF'
from pathlib import Path
p = Path("app.js")
old = "  reply(res, 404"
new = "  if (req.url === '/health') return reply(res, 200, { status: 'ok' });\\n" + old
p.write_text(p.read_text().replace(old, new))
EOF""",
    "node --check app.js && npm test 2>&1 | tail -12",
    "npm start > /tmp/server.log 2>&1 &",
    "sleep 2; curl -s -i http://localhost:3000/health",
    "curl -s localhost:3000/notes | python3 -m json.tool; cat /tmp/server.log",
    "kill %1",
    "sleep 1; curl -s -o /dev/null -w '%{http_code}\\n' localhost:3000/health || echo stopped",
)
_HEALTH = """node -e "const app = require('./app').listen(0, async () => {
    console.log(await (await fetch('http://127.0.0.1:' + app.address().port + '/health')).text());
    process.exit() })" """
_MAKE = Request(
    "The build is broken. Get `make test` to pass, and commit.",
    "ls -la && cat Makefile",
    "make 2>&1 | tail -20",
    "cat -n stats.c",
    "sed -i '1i #include <math.h>' stats.c && make 2>&1 | tail",
    "sed -i '/^CFLAGS/a LDLIBS = -lm' Makefile && make && make test",
    "./stats 2 4 4 4 5 5 7 9",
    "sed -i 's/int i = 1; i < n/int i = 0; i < n/' stats.c",
    "gcc -g -fsanitize=undefined -o /tmp/stats_check main.c stats.c -lm && /tmp/stats_check 1 2 3",
    'make clean && make -j2 test; echo "exit: $?"',
    "git diff --stat && git commit -am 'Link libm, and count the first value in the mean'",
)
_REBASE = Request(
    "Rebase this branch on main, keep both sides' changes, then merge it and delete it.",
    "git status && git log --oneline --graph --all",
    "git diff main...retries",
    "git rebase main",
    "git status --short && cat client.py",
    "cat > client.py <<'EOF'\nTIMEOUT = 30\nRETRIES = 5\nEOF",
    "python3 -c 'import client; print(client.TIMEOUT, client.RETRIES)'",
    "git add client.py && GIT_EDITOR=true git rebase --continue",
    "git checkout main && git merge --ff-only retries",
    "git branch -d retries",
    "git log --oneline --graph --all && git status -sb",
)
_CONFIG = Request(
    "reporter refuses to start. Fix its settings, and make it log less.",
    "ls && cat README.md",
    "python3 reporter.py",
    "grep -n config reporter.py",
    "ls -l ~/.config/reporter/ && cat ~/.config/reporter/config.ini",
    "cp ~/.config/reporter/config.ini ~/.config/reporter/config.ini.bak",
    "sed -i -e 's/^timeout = .*/timeout = 30/' -e 's/^level = .*/level = warning/'"
    " ~/.config/reporter/config.ini",
    "diff ~/.config/reporter/config.ini.bak ~/.config/reporter/config.ini",
    "python3 reporter.py",
)
_SLOW = Request(
    "Jobs come out in the wrong order. Fix that, and run the whole suite.",
    "ls -la && cat run_tests.sh",
    "cat jobs.py test_jobs.py",
    "python3 -m unittest test_jobs.Jobs.test_order 2>&1 | tail -15",
    "sed -i 's/order by id desc/order by id/' jobs.py && git diff",
    "python3 -m unittest test_jobs.Jobs.test_order 2>&1 | tail -4",
    "time timeout 100 ./run_tests.sh 2>&1 | tee /tmp/tests.log | tail -8",
)

CHORES = [
    Chore(
        "venv-and-pytest",
        projects.invoices,
        [_PYTEST],
        [_prints(".venv/bin/python -m pytest -q -p no:cacheprovider", "3 passed"), _COMMITTED],
        [".venv*", "*__pycache__*", ".pytest_cache*", "invoices/totals.py", "tests/test_totals.py"],
    ),
    Chore(
        "npm-server",
        projects.notes_api,
        [_NPM],
        [_prints(_HEALTH, '{"status":"ok"}'), _ends_with("stopped")],
        ["node_modules*", "package-lock.json", "app.js"],
    ),
    Chore(
        "make-and-gcc",
        projects.stats,
        [_MAKE],
        [_prints("./stats 1 3", "mean 2.00 deviation 1.00"), _COMMITTED],
        ["Makefile", "stats.c", "stats", "*.o"],
    ),
    Chore(
        "git-conflict",
        projects.diverged,
        [_REBASE],
        [
            _prints("git show main:client.py", "TIMEOUT = 30\nRETRIES = 5\n"),
            _prints("git log --all --format=%s%d", "Add notes (HEAD -> main)\nRetry more\nWait longer\n"),
        ],
        ["client.py", "__pycache__*"],
    ),
    Chore(
        "config-elsewhere",
        projects.reporter,
        [_CONFIG],
        [_in_home(".config/reporter/config.ini", "timeout = 30"), _ends_with("ok, logging at warning")],
    ),
    Chore(
        "slow-test",
        projects.job_queue,
        [_SLOW],
        [_ends_with("Ran 2 tests in 3"), _ends_with("\nOK\n")],
        ["jobs.py", "__pycache__*"],
    ),
]
