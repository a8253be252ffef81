"""Which parts of a command the user has approved beforehand, and what `a` would add."""

import shlex
from dataclasses import dataclass

from bash_agent.core import Grant, Verdict
from bash_agent.policy.findings import Concern, Findings
from bash_agent.policy.grants import Grants
from bash_agent.policy.leading_words import offered_grant
from bash_agent.policy.phrases import READING
from bash_agent.policy.scope import Scope
from bash_agent.policy.uses import Entries, Use


@dataclass(frozen=True)
class Coverage:
    trusted: set[Use]
    """The uses whose leading words are trusted or granted."""
    missing: tuple[Grant, ...]
    """With these, every part would be covered. Empty if some part never can be."""
    rest: Verdict | None
    """The verdict on the parts that are not covered, leaving the allowlist aside."""


def coverage_of(findings: Findings, scope: Scope, trust: Entries, grants: Grants) -> Coverage:
    held = grants.in_force()

    def is_held(wanted: Grant | None) -> bool:
        return wanted is not None and any(grant.covers(wanted) for grant in held)

    offers = {use: offered_grant(use, scope) for use in findings.uses}
    granted = [shlex.split(grant.subject) for grant in held if grant.sort == "words"]
    # A grant for `git push` does not reach a use that would not have been offered, such as `--force`.
    trusted = {
        use
        for use, offer in offers.items()
        if trust.lead(use) or (offer and any(map(use.starts_with, granted)))
    }

    def is_trusted(concern: Concern) -> bool:
        if concern.use not in trusted or concern.verdict is not Verdict.CONFIRM:
            return False
        return concern.may_write or trust.spell_out(concern.use)

    def grant_for(concern: Concern) -> Grant | None:
        if concern.verdict is not Verdict.CONFIRM or not concern.may_write:
            return None
        return concern.kind or (offers[concern.use] if concern.use else None)

    wanted = [(c.verdict, grant_for(c)) for c in findings.concerns if not is_trusted(c)]
    wanted += [(Verdict.READ_ONLY, _reading(use)) for use in findings.readers if use not in trusted]
    uncovered = [(verdict, grant) for verdict, grant in wanted if not is_held(grant)]
    missing = [grant for _, grant in uncovered if grant]
    return Coverage(
        trusted,
        tuple(dict.fromkeys(missing)) if len(missing) == len(uncovered) else (),
        max((verdict for verdict, _ in uncovered), key=list(Verdict).index, default=None),
    )


def _reading(use: Use) -> Grant:
    name = use.written.rpartition("/")[2]
    return Grant("kind", f"read {name}", label=READING + name)
