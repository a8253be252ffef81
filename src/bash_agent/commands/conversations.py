"""`bash-agent history` and `bash-agent trace`."""

import os
import shutil
import sys
import time
from argparse import Namespace
from itertools import islice

from bash_agent.errors import ExitCode
from bash_agent.transcript import archive, views
from bash_agent.ui.text import clipped, harmless, one_line, short_path
from bash_agent.wording.text import counted

# At two lines each, they fit a screen of 24.
_LATEST = 10


def main(args: Namespace) -> int:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200
    found = archive.summaries(args.words)
    shown = 0
    for each in islice(found, None if args.all else _LATEST):
        shown += 1
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time))
        print(f"{each.id}  {when}  {counted(each.turns, 'turn')}  {short_path(each.workspace)}")
        print(clipped(f"  {one_line(each.title)}", width))
    sys.stdout.flush()
    if next(found, None):
        print(f"These are the latest {shown}. Add words to search, or --all.", file=sys.stderr)
    nothing = "No saved conversation holds those words." if args.words else "No conversations are saved yet."
    print("Continue one with bash-agent --resume ID." if shown else nothing, file=sys.stderr)
    return ExitCode.OK


def trace(args: Namespace) -> int:
    # Only the flags: a config file that is broken must not keep anyone from the record.
    target, folder = args.flags.get("target", "local"), args.flags.get("workspace", ".")
    workspace = os.path.realpath(os.path.expanduser(folder) if target == "local" else ".")
    for record in archive.find_trace(args.id, workspace=workspace, target=target):
        if step := views.trace_step(record):
            print(harmless(step))
    return ExitCode.OK
