"""A push is foreseen by a stand-in for the remote, observed in git's trace, and taken back under a lease."""

import functools
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bash_agent.beyond.interface import Kind, RemoteChange, Reversing, Unable
from bash_agent.beyond.pushes.push import Push, facts_of, noted, plain_url, traced
from bash_agent.cancel import Cancel
from bash_agent.changes.delta import Delta, Unchanged
from bash_agent.core import Caveat, Fact, Impact, Judgement
from bash_agent.policy.rules.git_repository import remote_urls
from bash_agent.sandbox.stand_ins import StandIn

_SECONDS = 300
_OWN = "bash-agent-undo"
"""A remote with no tracking branches to move, since undo puts those back as files."""
_NO_HOOKS = ("core.hooksPath", "/dev/null")


class Pushes(Kind):
    name = "push"
    programs = frozenset({"git"})

    def is_named(self, judgement: Judgement) -> bool:
        return "git push" in judgement.clients

    def stand_in(self, cwd: str) -> StandIn:
        return _Remotes(cwd)

    def tracing(self, file: str) -> Mapping[str, str]:
        return dict.fromkeys(("GIT_TRACE", "GIT_TRACE_PACKET", "GIT_TRACE_SETUP"), file) | {
            "GIT_TRACE_BARE": "1"
        }

    def observe(self, trace: str, saved: Sequence[RemoteChange], cancel: Cancel) -> Iterator[RemoteChange]:
        for push in traced(trace):
            push.remote, _ = self._remote(push.repository, push.url)
            old = {name: push.had[name] for name in push.updates}
            address = {"repository": push.repository, "url": push.url}
            refs = (Fact("ref", name, items=(old[name], new)) for name, new in push.updates.items())
            impact = _impact(push, Unchanged())
            impact = replace(impact, facts=(*impact.facts, *refs))
            yield RemoteChange(impact, address, json.dumps(old), json.dumps(push.updates))

    def _remote(self, repository: str, url: str) -> tuple[str, str]:
        """The name of the remote at a plain URL, and its URL with any login."""
        listed = self._trusted.output("git", f"--git-dir={repository}", "remote", "-v")
        remotes = re.findall(r"(?m)^(\S+)\t(.*) \(push\)$", listed or "")
        return next(((name, whole) for name, whole in remotes if plain_url(whole) == url), ("", url))

    def reverse(self, change: RemoteChange, lent: Reversing) -> tuple[str, Sequence[Caveat]]:
        wanted, expected = json.loads(change.old), json.loads(change.new)
        _, url = self._remote(repository := change.address["repository"], change.address["url"])
        with tempfile.TemporaryDirectory(prefix="bash-agent-git-") as empty:
            git = functools.partial(self._git, repository if os.path.isdir(repository) else empty, url)
            if not os.path.isdir(repository):
                git("init", "--bare")
            lacking = [each for each in wanted.values() if each and git("cat-file", "-e", each).returncode]
            # Such as what another had pushed. A server hands out a commit by its id until it prunes it.
            if (
                lacking
                and (done := git("fetch", "--no-tags", "--no-write-fetch-head", _OWN, *lacking)).returncode
            ):
                raise Unable("push.commit_gone", lacking[0], _complaint(done.stderr, url))
            options = ["--porcelain", "--no-follow-tags", "--no-recurse-submodules"]
            options += ["--atomic"] if len(wanted) > 1 else []
            options += (f"--force-with-lease={name}:{commit}" for name, commit in expected.items())
            done = git("push", *options, _OWN, *(f"{commit}:{name}" for name, commit in wanted.items()))
        if stale := re.findall(r"(?m)^!\t\S*:refs/(?:heads/)?(\S+)\t.*\(stale info\)", done.stdout):
            raise Unable("push.moved_on", *stale)
        if done.returncode:
            refusal = re.search(r"(?m)^!\t\S+\t(.*)", done.stdout)
            raise Unable("remote.failed", refusal[1] if refusal else _complaint(done.stderr, url))
        return change.old, [Caveat("push.fetched")]

    def _git(self, repository: str, url: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        """It keeps the terminal, on which it may ask for a password."""
        settings = [
            "-c",
            "=".join(_NO_HOOKS),
            "-c",
            "maintenance.auto=false",
            f"--config-env=remote.{_OWN}.url=URL",
        ]
        try:
            return subprocess.run(
                ["git", f"--git-dir={repository}", *settings, *arguments],
                env=self._client_environment() | {"LC_ALL": "C", "URL": url},
                cwd=os.path.dirname(repository),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="surrogateescape",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Unable("remote.failed", f"git gave no answer in {_SECONDS} s") from None
        except OSError as error:
            raise Unable("remote.failed", f"git could not be run ({error.strerror})") from None


class _Remotes(StandIn):
    programs: Mapping[str, Path] = {"git-remote-stand-in": Path(__file__).with_name("helper.bash")}

    def __init__(self, cwd: str) -> None:
        # A user's own rewriting of URLs comes before the first setting, but not before the second.
        settings = [
            ("url.stand-in::.insteadOf", ""),
            *((f"remote.{name}.vcs", "stand-in") for name in remote_urls(cwd)),
        ]
        # A hook may run tests for minutes, and can only stop the push.
        settings += [_NO_HOOKS, ("protocol.stand-in.allow", "always")]
        variables = {"GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        self.variables = variables

    def impacts(self, notes: str, delta: Delta) -> Iterator[Impact]:
        for push in noted(notes):
            known = "push.as_fetched" if push.remote and push.had else "push.unfetched"
            kinds = [known, "beyond.reversible"] if push.updates else ["push.nothing"]
            yield _impact(push, delta, *map(Caveat, kinds))


def _impact(push: Push, delta: Delta, *caveats: Caveat) -> Impact:
    return Impact(Pushes.name, push.remote or push.url, facts=facts_of(push, delta), caveats=caveats)


def _complaint(stderr: str, url: str) -> str:
    lines = [line for line in stderr.replace(url, plain_url(url)).splitlines() if line.strip()]
    return re.sub("^(fatal|error): ", "", lines[0])[:300] if lines else "git was interrupted"
