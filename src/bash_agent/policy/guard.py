"""Judges a command without running any part of it."""

import re
from collections.abc import Sequence

from bash_agent.policy import syntax
from bash_agent.policy.allowlist import DEFAULT_ALLOWLIST
from bash_agent.policy.grants import Grant, Grants
from bash_agent.policy.verdict import Judgement, ShellFacts, Verdict


class Guard:
    def __init__(
        self,
        *,
        allow: Sequence[str] = (),
        allowlist: Sequence[str] | None = None,
        deny: Sequence[str] = (),
        strict: bool = False,
        injection_regex: str = "[`$]",
        grants: Grants | None = None,
    ) -> None:
        self._allowed = {*(DEFAULT_ALLOWLIST if allowlist is None else allowlist), *allow}
        self._deny = deny
        self._injection = re.compile(injection_regex) if strict else None
        self._grants = grants or Grants()

    def judge(self, cmd: str, facts: ShellFacts) -> Judgement:
        try:
            script = syntax.parse(cmd)
        except syntax.InvalidBashError as error:
            return Judgement(Verdict.DENIED, f"not valid bash: {error}", parses=False)
        except (syntax.TooLargeError, syntax.UnreadableError) as error:
            return Judgement(Verdict.DENIED, str(error))
        calls = [
            n["Args"]
            for s in script.statements
            for n, _ in syntax.descend(s)
            if n.get("Type") == "CallExpr" and "Args" in n
        ]
        programs = tuple(dict.fromkeys("".join(p.get("Value", "$") for p in c[0]["Parts"]) for c in calls))
        wanted = [Grant("program", p, label=f"allow {p}") for p in programs if p not in self._allowed]
        missing = tuple(g for g in wanted if "*" not in self._allowed and not self._grants.covers(g))
        if set(programs) & set(self._deny) or (self._injection and (missing or self._injection.search(cmd))):
            return Judgement(Verdict.DENIED, "refused by your settings", programs)
        if missing:
            unlisted = tuple(grant.subject for grant in missing)
            return Judgement(
                Verdict.UNLISTED, f"{unlisted[0]} is not on the allowlist", programs, unlisted, missing
            )
        return Judgement(Verdict.CONFIRM, "may change files", programs)
