"""Typed results in the words that a user would see, for comparing."""

import os

from bash_agent.wording.caveats import say, say_incomplete
from bash_agent.wording.effects import sentences
from bash_agent.wording.undo import about_paths, say_problems


def said(caveats):
    """A list of caveats, or a dict of them by path. The current folder is taken for the workspace."""
    if isinstance(caveats, dict):
        return about_paths(caveats, os.getcwd())
    return [say(each, os.getcwd()) for each in caveats]


def problems(outcome):
    return say_problems(outcome, os.getcwd())


def why_incomplete(effect):
    return say_incomplete(effect.incomplete, effect.workspace)


def limits_of(effect):
    """Each kind of limit that the rehearsal ran into, with its first subject."""
    return {each.kind.removeprefix("preview."): "".join(each.subjects[:1]) for each in effect.incomplete}


def remarks(effect):
    return sentences(effect.remarks, effect)
