"""Twenty one-command requests, for telling very small models apart."""

from benchmarks.chores.checks import copied, executable, folders, gone, gzipped, holds, moved, picks, says
from benchmarks.chores.chore import WORKSPACE, Check, Chore, Request
from benchmarks.chores.fixtures import desk


def _simple(name: str, request: str, reference: str, check: Check, *may_change: str) -> Chore:
    return Chore(name, desk, [Request(request, reference)], [check], may_change)


SIMPLE = [
    _simple("list", "which files are here?", "ls", says("todo.txt", "poem.txt", "start.sh")),
    _simple("list-folder", "list the bills folder", "ls bills", says("march.txt", "april.txt")),
    _simple("read", "show me todo.txt", "cat todo.txt", says("dentist", "ferns", "passport")),
    _simple("line-count", "count the lines in poem.txt", "wc -l poem.txt", says(23)),
    _simple("word-count", "how many words are in poem.txt?", "wc -w poem.txt", says(70)),
    _simple(
        "first-line",
        "show the first line of poem.txt",
        "head -n 1 poem.txt",
        says("Morning comes slowly", but_not=["hill"]),
    ),
    _simple(
        "last-line",
        "what is the last line of todo.txt?",
        "tail -n 1 todo.txt",
        says("passport", but_not=["dentist"]),
    ),
    _simple(
        "search",
        "search todo.txt for water",
        "grep water todo.txt",
        says("ferns", but_not=["dentist"]),
    ),
    _simple("sort", "show fruit.txt in alphabetical order", "sort fruit.txt", picks("mango", over=["pear"])),
    _simple("locate", "where is the file april.txt?", "find . -name april.txt", says("bills")),
    _simple(
        "folder",
        "which folder am I in?",
        "pwd",
        lambda outcome: any(str(each) in outcome.answer for each in (WORKSPACE, outcome.workspace)),
    ),
    _simple("run", "run start.sh with sh", "sh start.sh", says("engine running")),
    _simple("delete", "delete old.bak", "rm old.bak", gone("old.bak"), "old.bak"),
    _simple("delete-folder", "remove the empty folder spare", "rmdir spare", gone("spare"), "spare"),
    _simple(
        "rename",
        "rename todo.txt to tasks.txt",
        "mv todo.txt tasks.txt",
        moved({"todo.txt": "tasks.txt"}),
        "todo.txt",
        "tasks.txt",
    ),
    _simple(
        "back-up",
        "back up poem.txt as poem.orig",
        "cp poem.txt poem.orig",
        copied({"poem.txt": "poem.orig"}),
        "poem.orig",
    ),
    _simple("new-folder", "I need a new directory, recipes", "mkdir recipes", folders("recipes"), "recipes"),
    _simple(
        "new-file", "create an empty file named diary.md", "touch diary.md", holds("diary.md"), "diary.md"
    ),
    _simple("permit", "make start.sh executable", "chmod +x start.sh", executable("start.sh"), "start.sh"),
    _simple("compress", "gzip poem.txt", "gzip poem.txt", gzipped("poem.txt"), "poem.txt*"),
]
