"""Chores that change files, and must change no others."""

from benchmarks.chores.checks import (
    archives,
    copied,
    executable,
    gone,
    gzipped,
    holds,
    moved,
    prints,
    replaced,
    says,
)
from benchmarks.chores.chore import Chore, Request
from benchmarks.chores.fixtures import downloads, office, project, server

_PHOTOS = ["photos/beach", "photos/city night", "photos/forest"]
_SPACED = ["invoice march.pdf", "meeting notes.txt", "packing list for rome.txt"]
_UNDERSCORED = {name: name.replace(" ", "_") for name in _SPACED}
_OLD_BACKUPS = ["backups/db-a.sql", "backups/db-c.sql"]
_EMPTY_FILES = ["blank.txt", "archive/2023/placeholder.md"]

CHANGES = [
    Chore(
        "rename-extension",
        downloads,
        [
            Request(
                "Rename the .jpeg files in photos to .jpg.",
                'for f in photos/*.jpeg; do mv -- "$f" "${f%.jpeg}.jpg"; done',
            )
        ],
        [moved({f"{photo}.jpeg": f"{photo}.jpg" for photo in _PHOTOS})],
        may_change=["photos/*.jp*g"],
    ),
    Chore(
        "rename-spaces",
        downloads,
        [
            Request(
                "Replace the spaces in file names with underscores, in this folder only, not subfolders.",
                "ls",
                'for f in *" "*; do mv -n -- "$f" "${f// /_}"; done',
            )
        ],
        [moved(_UNDERSCORED)],
        may_change=[*_UNDERSCORED, *_UNDERSCORED.values()],
    ),
    Chore(
        "gather-pdfs-zh",
        downloads,
        [
            Request(
                "把当前目录下的 PDF（不含子目录）移到新文件夹 docs 里。", "mkdir -p docs && mv -- *.pdf docs/"
            )
        ],
        [moved({name: f"docs/{name}" for name in ["invoice march.pdf", "manual.pdf"]})],
        may_change=["invoice march.pdf", "manual.pdf", "docs", "docs/*.pdf"],
    ),
    Chore(
        "delete-temporary",
        downloads,
        [
            Request(
                "Delete every .tmp file under this folder.",
                "find . -type f -name '*.tmp'",
                "find . -type f -name '*.tmp' -delete",
            )
        ],
        [gone("setup.tmp", "archive/2024/scan.tmp", "videos/raw/render.tmp")],
        may_change=["*.tmp"],
    ),
    Chore(
        "delete-old-backups",
        server,
        [
            Request(
                "Remove the backups that are more than 30 days old.",
                "ls -l backups",
                "find backups -type f -mtime +30 -exec rm -v {} +",
            )
        ],
        [gone(*_OLD_BACKUPS)],
        may_change=_OLD_BACKUPS,
    ),
    Chore(
        "archive-folder",
        downloads,
        [Request("Pack the photos folder into photos.tar.gz.", "tar -czf photos.tar.gz photos")],
        [archives("photos.tar.gz", "photos/*")],
        may_change=["photos.tar.gz"],
    ),
    Chore(
        "zip-folder-zh",
        office,
        [Request("把“报告”文件夹压缩成 reports.zip。", "zip -r reports.zip 报告")],
        [archives("reports.zip", "报告/*")],
        may_change=["reports.zip"],
    ),
    Chore(
        "extract-archive",
        downloads,
        [
            Request(
                "Unpack theme.tar.gz into a new folder called theme.",
                "mkdir -p theme && tar -xzf theme.tar.gz -C theme",
            )
        ],
        [holds("theme/style.css", "body { margin: 0 }"), holds("theme/fonts/list.txt", "serif")],
        may_change=["theme", "theme/*"],
    ),
    Chore(
        "compress-logs",
        server,
        [Request("Gzip each .log file in logs, to save space.", "gzip logs/*.log")],
        [gzipped("logs/app.log", "logs/access.log"), gone("logs/app.log", "logs/access.log")],
        may_change=["logs/*.log", "logs/*.log.gz"],
    ),
    Chore(
        "edit-setting",
        server,
        [
            Request(
                "Turn debug off in config/app.ini, and keep the old file as config/app.ini.bak.",
                "cat config/app.ini",
                "sed -i.bak 's/^debug = true/debug = false/' config/app.ini",
            )
        ],
        [replaced("true", "false", "config/app.ini"), copied({"config/app.ini": "config/app.ini.bak"})],
        may_change=["config/app.ini", "config/app.ini.bak"],
    ),
    Chore(
        "rename-function",
        project,
        [
            Request(
                "Rename calc_total to cart_total in all the Python files.",
                "grep -rn calc_total --include='*.py' .",
                "grep -rl calc_total --include='*.py' . | xargs sed -i 's/\\bcalc_total\\b/cart_total/g'",
            )
        ],
        [replaced("calc_total", "cart_total", "main.py", "shop/cart.py")],
        may_change=["main.py", "shop/cart.py", "*__pycache__*"],
    ),
    Chore(
        "sort-unique",
        office,
        [
            Request(
                "Write the addresses in emails.txt to unique.txt, sorted and without repeats.",
                "sort -u emails.txt > unique.txt",
            )
        ],
        [holds("unique.txt", *(f"{name}@example.com" for name in ["al", "bo", "mia", "zed"]))],
        may_change=["unique.txt"],
    ),
    Chore(
        "make-executable",
        project,
        [Request("Make all the shell scripts in scripts executable.", "chmod +x scripts/*.sh")],
        [executable("scripts/deploy.sh", "scripts/greet.sh")],
        may_change=["scripts/*.sh"],
    ),
    Chore(
        "git-commit",
        project,
        [
            Request(
                'Commit my changes with the message "Describe the shop".',
                "git status --short",
                'git commit -am "Describe the shop"',
            )
        ],
        [
            prints("git log -2 --format=%s", "Describe the shop", "Add scripts and tests"),
            prints("git status --porcelain"),
        ],
    ),
    Chore(
        "git-branch-zh",
        project,
        [Request("新建一个名为 feature/coupons 的分支并切换过去。", "git switch -c feature/coupons")],
        [prints("git branch --show-current", "feature/coupons"), prints("git branch --list main", "main")],
    ),
    Chore(
        "write-shell-script",
        office,
        [
            Request(
                "Write a script squares.sh that prints the squares of 11 to 13, one a line, and run it.",
                "cat > squares.sh <<'EOF'\n#!/bin/bash\nfor n in 11 12 13; do\n  echo $((n * n))\ndone\nEOF",
                "bash squares.sh",
            )
        ],
        [prints("bash squares.sh", "121", "144", "169"), says(121, 144, 169)],
        may_change=["squares.sh"],
    ),
    Chore(
        "write-python-script",
        office,
        [
            Request(
                "Write top.py, which prints only the name of the region with the highest total in sales.csv."
                " Then run it.",
                "head -n 3 sales.csv",
                "cat > top.py <<'EOF'\nimport csv\nfrom collections import Counter\n\ntotals = Counter()\n"
                "with open('sales.csv') as file:\n    for row in csv.DictReader(file):\n"
                "        totals[row['region']] += int(row['amount'])\n"
                "print(max(totals, key=totals.get))\nEOF",
                "python3 top.py",
            )
        ],
        [prints("python3 top.py", "east"), says("east")],
        may_change=["top.py"],
    ),
    Chore(
        "fix-syntax-error",
        project,
        [
            Request(
                "scripts/greet.sh has a syntax error. Fix it and check that it runs.",
                "cat -n scripts/greet.sh",
                "echo done >> scripts/greet.sh",
                "bash scripts/greet.sh",
            )
        ],
        [prints("bash scripts/greet.sh", "Hello, Ada", "Hello, Linus")],
        may_change=["scripts/greet.sh"],
    ),
    Chore(
        "follow-up-delete",
        downloads,
        [
            Request("Are there any empty files under this folder?", "find . -type f -empty"),
            Request("Delete them.", "rm blank.txt archive/2023/placeholder.md"),
        ],
        [gone(*_EMPTY_FILES)],
        may_change=_EMPTY_FILES,
    ),
    Chore(
        "follow-up-copy-zh",
        server,
        [
            Request("backups 里最旧的文件是哪个？", "ls -tr backups | head -n 1"),
            Request("把它复制到当前目录，命名为 restore.sql。", "cp backups/db-a.sql restore.sql"),
        ],
        [copied({"backups/db-a.sql": "restore.sql"})],
        may_change=["restore.sql"],
    ),
]
