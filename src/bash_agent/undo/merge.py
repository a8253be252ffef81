"""Taking one change out of a file, or putting it back in, while later changes to the file stay."""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.changes.versions import Version
from bash_agent.undo.contents import Contents
from bash_agent.undo.groups import run_git

MAX_MERGED_BYTES = 16 << 20


def merge(
    current: Version | None, base: Version | None, goal: Version | None, contents: Contents
) -> Version | None:
    """`current` with the change from `base` to `goal`. None if the two changes touch the same thing."""
    if not (current and base and goal and current.is_file and base.is_file and goal.is_file):
        return None
    merged = current
    if not base.same_rights(goal):
        if not (current.same_rights(base) or current.same_rights(goal)):
            return None
        merged = current.with_rights_of(goal)
    if base.same_content(goal) or current.same_content(goal):
        return merged
    if current.same_content(base):
        return merged._replace(
            content=goal.content, size=goal.size, mtime=goal.mtime, held=goal.held, shared=goal.shared
        )
    if any(side.size > MAX_MERGED_BYTES or not contents.has(side) for side in (current, base, goal)):
        return None
    # git fails on overlapping changes and on binary files.
    with contextlib.suppress(OSError, subprocess.SubprocessError), tempfile.TemporaryDirectory() as folder:
        for name, side in (("current", current), ("base", base), ("goal", goal)):
            with open(Path(folder, name), "wb") as file:
                contents.write(side, file)
        run_git(folder, "merge-file", "--quiet", "current", "base", "goal")
        result = Path(folder, "current")
        digest = contents.save_for_now(str(result), Cancel())
        return merged._replace(content=digest, size=result.stat().st_size, mtime=time.time_ns(), held="")
    return None
