"""What never runs: wiping the system or the home folder, and formatting or overwriting a disk.

This catches accidents. It goes by resolved paths, and lets through what it cannot resolve.
"""

import os
import re
from collections.abc import Sequence

from bash_agent.policy.allowlist import names
from bash_agent.policy.arguments import NUMBER, PLAIN, Arg, is_known, shown, with_marks_as
from bash_agent.policy.findings import Findings
from bash_agent.policy.scope import Scope

_SYSTEM_FOLDERS = names("""
    / /bin /boot /dev /etc /home /lib /lib64 /root /sbin /usr /usr/bin /usr/lib /usr/sbin /var
    /Applications /Library /System /Users /private /private/etc /private/var
""")
_DISK = re.compile(
    r"/dev/((sd|hd|vd|xvd)[a-z*?\[]|nvme[\d*]|mmcblk[\d*]|r?disk[\d*/]|md[\d/]|dm-\d|mapper/|root$|k?mem$)"
)
_FORMATTERS = re.compile(r"mkfs(\..+)?|mke2fs|mkswap|mkdosfs|mkntfs|newfs(_.+)?|blkdiscard")
_ERASING_WORDS = {
    "wipefs": r"-[a-z]*[ao][a-z]*|--all|--offset.*",
    "sgdisk": r"-[Zzo]|--zap.*|--clear",
    "parted": r"mklabel|mktable|rm",
    "sfdisk": r"--delete",
    "cryptsetup": r"luksFormat|luksErase|erase",
    "badblocks": r"-[a-z]*w[a-z]*",
    "diskutil": r"(?i)erase\w+|zeroDisk|randomDisk|secureErase|partitionDisk|reformat",
}


def check_program(name: str, args: list[Arg], scope: Scope, findings: Findings) -> None:
    words = [arg.text for arg in args]
    erases = name in _ERASING_WORDS and any(re.fullmatch(_ERASING_WORDS[name], word) for word in words)
    if not erases and not _FORMATTERS.fullmatch(name):
        return
    if (
        name == "diskutil"
        or any(word.startswith("/dev/") for word in words)
        or any(_is_disk(a, scope) for a in args)
    ):
        findings.deny(f"{shown(name)} would format or erase a disk")


def check_overwrite(target: Arg, scope: Scope, findings: Findings) -> None:
    if _is_disk(target, scope):
        findings.deny(f"would overwrite the disk {target}")


def check_wipe(
    target: Arg, scope: Scope, findings: Findings, *, action: str, spare_home: bool = True
) -> None:
    """Deny `action`, which affects all of `target`, if that is the system or the home folder."""
    text = target.covers + "/" if target.covers else target.text
    if not text or not is_known(text):
        return
    homes = _homes(scope) if spare_home else set()
    for written in _intended_paths(text, scope):
        for path in (
            {os.path.normpath(written), _resolve(written, scope)}
            if written.endswith("/")
            else {_resolve(written, scope)}
        ):
            if path in homes:
                findings.deny(f"would {action} the whole home folder")
            elif path in _SYSTEM_FOLDERS and (spare_home or path not in _homes(scope)):
                findings.deny(f"would {action} {'the whole system' if path == '/' else 'all of ' + path}")
            elif any(home.startswith(path + "/") for home in homes):
                findings.deny(f"would {action} {shown(path)}, which holds the home folder")


def matching_entry(entries: Sequence[str], name: str, args: list[Arg]) -> str | None:
    """The entry of the user's denylist, a program with leading words, that covers this call."""
    words = [arg.text for arg in args]
    for entry in entries:
        program, *wanted = entry.split() or [""]
        if os.path.basename(program) == name and _leads_with(words, wanted):
            return entry
    return None


def _leads_with(words: list[str], wanted: list[str]) -> bool:
    """Whether the operands start with `wanted`. Options are skipped, each with or without a value."""
    operands = [word for word in wanted if not word.startswith("-")]
    after_option = False
    for word in words:
        if operands and word == operands[0]:
            operands.pop(0)
        elif operands and not after_option and not word.startswith("-"):
            return False
        after_option = word.startswith("-")
    return not operands and all(word in words for word in wanted)


def _intended_paths(text: str, scope: Scope) -> list[str]:
    return [re.sub("^/+", "/", path) for path in scope.intended_paths(text) if is_known(path)]


def _resolve(path: str, scope: Scope) -> str:
    """Without a trailing slash, removing a link leaves what it points to alone."""
    if not scope.on_disk(path):
        return os.path.normpath(path)
    folder, name = os.path.split(path)
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def _homes(scope: Scope) -> set[str]:
    homes = {scope.facts.variables.get("HOME", "")}
    if not scope.facts.remote:
        homes.add(os.path.expanduser("~"))
        homes |= {os.path.realpath(home) for home in homes if home}
    return {os.path.normpath(home) for home in homes if home.startswith("/")}


def _is_disk(target: Arg, scope: Scope) -> bool:
    text = (target.pattern or target.text).replace(NUMBER, "0").replace(PLAIN, "*")
    paths = _intended_paths(with_marks_as(text, "*"), scope)
    paths += [os.path.realpath(path) for path in paths if scope.on_disk(path)]
    return any(_DISK.match(os.path.normpath(path)) for path in paths)
