"""The system's packages, as apt's own simulation foresees them. Nothing takes their changes back."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bash_agent.beyond.interface import Kind
from bash_agent.changes.delta import Delta
from bash_agent.core import Caveat, Fact, Impact, Judgement
from bash_agent.sandbox.stand_ins import StandIn

_PROGRAMS = ("apt", "apt-get")
_ACTION = re.compile(r"(?m)^(Inst|Remv|Purg) (\S+)( \[)?")
_ORDER = ("also removed", "removed", "purged", "installed", "upgraded")


class Apt(Kind):
    name = "apt"
    programs = frozenset({*_PROGRAMS, "sudo"})
    seconds = 20  # without rights it may have to build its cache anew

    def is_named(self, judgement: Judgement) -> bool:
        return any(os.path.basename(program) in _PROGRAMS for program in judgement.programs)

    def stand_in(self, cwd: str) -> StandIn:
        return _Simulator()


class _Simulator(StandIn):
    programs = dict.fromkeys(Apt.programs, Path(__file__).with_name("apt.bash"))

    def impacts(self, notes: str, delta: Delta) -> Iterator[Impact]:
        runs = [run.partition("\n") for run in notes.split("\0")[1:]]
        simulations = [(words.split(), output) for words, _, output in runs if words != "update"]
        if not simulations:
            return
        packages: dict[str, dict[str, None]] = defaultdict(dict)
        caveats = [Caveat("apt.lasting")]
        for words, output in simulations:
            for action, name, had_one in _ACTION.findall(output):
                packages[_sort(action, name, bool(had_one), words)][name] = None
            if error := re.search(r"(?m)^(?:E|Error): (.*)", output):
                caveats.append(Caveat("apt.fails", (error[1][:200],)))
            elif not output.endswith("ended\n"):
                caveats.append(Caveat("apt.unfinished"))
        if not (packages or caveats[1:]):
            caveats.append(Caveat("apt.nothing"))
        caveats += [Caveat("apt.old_lists")] if len(simulations) < len(runs) else []
        caveats += [Caveat("apt.apart")] if len(simulations) > 1 else []
        facts = (
            Fact(sort, "", len(packages[sort]), tuple(packages[sort])) for sort in _ORDER if sort in packages
        )
        yield Impact(Apt.name, facts=tuple(facts), caveats=tuple(dict.fromkeys(caveats)))


def _sort(action: str, name: str, had_one: bool, words: list[str]) -> str:
    if action == "Inst":
        return "upgraded" if had_one else "installed"
    # A word may add an architecture, a version or a release, and a sign.
    if name.partition(":")[0] not in {re.split("[:=/]", word)[0].rstrip("-") for word in words}:
        return "also removed"
    return "purged" if action == "Purg" else "removed"
