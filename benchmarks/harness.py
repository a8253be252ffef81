"""A scratch home and folder, and a scripted endpoint on loopback."""

import contextlib
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tests.support.endpoint import ScriptedEndpoint


@contextlib.contextmanager
def scratch() -> Iterator[tuple[ScriptedEndpoint, dict[str, str], str]]:
    """The endpoint, an environment that points at it, and a folder to start in."""
    with tempfile.TemporaryDirectory() as root, contextlib.closing(ScriptedEndpoint()) as endpoint:
        home, work = f"{root}/home", f"{root}/work"
        os.mkdir(home)
        os.mkdir(work)
        env = {"PATH": os.environ["PATH"], "HOME": home, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        yield endpoint, env | {"BASH_AGENT_BASE_URL": endpoint.url, "BASH_AGENT_MODEL": "scripted"}, work


def cpu_seconds() -> float:
    """Of this process and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def resident_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def process_cpu_seconds(pid: int, *, children: bool = False) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if children else 13])) / os.sysconf("SC_CLK_TCK")


def row(label: str, figure: str, ratio: float | None = None, aim: float | None = None) -> None:
    verdict = "" if ratio is None else f"{ratio:6.2f}x"
    if ratio is not None and aim is not None:
        verdict += f"  (aim {aim:g}x: {'met' if ratio <= aim else 'MISSED'})"
    print(f"{label:<52}{figure:>12}{verdict}", flush=True)
