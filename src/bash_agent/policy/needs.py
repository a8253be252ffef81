"""What a command plainly needs beyond the sandbox: the network, the system, or paths that it cannot change.

Whatever is missed here, the sandbox refuses and the user is asked about afterwards. So doubt means no need.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from bash_agent.core import Need, NeedKind
from bash_agent.policy.arguments import Arg, is_known, known_start
from bash_agent.policy.scope import Scope

Wanted = NeedKind | Literal["hosts"]
"""The sandbox itself asks about `hosts`, as they are reached. `network` is all of it, at once."""

_LOOPBACK = re.compile(r"(?i)(.+\.)?localhost|127(\.\d+){1,3}|0\.0\.0\.0|\[?::1?\]?")
_URL = re.compile(r"(?!file:)[a-z][a-z0-9+]*://(?:[^/@]*@)?(\[[^\]]*\]|[^/:?#]+)")
_FAR_PATH = re.compile(r"(?:[^/@:]+@)?([\w.-]+):(?!//)")
_ONLY_DESCRIBES = {"--help", "--version", "-V"}
_OFFLINE = r"--(offline|no-index)"


@dataclass(frozen=True)
class _Row:
    kind: Wanted
    programs: str
    subcommands: str = ""
    """A pattern for the first operands. Empty for every use."""
    only_with: str = ""
    unless: str = ""
    """This and `only_with` are patterns for whole arguments."""


_SYSTEM_PACKAGES = "apt apt-get aptitude dnf yum apk zypper brew port snap flatpak"
_USER_PACKAGES = "npm pnpm bun pip cargo go gem pipx rustup uv"
_ROWS = (
    _Row("hosts", "pip", "install|download|index", unless=rf"{_OFFLINE}|--no-build-isolation|\S+\.whl"),
    _Row("hosts", "pip", "list", only_with="-o|--outdated"),
    _Row("hosts", "uv", "add|sync|lock|(pip|tool|python) (install|compile|sync)", unless=_OFFLINE),
    _Row("hosts", "pipx poetry pdm pipenv", "install|add|update|upgrade|lock|sync"),
    _Row("hosts", "conda mamba micromamba", "install|create|update|search|env create", unless=_OFFLINE),
    _Row(
        "hosts",
        "npm pnpm yarn bun",
        "install|i|ci|add|update|upgrade|audit|outdated|view|info|search|create|dlx",
        unless=rf"{_OFFLINE}|(\./|\.\./|file:)\S*",
    ),
    _Row("hosts", "cargo", "install|add|fetch|update|search", unless=f"{_OFFLINE}|--path"),
    _Row("hosts", "go", r"get|mod download|install(?= \S+@)"),
    _Row("hosts", "gem bundle composer", "install|update|require|add", unless="--local"),
    _Row("hosts", "aws gcloud az whois yt-dlp", unless="localhost"),
    _Row("hosts", "kubectl helm", unless="--client.*|--dry-run=client|config|kustomize|template|lint"),
    _Row("hosts", "terraform tofu", "init|plan|apply|destroy"),
    # A registry that is allowed for installing is not thereby allowed for publishing.
    _Row("network", "uv poetry pdm npm pnpm yarn bun cargo gem", "publish|unpublish|login|push"),
    _Row("network", "dig nslookup host traceroute mtr", unless="localhost"),
    _Row("outside", "gh glab"),
    _Row("outside", "npm pnpm bun", "install|i|add|update|uninstall|remove", only_with="-g|--global"),
    _Row("outside", "pip", "install|uninstall", only_with="--user|--break-system-packages"),
    _Row("outside", "cargo go gem pipx rustup", "install|uninstall", unless="--root|--install-dir"),
    _Row("outside", "uv", "(tool|python) install"),
    _Row("outside", _SYSTEM_PACKAGES, r"(re|un)?install|(auto)?remove|purge|update|(\w+-)?upgrade|add|del"),
    _Row("outside", "dpkg", only_with="-[irP]|--(install|remove|purge|configure)"),
    _Row("outside", "rpm", only_with=r"-[iUe]\w*"),
    _Row("outside", "pacman", only_with=r"-[RU]\w*|-S[yu]*"),
    _Row("outside", "sudo doas su pkexec docker podman nerdctl docker-compose systemctl service launchctl"),
    _Row("outside", "crontab at reboot shutdown poweroff halt umount swapon swapoff modprobe rmmod losetup"),
    _Row("outside", "useradd userdel usermod adduser deluser groupadd groupdel passwd chpasswd chsh"),
    _Row("outside", "iptables ip6tables nft ufw firewall-cmd nmcli timedatectl hostnamectl loginctl"),
    _Row("outside", "xdg-open open osascript notify-send pbcopy xclip wl-copy"),
    _Row("outside", "mount", only_with=r"[^- ]*/\S*"),
    _Row("outside", "sysctl", r"\S+=\S*"),
    _Row("outside", "ip", r"\w+ (add|del|delete|set|flush|replace|change)"),
)


def installs_for_the_user(need: Need) -> bool:
    """Whether it is for a tool such as pipx, which changes the home folder and needs no other rights."""
    return need.kind == "outside" and need.subject.partition(" ")[0] in _USER_PACKAGES.split()


def is_far(address: str) -> bool:
    """Whether a URL or a `host:path` is known to name another machine."""
    match = _URL.match(address) or _FAR_PATH.match(address)
    return bool(match and is_known(match[1]) and not _LOOPBACK.fullmatch(match[1]))


def unwrapped(name: str, args: list[Arg]) -> tuple[str, list[Arg]]:
    """Both `python3 -m pip list` and `pip3 list` are `pip list`."""
    if re.fullmatch(r"python[\d.]*", name) and len(args) > 1 and args[0].text == "-m":
        name, args = args[1].text, args[2:]
    return "pip" if re.fullmatch(r"pip[\d.]*", name) else name, args


def program_needs(name: str, args: list[Arg]) -> Iterator[tuple[Wanted, str]]:
    name, args = unwrapped(name, args)
    words = [arg.text[:200] for arg in args[:50]]
    if _ONLY_DESCRIBES.intersection(words[:2]) or words == ["-v"]:
        return
    operands = " ".join(word for word in words if not word.startswith("-"))
    for row in _ROWS:
        if name not in row.programs.split() or _has(words, row.unless):
            continue
        match = re.match(rf"({row.subcommands})( |$)" if row.subcommands else "()", operands)
        if match and (not row.only_with or _has(words, row.only_with)):
            subcommand = match[1] if re.fullmatch(r"[a-z -]+", match[1]) else ""
            yield row.kind, f"{name} {subcommand}".strip()


def _has(words: list[str], pattern: str) -> bool:
    return bool(pattern and re.search(rf"(^| )({pattern})( |$)", " ".join(words)))


_HOOK = re.compile(r"/\.git/hooks/(?!.*\.sample$)")
_DEVICES = ("/dev", "/proc/self")


def refused_path(target: Arg, scope: Scope, *, follow: bool) -> str | None:
    """The absolute path of `target`, if the sandbox is sure to refuse it. `follow` resolves a last link."""
    path = scope.only_path(target.text)
    if not target.text or not path or any(_within(os.path.normpath(path), top) for top in _DEVICES):
        return None
    if not is_known(path):  # As in /etc/app/$name, where the folder tells enough.
        path, follow = os.path.dirname(known_start(path)), True
        if _within(os.path.realpath(scope.facts.workspace), os.path.realpath(path)):
            return None
    if not scope.on_disk(path):
        return None
    folder, name = os.path.split(path)
    path = (
        os.path.realpath(path) if follow else os.path.normpath(os.path.join(os.path.realpath(folder), name))
    )
    return None if _is_writable(path, scope) else path


def _is_writable(path: str, scope: Scope) -> bool:
    variables, workspace = scope.facts.variables, os.path.realpath(scope.facts.workspace)
    home = os.path.realpath(variables.get("HOME") or "/nonexistent")
    if _within(path, f"{home}/.cache") or _within(path, f"{home}/.npm"):
        return True
    if _within(path, workspace):
        return not (_HOOK.search(path) or (_within(home, workspace) and path.startswith(f"{home}/.")))
    for scratch in map(os.path.realpath, ("/tmp", variables.get("TMPDIR") or "/tmp")):
        if _within(path, scratch):
            # The folder in /tmp that holds the workspace or the home is not scratch space.
            top = "/".join(path.split("/")[: scratch.count("/") + 2])
            if path == scratch or not (_within(workspace, top) or _within(home, top)):
                return True
    return False


def _within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")
