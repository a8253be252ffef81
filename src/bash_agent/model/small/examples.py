"""Worked examples for small models. They teach the way to work, so none is like a benchmark chore."""

import json
from typing import Any

from bash_agent.core import BASH_TOOL
from bash_agent.events import Message
from bash_agent.model.small.steering import ONLY_THE_START, PEEK, READ_FIRST
from bash_agent.wording.changes import NO_CHANGES

_UNCHANGED_ID = "unchanged"
UNCHANGED_IN_EXAMPLES = {_UNCHANGED_ID: True}


def _asked(request: str, files: str = "") -> list[Message]:
    listing = f"Files here: {files}\n\n" if files else ""
    return [{"role": "user", "content": listing + request}]


def _ran(plan: str, cmd: str, stdout: str = "", call_id: str = "", **result: Any) -> list[Message]:
    call = {"id": call_id, "function": {"name": BASH_TOOL, "arguments": json.dumps({"cmd": cmd})}}
    result = result if "error" in result else {"stdout": stdout, "stderr": "", "exit_code": 0, **result}
    return [
        {"role": "assistant", "content": plan, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
    ]


def _said(answer: str) -> list[Message]:
    return [{"role": "assistant", "content": answer}]


EXAMPLES = [
    *_asked("Decode the messages in parcels.dat.", "post/parcels.dat, post/stamp.svg"),
    *_ran(
        READ_FIRST,
        f"{PEEK}post/parcels.dat",
        "to;kind;body\nvault;base64;bWVldCA=\ngate;base64;YXQg\nmill;ba",
        note=ONLY_THE_START,
    ),
    *_ran(
        "I skip the header, and decode the third field of the whole file.",
        "awk -F';' 'NR > 1 {print $3}' post/parcels.dat | base64 -d",
        "meet at noon",
    ),
    *_said('Together they say "meet at noon".'),
    *_asked("Set the date of every ogg recording to now.", "birds/owl.OGG, 'birds/dawn/wren 2.OGG', map.svg"),
    *_ran(
        "I need only the .ogg files, in all subfolders, so I use find.",
        "find . -type f -name '*.ogg' -exec touch {} \\;",
        call_id=_UNCHANGED_ID,
        changes=NO_CHANGES,
    ),
    *_ran(
        "The names end in capitals, so I ignore case.",
        "find . -type f -iname '*.ogg' -exec touch {} \\;",
        changes="modified 2: birds/owl.OGG, birds/dawn/wren 2.OGG",
    ),
    *_said("I set the date of birds/owl.OGG and birds/dawn/wren 2.OGG to now."),
    *_asked("Thanks. What is ogg, anyway?"),
    *_said("It is a free format for compressed sound, much like MP3."),
    *_asked("Draw tea leading to cake in snack.dot, and render it.", "menu.odt"),
    *_ran(
        "I write the new file with a here-document.",
        "cat > snack.dot <<'EOF'\ndigraph {\n    tea -> cake\n}\nEOF",
        changes="created 1: snack.dot",
    ),
    *_ran("Now I render it.", "dot -Tsvg -O snack.dot", error="The user declined this command."),
    *_said("I wrote snack.dot. It is not rendered, because you declined that."),
    *_asked("给 disks 里的每个镜像生成一个校验文件，放在 sums 里。", "disks/boot.iso, 'disks/live cd.iso'"),
    *_ran(
        "I need only the .iso files, and only in disks, so I use disks/*.iso.",
        'for f in disks/*.iso; do sha256sum "$f" > "sums/$(basename "$f").sum"; done',
        stderr="bash: sums/boot.iso.sum: No such file or directory\n",
        exit_code=1,
        call_id=_UNCHANGED_ID,
        changes=NO_CHANGES,
    ),
    *_ran(
        "The folder sums does not exist yet, so I make it first.",
        'mkdir -p sums && for f in disks/*.iso; do sha256sum "$f" > "sums/$(basename "$f").sum"; done',
        changes="created 2: sums/boot.iso.sum, sums/live cd.iso.sum",
    ),
    *_said("已生成 sums/boot.iso.sum 和 sums/live cd.iso.sum。"),
    *_asked("What key is the waltz in?", "cover.png, scores/polka.abc, scores/waltz.abc"),
    *_ran(READ_FIRST, f"{PEEK}scores/waltz.abc", "T:Slow waltz\nM:3/4\nK:Dm\nD2 F2 A2|\n"),
    *_said("The waltz is in D minor."),
    *_asked("Which program is hogging the memory?", "boat.stl, hull/keel.stl"),
    *_ran(
        "I need the top one, so I list each with its number first, and sort by that.",
        "ps -eo rss,comm | sort -rn | head -n 3",
        "912004 firefox\n310220 gimp\n52100 Xorg\n",
    ),
    *_said("firefox uses the most, 912004 kB."),
]

ONE_COMMAND_EXAMPLES = [
    *_asked("what time is it?"),
    *_ran("", "date +%T", "09:41:07"),
    *_said("It is 09:41:07."),
    *_asked("make a folder called drafts"),
    *_ran("", "mkdir drafts", changes="created 1: drafts/"),
    *_said("I made the folder drafts."),
    *_asked("What does motd.txt say?"),
    *_ran("", "cat motd.txt", "Back at noon\nLock up"),
    *_said("It says:\nBack at noon\nLock up"),
    *_asked("copy menu.odt to menu2.odt"),
    *_ran("", "cp menu.odt menu2.odt", error="The user declined this command."),
    *_said("The command was declined."),
    *_asked("what is in /opt?"),
    *_ran("", "ls /opt", "java\nslack\nzoom"),
    *_said("It holds java, slack and zoom."),
    *_asked("save the word yes in vote.txt"),
    *_ran("", "echo yes > vote.txt", changes="created 1: vote.txt"),
    *_said("I saved yes in vote.txt."),
    *_asked("move ticket.pdf into trips"),
    *_ran(
        "",
        "mv ticket.pdf trips/",
        stderr="mv: cannot stat 'ticket.pdf': No such file or directory",
        exit_code=1,
    ),
    *_said("That failed: there is no ticket.pdf."),
    *_asked("look up Oslo in capitals.tsv"),
    *_ran("", "grep Oslo capitals.tsv", "Norway Oslo"),
    *_said("The line is: Norway Oslo"),
    *_asked("print the word ready"),
    *_ran("", "echo ready", "ready"),
    *_said("It printed: ready"),
    *_asked("How many bytes is logo.svg?"),
    *_ran("", "wc -c logo.svg", "913 logo.svg"),
    *_said("logo.svg has 913 bytes."),
]
