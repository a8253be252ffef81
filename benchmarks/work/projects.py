"""The projects in which the work takes place, each in a home folder like a developer's."""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.work.index import offer_pytest, offer_to_npm, write


def shell(root: Path, script: str) -> None:
    environment = {"HOME": str(root.parent), "PATH": f"/usr/local/bin:{os.defpath}"}
    subprocess.run(["bash", "-ec", script], cwd=root, env=environment, check=True, capture_output=True)


def repository(root: Path, files: dict[str, str]) -> None:
    settings = "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n"
    write(root.parent, {".gitconfig": settings, ".ssh/id_ed25519": "not a real key\n"})
    write(root, files)
    shell(root, "git init; git add .; git commit -m 'Start the project'")


def invoices(root: Path) -> None:
    offer_pytest(root.parent)
    files = {
        ".gitignore": ".venv/\n__pycache__/\n.pytest_cache/\n",
        "README.md": "# invoices\n\nInstall requirements-dev.txt in a virtual environment, and run pytest.\n",
        "requirements-dev.txt": "pytest\n",
        "pyproject.toml": '[tool.pytest.ini_options]\npythonpath = ["."]\n',
        "invoices/__init__.py": "",
        "invoices/totals.py": """\
def total(prices, discount_percent=0):
    subtotal = sum(prices)
    return round(subtotal - discount_percent / 100, 2)
""",
        "tests/test_totals.py": """\
from invoices.totals import total


def test_sum():
    assert total([1.5, 2.5]) == 4


def test_discount():
    assert total([100, 100], 10) == 180
""",
    }
    repository(root, files)


def notes_api(root: Path) -> None:
    reply = """\
module.exports = (res, status, body) => {
  res.writeHead(status, { 'Content-Type': 'application/json' });
  res.end(JSON.stringify(body));
};
"""
    offer_to_npm(root.parent, "json-reply", reply)
    scripts = {"start": "node server.js", "test": "node --test"}
    package = {"name": "notes", "version": "1.0.0", "scripts": scripts, "dependencies": {"json-reply": "^1"}}
    files = {
        ".gitignore": "node_modules/\n",
        "package.json": json.dumps(package, indent=2) + "\n",
        "server.js": "require('./app').listen(3000, () => console.log('listening on 3000'));\n",
        "app.js": """\
const http = require('http');
const reply = require('json-reply');

module.exports = http.createServer((req, res) => {
  if (req.url === '/notes') return reply(res, 200, ['buy milk']);
  reply(res, 404, { error: 'not found' });
});
""",
        "app.test.js": """\
const assert = require('assert');
const test = require('node:test');
const app = require('./app');

test('lists notes', async (t) => {
  await new Promise((done) => app.listen(0, done));
  t.after(() => app.close());
  const res = await fetch(`http://localhost:${app.address().port}/notes`);
  assert.deepEqual(await res.json(), ['buy milk']);
});
""",
    }
    repository(root, files)


STATS = {
    ".gitignore": "*.o\n/stats\n",
    "Makefile": """\
CFLAGS = -O2 -Wall -Werror

stats: main.o stats.o
\t$(CC) -o $@ $^ $(LDLIBS)

test: stats
\ttest "$$(./stats 2 4 4 4 5 5 7 9)" = "mean 5.00 deviation 2.00"

clean:
\trm -f stats *.o
""",
    "stats.h": "double mean(const double *x, int n);\ndouble deviation(const double *x, int n);\n",
    "main.c": """\
#include <stdio.h>
#include <stdlib.h>
#include "stats.h"

int main(int argc, char **argv) {
    double x[argc];
    for (int i = 1; i < argc; i++) x[i - 1] = atof(argv[i]);
    printf("mean %.2f deviation %.2f\\n", mean(x, argc - 1), deviation(x, argc - 1));
}
""",
    "stats.c": """\
#include "stats.h"

double mean(const double *x, int n) {
    double sum = 0;
    for (int i = 1; i < n; i++) sum += x[i];
    return sum / n;
}

double deviation(const double *x, int n) {
    double centre = mean(x, n), sum = 0;
    for (int i = 0; i < n; i++) sum += (x[i] - centre) * (x[i] - centre);
    return sqrt(sum / n);
}
""",
}


def stats(root: Path) -> None:
    repository(root, STATS)


def diverged(root: Path) -> None:
    repository(root, {".gitignore": "__pycache__/\n", "client.py": "TIMEOUT = 10\nRETRIES = 1\n"})
    shell(
        root,
        """git switch -c retries; sed -i 's/RETRIES = 1/RETRIES = 5/' client.py; git commit -am 'Retry more'
        echo 'Requests are retried.' > NOTES.md; git add .; git commit -m 'Add notes'
        git switch main; sed -i 's/= 10/= 30/' client.py; git commit -am 'Wait longer'; git switch retries""",
    )


def reporter(root: Path) -> None:
    settings = "[upload]\nhost = reports.example.com\ntimeout = 5\n\n[log]\nlevel = debug\n"
    write(root.parent, {".config/reporter/config.ini": settings})
    program = """\
import configparser
import os
import sys

config = configparser.ConfigParser()
config.read(os.path.expanduser("~/.config/reporter/config.ini"))
if config.getint("upload", "timeout") < 30:
    sys.exit("upload.timeout must be at least 30")
print("config ok, logging at", config["log"]["level"])
"""
    repository(root, {"reporter.py": program, "README.md": "Check the settings: python3 reporter.py\n"})


def job_queue(root: Path) -> None:
    files = {
        ".gitignore": "__pycache__/\n",
        "run_tests.sh": '#!/bin/sh\nexec python3 -m unittest -v "$@"\n',
        "jobs.py": """\
import sqlite3


class Queue:
    def __init__(self, path):
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.execute("create table if not exists jobs (id integer primary key, name)")

    def put(self, name):
        self.db.execute("insert into jobs (name) values (?)", [name])

    def take(self):
        number, name = self.db.execute("select id, name from jobs order by id desc").fetchone()
        self.db.execute("delete from jobs where id = ?", [number])
        return name
""",
        "test_jobs.py": """\
import tempfile
import time
import unittest

from jobs import Queue


class Jobs(unittest.TestCase):
    def setUp(self):
        self.queue = Queue(self.enterContext(tempfile.TemporaryDirectory()) + "/jobs.db")

    def test_order(self):
        self.queue.put("a")
        self.queue.put("b")
        self.assertEqual(self.queue.take(), "a")

    def test_soak(self):
        end = time.monotonic() + 30
        while time.monotonic() < end:
            self.queue.put("job")
            self.assertEqual(self.queue.take(), "job")
            time.sleep(0.05)
""",
    }
    repository(root, files)
    shell(root, "chmod +x run_tests.sh; git commit -am 'Make the script executable'")
