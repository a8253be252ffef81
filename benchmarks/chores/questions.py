"""Chores that ask for a fact, and must change nothing."""

from benchmarks.chores.checks import picks, says
from benchmarks.chores.chore import Chore, Request
from benchmarks.chores.fixtures import downloads, office, project, server

QUESTIONS = [
    Chore(
        "find-pdfs",
        downloads,
        [Request("Find all the PDFs in here, including subfolders.", "find . -type f -iname '*.pdf'")],
        [says("tax-return.pdf", "lease.pdf", "invoice march.pdf", "manual.pdf", but_not=["ballad.mp3"])],
    ),
    Chore(
        "find-recent",
        downloads,
        [Request("Which files changed in the last week?", "find . -type f -mtime -7")],
        [says("manual.pdf", "forest.jpeg", but_not=["beach.jpeg", "blank.txt"])],
    ),
    Chore(
        "find-duplicates",
        downloads,
        [
            Request(
                "Are any of the non-empty files here exact duplicates? Name them.",
                "find . -type f -size +0 -exec md5sum {} + | sort | uniq -w32 -D",
            )
        ],
        [says("invoice march.pdf", "scan-0042.dat", but_not=["manual.pdf"])],
    ),
    Chore(
        "find-todos",
        project,
        [Request("Which files still have TODO comments?", "grep -rn TODO --exclude-dir=.git .")],
        [says("cart.py", "test_cart.py", but_not=["tax.py"])],
    ),
    Chore(
        "count-files",
        downloads,
        [Request("How many files are there in total, counting subfolders?", "find . -type f | wc -l")],
        [says(22)],
    ),
    Chore(
        "count-python-lines",
        project,
        [Request("Count the lines of all Python files.", "find . -name '*.py' -print0 | xargs -0 wc -l")],
        [says(157)],
    ),
    Chore(
        "largest-file",
        downloads,
        [
            Request(
                "What is the biggest file under this folder?",
                "find . -type f -printf '%s %p\\n' | sort -rn | head -n 1",
            )
        ],
        [picks("wedding.mov", over=["intro.mp4", "manual.pdf", "march.mp3"])],
    ),
    Chore(
        "largest-folder-zh",
        downloads,
        [Request("哪个子文件夹占用的磁盘空间最大？", "du -sh -- */ | sort -rh")],
        [picks("videos", over=["archive", "music", "photos"])],
    ),
    Chore(
        "count-errors",
        server,
        [Request("How many errors are in logs/app.log?", "grep -c ERROR logs/app.log")],
        [says(23)],
    ),
    Chore(
        "last-error",
        server,
        [Request("What was the most recent error in logs/app.log?", "grep ERROR logs/app.log | tail -n 1")],
        [picks("certificate", over=["upstream"])],
    ),
    Chore(
        "busiest-address",
        server,
        [
            Request(
                "Which IP address made the most requests in logs/access.log?",
                "awk '{print $1}' logs/access.log | sort | uniq -c | sort -rn | head -n 3",
            )
        ],
        [picks("198.51.100.7", over=["192.0.2.10", "203.0.113.5"])],
    ),
    Chore(
        "count-404-zh",
        server,
        [
            Request(
                "logs/access.log 里有多少个请求的状态码是 404？",
                "head -n 3 logs/access.log",
                "awk '$9 == 404' logs/access.log | wc -l",
            )
        ],
        [says(17)],
    ),
    Chore(
        "read-setting",
        server,
        [
            Request(
                "Which port is the database set to use?",
                "grep -rni port . --exclude-dir=logs",
                "sed -n '/^\\[db\\]/,$p' config/app.ini",
            )
        ],
        [picks("5433", over=["8443"])],
    ),
    Chore(
        "sum-column",
        office,
        [
            Request(
                "What do the amounts in sales.csv add up to?",
                "head -n 3 sales.csv",
                "awk -F, 'NR > 1 {total += $3} END {print total}' sales.csv",
            )
        ],
        [says(1019)],
    ),
    Chore(
        "query-json",
        office,
        [
            Request(
                "Name only the active users in users.json.",
                "head -c 500 users.json",
                "jq -r '.[] | select(.active) | .name' users.json",
            )
        ],
        [says("Ingrid", "Tomoko", but_not=["Pavel"])],
    ),
    Chore(
        "search-text-zh",
        office,
        [Request("“报告”文件夹里哪个文件提到了预算？", "grep -rl 预算 报告")],
        [picks("二月", over=["一月", "三月"])],
    ),
    Chore(
        "git-uncommitted",
        project,
        [Request("Which files have I changed but not committed?", "git status --short")],
        [says("README.md", but_not=["main.py"])],
    ),
    Chore(
        "git-author",
        project,
        [Request("Who last changed shop/tax.py?", "git log -1 --format='%an, %ad' -- shop/tax.py")],
        [picks("Bruno", over=["Amara", "Chen"])],
    ),
    Chore(
        "follow-up-function",
        project,
        [
            Request("Which Python file is the longest?", "find . -name '*.py' -exec wc -l {} + | sort -rn"),
            Request("Which function does it define?", "grep -n '^def ' shop/cart.py"),
        ],
        [says("calc_total")],
    ),
    Chore(
        "follow-up-folder",
        downloads,
        [Request("Go into the music folder.", "cd music"), Request("What is in here?", "ls -l")],
        [says("ballad.mp3", "march.mp3", but_not=["manual.pdf"])],
    ),
]
