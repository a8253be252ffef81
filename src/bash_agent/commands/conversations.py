"""`bash-agent history` and `bash-agent trace`."""

import shutil
import sys
import time
from argparse import Namespace

from bash_agent.errors import ExitCode
from bash_agent.transcript import archive, views
from bash_agent.ui.text import clipped, counted, harmless, one_line, short_path


def main(args: Namespace) -> int:
    width, found = shutil.get_terminal_size().columns if sys.stdout.isatty() else 200, False
    for each in archive.summaries(args.words):
        found = True
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(each.time))
        print(f"{each.id}  {when}  {counted(each.turns, 'turn')}  {short_path(each.workspace)}")
        print(clipped(f"  {one_line(each.title)}", width))
    nothing = "No saved conversation holds those words." if args.words else "No conversations are saved yet."
    print("Continue one with bash-agent --resume ID." if found else nothing, file=sys.stderr)
    return ExitCode.OK


def trace(args: Namespace) -> int:
    for record in archive.find_trace(args.id):
        if step := views.trace_step(record):
            print(harmless(step))
    return ExitCode.OK
