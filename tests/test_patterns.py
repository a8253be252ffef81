"""Early Python 3.11, such as Debian 12's, keeps the half-matched last round of `(?:…)*+` (cpython#100061)."""

import importlib
import pkgutil
import re

import bash_agent


def unsafe_repeats(node):
    match node:
        case (re._constants.POSSESSIVE_REPEAT, (_, _, body)):
            safe = ("ATOMIC_GROUP", "LITERAL", "NOT_LITERAL", "IN", "ANY")
            return (len(body) > 1 or body[0][0].name not in safe) + unsafe_repeats(body)
        case tuple() | list() | re._parser.SubPattern():
            return sum(map(unsafe_repeats, node))
    return 0


def test_a_group_that_is_repeated_possessively_is_atomic():
    assert [unsafe_repeats(re._parser.parse(each)) for each in ("(x|(?:ab?c)*+)", "(?>ab?c)*+a++")] == [1, 0]
    names = [module.name for module in pkgutil.walk_packages(bash_agent.__path__, "bash_agent.")]
    patterns = [
        each
        for name in names
        if name.startswith(("bash_agent.policy.", "bash_agent.shell.", "bash_agent.ui."))
        for value in vars(importlib.import_module(name)).values()
        for each in (value.values() if isinstance(value, dict) else [value])
        if isinstance(each, re.Pattern)
    ]
    unsafe = [each.pattern for each in patterns if unsafe_repeats(re._parser.parse(each.pattern, each.flags))]
    assert len(patterns) > 50 and unsafe == []
