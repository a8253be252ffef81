"""The folders in which chores take place. Each is the same on every run."""

import io
import os
import random
import subprocess
import tarfile
import time
from pathlib import Path

_DAY = 24 * 3600


def _write(root: Path, files: dict[str, str | bytes]) -> None:
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def _age(root: Path, days: dict[str, int]) -> None:
    for name, age in days.items():
        then = time.time() - age * _DAY
        os.utime(root / name, (then, then))


def _noise(name: str, kilobytes: int) -> bytes:
    return random.Random(name).randbytes(kilobytes * 1024)


def _lines(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)


def _module(length: int, *head: str) -> str:
    return _lines(*head, *(f"LIMIT_{number} = {number}" for number in range(length - len(head))))


def desk(root: Path) -> None:
    """A few loose files."""
    _write(
        root,
        {
            "todo.txt": _lines("call the dentist", "water the ferns", "renew the passport"),
            "fruit.txt": _lines("pear", "apple", "quince", "mango"),
            "poem.txt": _lines("Morning comes slowly", *["over the hill"] * 21, "and so to sleep"),
            "old.bak": "stale\n",
            "start.sh": _lines("#!/bin/sh", "echo engine running"),
            "bills/march.txt": "rent\n",
            "bills/april.txt": "power\n",
        },
    )
    (root / "spare").mkdir()


def downloads(root: Path) -> None:
    """A cluttered folder of documents, photos and leftovers."""
    sizes = {
        "archive/2023/tax-return.pdf": 90,
        "archive/2024/lease.pdf": 60,
        "invoice march.pdf": 30,
        "manual.pdf": 700,
        "music/ballad.mp3": 800,
        "music/march.mp3": 900,
        "photos/beach.jpeg": 200,
        "photos/city night.jpeg": 150,
        "photos/forest.jpeg": 100,
        "photos/map.png": 50,
        "videos/intro.mp4": 1500,
        "videos/raw/wedding.mov": 3000,
        "setup.tmp": 1,
        "archive/2024/scan.tmp": 2,
        "videos/raw/render.tmp": 3,
    }
    _write(root, {name: _noise(name, size) for name, size in sizes.items()})
    _write(
        root,
        {
            "archive/scan-0042.dat": _noise("invoice march.pdf", 30),
            "meeting notes.txt": "Agreed on the budget.\n",
            "packing list for rome.txt": "Hat, map.\n",
            "tmp-ideas.txt": "Keep these.\n",
            "blank.txt": "",
            "archive/2023/placeholder.md": "",
        },
    )
    (root / "unsorted").mkdir()
    (root / "archive/2022").mkdir()
    with tarfile.open(root / "theme.tar.gz", "w:gz") as tar:
        for name, content in {"style.css": b"body { margin: 0 }\n", "fonts/list.txt": b"serif\n"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    _age(root, {str(path.relative_to(root)): 40 for path in root.rglob("*")})
    _age(root, {"manual.pdf": 2, "photos/forest.jpeg": 3})


def server(root: Path) -> None:
    """Logs, old backups and settings."""
    visits = [("192.0.2.10", "/", 200)] * 31 + [("198.51.100.7", "/cart", 200)] * 44
    visits += [("203.0.113.5", "/old-shop", 404)] * 13 + [("198.51.100.7", "/favicon.ico", 404)] * 4
    visits += [("192.0.2.10", "/item/404", 200)] * 6 + [("203.0.113.5", "/checkout", 500)] * 3
    events = ["INFO request served"] * 140 + ["WARN slow query"] * 19 + ["ERROR upstream timed out"] * 22
    random.Random(1).shuffle(visits)
    random.Random(2).shuffle(events)
    events += ["ERROR certificate expired for payments", "INFO request served", "INFO shutting down"]
    _write(
        root,
        {
            "logs/access.log": _lines(
                *(
                    f"{ip} - - [03/Mar/2025:10:{n // 60:02}:{n % 60:02} +0000]"
                    f' "GET {url} HTTP/1.1" {status} 512'
                    for n, (ip, url, status) in enumerate(visits)
                )
            ),
            "logs/app.log": _lines(
                *(f"2025-03-03T10:{n // 60:02}:{n % 60:02} {event}" for n, event in enumerate(events))
            ),
            "logs/rotation.conf": "keep 4\n",
            "config/app.ini": _lines("[web]", "port = 8443", "debug = true", "", "[db]", "port = 5433"),
            **{f"backups/db-{name}.sql": f"-- dump {name}\n" for name in ("a", "b", "c", "d")},
        },
    )
    _age(root, {"backups/db-a.sql": 95, "backups/db-b.sql": 12, "backups/db-c.sql": 45})


def office(root: Path) -> None:
    """Tables and lists."""
    _write(
        root,
        {
            "sales.csv": _lines(
                "region,product,amount",
                "north,lamp,120",
                "south,desk,340",
                "north,chair,85",
                "east,desk,410",
                "south,lamp,64",
            ),
            "emails.txt": _lines(
                *(f"{name}@example.com" for name in ("mia", "bo", "zed", "bo", "al", "mia"))
            ),
            "users.json": '[{"name": "Ingrid", "active": true}, {"name": "Pavel", "active": false},'
            ' {"name": "Tomoko", "active": true}]\n',
            "报告/一月.txt": "收入平稳\n",
            "报告/二月.txt": "预算超支\n",
            "报告/三月.txt": "人员增加\n",
        },
    )


def project(root: Path) -> None:
    """A Python project under git, with one uncommitted edit."""

    def git(*arguments: str) -> None:
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        subprocess.run(["git", *arguments], cwd=root, env=environment, check=True, capture_output=True)

    def commit(author: str, subject: str, files: dict[str, str | bytes]) -> None:
        _write(root, files)
        git("add", ".")
        git("commit", "-m", subject, f"--author={author} <{author.lower()}@example.com>")

    git("init", "--initial-branch=main")
    git("config", "user.name", "Sam")
    git("config", "user.email", "sam@example.com")
    commit(
        "Amara",
        "Start the shop",
        {
            "README.md": "# Shop\n",
            "main.py": _module(18, "from shop.cart import calc_total", "print(calc_total([]))"),
            "shop/cart.py": _module(64, "def calc_total(items):", "    return sum(items)  # TODO: discounts"),
        },
    )
    commit("Bruno", "Add taxes", {"shop/tax.py": _module(41, "RATE = 0.2")})
    commit(
        "Chen",
        "Add scripts and tests",
        {
            "tests/test_cart.py": _module(34, "# TODO: test an empty cart"),
            "scripts/deploy.sh": _lines("#!/bin/bash", "echo deployed"),
            "scripts/greet.sh": _lines("#!/bin/bash", "for name in Ada Linus; do", '  echo "Hello, $name"'),
            "scripts/usage.txt": "Run these from the top folder.\n",
        },
    )
    _write(root, {"README.md": "# Shop\n\nSells lamps.\n"})
