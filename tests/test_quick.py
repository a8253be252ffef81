import dataclasses
import re

import pytest

from bash_agent import quick


def made_with(decorator):
    @decorator
    class Pair:
        name: str
        label: str = dataclasses.field(default="", compare=False)
        key: str = dataclasses.field(default="", repr=False)

    return Pair


def attempt(action):
    try:
        return action()
    except (TypeError, AttributeError) as error:
        return type(error)


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"eq": False}, {"frozen": True, "kw_only": True}])
def test_a_class_behaves_as_the_standard_library_makes_it(options):
    def observed(pair):
        one = pair(name="a", key="k")
        return [
            repr(one),
            [one == other for other in (pair(name="a", label="b", key="k"), pair(name="a"), "a")],
            attempt(lambda: len({one, pair(name="a", key="k")})),
            attempt(lambda: pair("a").name),
            attempt(lambda: setattr(one, "label", "c")),
            dataclasses.asdict(dataclasses.replace(one, name="z")),
        ]

    assert observed(made_with(quick.dataclass(**options))) == observed(
        made_with(dataclasses.dataclass(**options))
    )


def test_a_pattern_is_compiled_only_when_used():
    broken = quick.regex("[")
    with pytest.raises(re.error):
        broken.match("")
    assert quick.regex("a+", re.I).sub("-", "bAab") == "b-b"


@pytest.mark.parametrize("frozen", [False, True])
def test_instances_are_built_as_the_standard_library_builds_them(frozen):
    def observed(decorator):
        @decorator(frozen=frozen)
        class Base:
            first: int
            items: list = dataclasses.field(default_factory=list)

            def __post_init__(self):
                self.items.append(self.first)

        @decorator(frozen=frozen, kw_only=True)
        class Derived(Base):
            last: str

        class Plain(Base):
            pass

        calls = [
            lambda: Derived(1, last="z"),
            lambda: Plain(2),
            lambda: Base(3),
            lambda: Base(4, [0]),
            lambda: Derived(5, [], "z"),
            lambda: Derived(6),
            lambda: Base(7, last="z"),
        ]
        return [attempt(lambda call=call: vars(call())) for call in calls]

    assert observed(quick.dataclass) == observed(dataclasses.dataclass)
