"""The commands that give this system what bash-agent needs. Nothing here runs them."""

import os
import platform
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from bash_agent.programs import find_program

BWRAP = "/usr/bin/bwrap"
PROFILES = Path("/etc/apparmor.d")
PROFILE = f"""\
abi <abi/4.0>,
profile bwrap {BWRAP} flags=(unconfined) {{
  userns,
}}
"""
_ATTACHES_TO_BWRAP = re.compile(rb"(?m)^\s*(profile\s+\S+\s+)?/usr/bin/bwrap\b[^,#\n]*\{")
_PURPOSES = {
    "bubblewrap": "bubblewrap, which previews and the sandbox run in",
    "libgomp": "the OpenMP library, which the embedded model needs",
}


class FixCommand(NamedTuple):
    """One command for sh, as it is shown and as it is run."""

    text: str
    may_fail: bool = False


class Fix(NamedTuple):
    allows: str
    lines: tuple[FixCommand, ...] = ()
    """Empty if the user must do it another way, which `allows` then tells."""


class _Manager(NamedTuple):
    install: str
    libgomp: str
    refresh: str = ""


_APT = _Manager("apt-get install -y --no-remove --no-install-recommends", "libgomp1", "apt-get update")
_DNF = _Manager("dnf install -y", "libgomp")
# With no refresh, which without a full upgrade can break an Arch system.
_PACMAN = _Manager("pacman -S --needed --noconfirm", "libgomp")
_ZYPPER = _Manager("zypper --non-interactive install", "libgomp1")
_APK = _Manager("apk add --update-cache", "libgomp")
_FAMILIES = {
    **dict.fromkeys(("debian", "ubuntu"), _APT),
    **dict.fromkeys(("fedora", "rhel", "centos"), _DNF),
    **dict.fromkeys(("suse", "opensuse", "sles"), _ZYPPER),
    "arch": _PACMAN,
    "alpine": _APK,
}


def os_release() -> Mapping[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}


def as_root() -> str | None:
    """What goes before a command that needs root. None if this user has no such way."""
    if os.geteuid() == 0:
        return ""
    return next((f"{program} " for program in ("sudo", "doas") if find_program(program)), None)


def fixes_for(kinds: Collection[str], release: Mapping[str, str], sudo: str) -> list[Fix]:
    """A lack whose only cure is to lift a limit for the whole system gets none."""
    fixes = []
    if wanted := [kind for kind in _PURPOSES if kind in kinds]:
        fixes.append(_install(wanted, release, sudo))
    if "apparmor" in kinds:
        fixes.append(_let_bwrap_through_apparmor(sudo))
    return fixes


def _install(wanted: list[str], release: Mapping[str, str], sudo: str) -> Fix:
    what = ", and ".join(_PURPOSES[kind] for kind in wanted)
    names = [release.get("ID", ""), *release.get("ID_LIKE", "").split()]
    manager = next((_FAMILIES[name] for name in names if name in _FAMILIES), None)
    if not manager or not find_program(manager.install.split()[0]):
        system = release.get("PRETTY_NAME", "this system")
        return Fix(f"No install command is known for {system}. With its own tools, install {what}.")
    packages = " ".join(manager.libgomp if kind == "libgomp" else kind for kind in wanted)
    # One stale repository of the user's fails the refresh, though the lists that matter have come.
    refresh = (FixCommand(sudo + manager.refresh, may_fail=True),) if manager.refresh else ()
    return Fix(
        f"Install {what}, from your distribution's packages.",
        (*refresh, FixCommand(f"{sudo}{manager.install} {packages}")),
    )


def _let_bwrap_through_apparmor(sudo: str) -> Fix:
    if (found := os.path.realpath(find_program("bwrap") or BWRAP)) != BWRAP:
        # A profile for a path that the user can write would let through whatever is put there.
        return Fix(
            f"Your PATH leads to {found}, and only your distribution's {BWRAP} is given an AppArmor "
            "profile. Install that one, and put it first."
        )
    allows = (
        f"Let {BWRAP} create user namespaces, by an AppArmor profile for it alone. The restriction stays on "
        "for programs that are not started through bubblewrap. But any local user can start it, and so reach "
        "the parts of the kernel that a user namespace opens."
    )
    own = PROFILES / "bwrap"
    if existing := own if os.path.lexists(own) else _other_profile():
        return Fix(
            f"{allows} {existing} is there already, so it is loaded as it stands.",
            (FixCommand(f"{sudo}apparmor_parser -r {existing}"),),
        )
    return Fix(
        f"{allows} To take it back, run apparmor_parser -R on the file, and delete it.",
        (
            FixCommand(f"{sudo}tee {own} >/dev/null <<'EOF'\n{PROFILE}EOF"),
            FixCommand(f"{sudo}apparmor_parser -r {own}"),
        ),
    )


def _other_profile() -> Path | None:
    """Two profiles for one program would be in conflict."""
    for path in sorted(PROFILES.glob("*bwrap*")):
        is_readable = re.fullmatch(r"[\w.-]+", path.name) and path.is_file() and os.access(path, os.R_OK)
        if is_readable and _ATTACHES_TO_BWRAP.search(path.read_bytes()):
            return path
    return None
