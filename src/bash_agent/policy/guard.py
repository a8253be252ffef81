"""Judges a command without running any part of it."""

import os
import re
from collections.abc import Mapping, Sequence

from bash_agent.config.values import Config
from bash_agent.core import Judgement, Verdict
from bash_agent.errors import UsageError
from bash_agent.paths import config_dir
from bash_agent.policy import denylist, secret_files, syntax
from bash_agent.policy.allowlist import DEFAULT_ALLOWLIST
from bash_agent.policy.arguments import printable, shown
from bash_agent.policy.coverage import Entries, coverage_of
from bash_agent.policy.findings import Concern, Findings, TooComplexError, Use
from bash_agent.policy.grants import Grants
from bash_agent.policy.lookup import Lookup
from bash_agent.policy.scope import Scope, ShellFacts
from bash_agent.policy.secret_shapes import MASK
from bash_agent.policy.walker import Walker

_LONGEST_SUMMARY = 90
_MASK_REASON = (
    f"{MASK} stands for a hidden value and must not be written to a file; "
    "the other lines can be changed (with sed, say), or the value put in by hand"
)


class Guard:
    def __init__(
        self,
        *,
        allow: Sequence[str] = (),
        allowlist: Sequence[str] | None = None,
        trust: Sequence[str] = (),
        deny: Sequence[str] = (),
        strict: bool = False,
        injection_regex: str = "[`$]",
        grants: Grants | None = None,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """`allowlist` replaces the default one; `allow` and `deny` add to the lists.

        `environment` is the one that the shell starts with.
        """
        self._allowed = frozenset({*(DEFAULT_ALLOWLIST if allowlist is None else allowlist), *allow})
        self._allow = [entry for entry in (*(allowlist or ()), *allow) if " " in entry]
        self._default_list = allowlist is None
        self._trust, self._deny = tuple(trust), tuple(deny)
        self._strict = strict
        try:
            self._injection = re.compile(injection_regex)
        except re.error as error:
            raise UsageError(f"injection_regex is not a valid regular expression: {error}.") from error
        self._grants = grants or Grants()
        self._lookup = Lookup(environment)

    def judge(self, cmd: str, facts: ShellFacts) -> Judgement:
        """Safe to call from any thread. Never raises."""
        findings = Findings()
        findings.steps_left += len(cmd)  # Length alone is no reason to give up.
        try:
            self._examine(cmd, facts, findings)
        except syntax.InvalidBashError as error:
            complaint = printable(str(error)[:100])
            return Judgement(Verdict.DENIED, f"is not valid bash: {complaint}", parses=False)
        except syntax.TooLargeError as error:
            return Judgement(Verdict.DENIED, str(error))
        except syntax.UnreadableError as error:
            findings.opaque(f"cannot be checked, because {error}")
        except (TooComplexError, RecursionError):
            findings.opaque("is too complex for the guard to follow")
        except Exception as error:  # A fault in a rule must end in a question, not in a crash or a pass.
            findings.opaque(f"could not be checked ({type(error).__name__} in the guard)")
        self._apply_settings(cmd, findings)
        return self._conclude(findings, facts)

    def _examine(self, cmd: str, facts: ShellFacts, findings: Findings) -> None:
        script, scope = syntax.parse(cmd), Scope.start(facts)
        for word in syntax.RESERVED_WORDS.intersection([*facts.aliases, *facts.functions]):
            if word in cmd:
                findings.opaque(f"{word} has been redefined in this shell")
        if "builtin" in facts.functions:  # The shell calls it while it restores its state.
            findings.opaque(reason := "builtin is a shell function, which runs before every command")
            findings.altered.append(reason)
        for name in facts.active_variables.intersection(re.findall(r"\w+", cmd)):
            findings.changes_meaning(f"{name} was declared so that bash may run its value as code")
        Walker(scope, findings, self._lookup).script(script)
        secret_files.check_unknown_reads(scope, findings)

    def _apply_settings(self, cmd: str, findings: Findings) -> None:
        for name, args in findings.invocations if self._deny else ():
            if entry := denylist.matching_entry(self._deny, name, args):
                findings.deny(f"{entry} is on your denylist")
        if self._strict and (match := self._injection.search(cmd)):
            findings.deny(f"holds {shown(match[0])}, which strict mode refuses")
        may_write = any(concern.may_write for concern in findings.concerns)
        if may_write and any(MASK in text for text in (cmd, *findings.mentions)):
            findings.deny(_MASK_REASON)

    def _conclude(self, findings: Findings, facts: ShellFacts) -> Judgement:
        coverage = coverage_of(findings, Scope.start(facts), Entries(self._trust, facts), self._grants)
        uses, entries = [use for use in findings.uses if use.key], Entries(self._allow, facts)
        programs = {grant.subject for grant in self._grants.in_force() if grant.sort == "program"}
        unlisted = {
            use.key: use.written
            for use in uses
            if not (self._is_listed(use) or use.key in programs or entries.lead(use))
            and (self._strict or use not in coverage.trusted)
        }
        concerns = [*findings.concerns]
        if unlisted:
            concerns.append(Concern(Verdict.UNLISTED, describe_unlisted(unlisted)))
        verdict = max((c.verdict for c in concerns), key=list(Verdict).index, default=Verdict.READ_ONLY)
        strictest = [c for c in concerns if c.verdict == verdict]
        reason = (
            _summarise([c for c in strictest if c.use not in coverage.trusted] or strictest) or "only reads"
        )
        if verdict == Verdict.UNLISTED and "*" in self._allowed:
            verdict = Verdict.CONFIRM
        elif verdict == Verdict.UNLISTED and self._strict:
            verdict, reason = Verdict.DENIED, f"{reason}; strict mode refuses that"
        runnable = verdict in (Verdict.READ_ONLY, Verdict.CONFIRM)
        # A reader that is off a replaced allowlist would be asked about again, whatever was granted.
        grants_cannot_help = any(use.key in unlisted and not self._is_listed(use) for use in findings.readers)
        return Judgement(
            verdict,
            reason,
            programs=tuple(dict.fromkeys(use.written for use in uses)),
            unlisted=tuple(dict.fromkeys(unlisted.values())),
            grants=() if verdict == Verdict.DENIED or grants_cannot_help else coverage.missing,
            granted=runnable and bool(findings.uses or findings.concerns) and coverage.rest is None,
            beyond_files=tuple(dict.fromkeys(findings.beyond_files)),
            sensitive=any(concern.sensitive for concern in concerns),
            needs=tuple(dict.fromkeys(findings.needs)),
            clients=tuple(dict.fromkeys(findings.clients)),
            rest=coverage.rest if runnable and coverage.trusted else None,
            altered=tuple(dict.fromkeys(findings.altered)),
        )

    def _is_listed(self, use: Use) -> bool:
        if "*" in self._allowed or use.key in self._allowed or (use.inspects and self._default_list):
            return True
        return "/" in use.written and use.written in self._allowed


def describe_unlisted(unlisted: dict[str, str]) -> str:
    # If PATH makes a name such as `ls` mean an untrusted file, show that file's path.
    listed = [
        shown(key if "/" in key and "/" not in written else written) for key, written in unlisted.items()
    ]
    more = f" and {len(listed) - 3} more" if len(listed) > 3 else ""
    return f"{', '.join(listed[:3])}{more} {'is' if len(listed) == 1 else 'are'} not on the allowlist"


def _summarise(concerns: list[Concern]) -> str:
    """The most serious first: a line that names only a `mkdir` must not hide an `rm`."""
    ordered = sorted(concerns, key=lambda c: (c.may_write, not c.deletes, c.kind is not None))
    reasons = list(dict.fromkeys(concern.reason for concern in ordered))
    if not reasons:
        return ""
    if concerns[0].verdict == Verdict.DENIED:
        return reasons[0]
    # A loop repeats one reason with other file names, so a second is shown only if it starts differently.
    other = [reason for reason in reasons if reason.split()[0] != reasons[0].split()[0]][:1]
    kept = [reasons[0], *other] if len(reasons[0]) + len("".join(other)) <= _LONGEST_SUMMARY else reasons[:1]
    return "; ".join(kept) + (f"; and {len(reasons) - len(kept)} more" if len(reasons) > len(kept) else "")


def guard_for(settings: Config, workspace: str, environment: Mapping[str, str]) -> tuple[Guard, Grants]:
    grants = Grants(config_dir() / "grants.json", workspace)
    rules = settings.pick("allow", "allowlist", "trust", "deny", "strict", "injection_regex")
    return Guard(**rules, grants=grants, environment=environment), grants
