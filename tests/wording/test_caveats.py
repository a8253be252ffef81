"""Every kind of caveat has a sentence, and every sentence a kind."""

import re
from pathlib import Path
from typing import get_args

import bash_agent
from bash_agent.core import Caveat
from bash_agent.sandbox.limits import LIMITS
from bash_agent.sandbox.recording.journal import ObstacleKind
from bash_agent.wording import caveats


def test_the_kinds_in_the_source_are_those_that_have_a_sentence():
    families = "|".join({kind.partition(".")[0] for kind in caveats.SENTENCES})
    files = [
        each for each in Path(bash_agent.__file__).parent.rglob("*.py") if each != Path(caveats.__file__)
    ]
    source = "".join(each.read_text() for each in files)
    named = {
        *re.findall(rf'"((?:{families})\.(?!db"|json"|bash")[a-z_\d]+)"', source),
        *re.findall(r'Caveat\("([\w.]+)"', source),
    }
    built = {*(f"preview.{kind}" for kind in LIMITS), *(f"undo.{kind}" for kind in get_args(ObstacleKind))}
    assert named | built == caveats.SENTENCES.keys()


def test_any_caveat_can_be_said_whatever_a_far_gate_puts_in_it():
    for kind in [*caveats.SENTENCES, "of.another_release"]:
        for subjects in ((), ("{0}",), ("/w/a", "{x}", "c")):
            assert isinstance(caveats.say(Caveat(kind, subjects, 1.5, (Caveat("step"),)), "/w"), str)
    assert caveats.say(Caveat("message", ("{size} {0}",)), "/w") == "{size} {0}"
    assert caveats.say(Caveat("of.another_release", ("a",)), "/w") == "of.another_release: a"
