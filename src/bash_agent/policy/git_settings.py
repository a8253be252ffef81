"""Reading a git config file without git, and telling which of its settings start no program.

The sandbox's monitor uses it too, so it imports little, and compiles its patterns only when they are used.
"""

import re

Setting = tuple[str, str]
"""A key, with its section and name in lower case, and the value as it is written."""

_INERT = r"""(?x)
    (core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks
        |autocrlf|eol|safecrlf|quotepath|abbrev|sparsecheckout(cone)?|untrackedcache|longpaths|whitespace
        |excludesfile|commentchar|compression|splitindex|commitgraph|multipackindex|preloadindex
        |sharedrepository|trustctime|checkstat)
    | (user|author|committer|color|advice|column|rerere|index|pack|gitflow|github|feature|format)\..+
    | branch\.(sort|autosetupmerge|autosetuprebase|.*\.(merge|rebase|description|[\w-]+-base))
    | pull\.(rebase|ff) | push\.(default|autosetupremote|followtags|recursesubmodules)
    | fetch\.(prune|prunetags|recursesubmodules|parallel|writecommitgraph) | init\.defaultbranch
    | rebase\.(autostash|autosquash|updaterefs|forkpoint) | commit\.(gpgsign|verbose|template|cleanup)
    | tag\.(gpgsign|sort) | gpg\.(format|ssh\.allowedsignersfile) | gc\.(auto|autodetach|\w*expire\w*)
    | maintenance\.(auto|strategy) | receive\.deny\w+ | http\.(postbuffer|version)
    | merge\.(ff|conflictstyle|renames|autostash) | apply\.whitespace | help\.autocorrect
    | lfs\.(repositoryformatversion|url|pushurl|fetchinclude|fetchexclude|(.*\.)?(access|locksverify))
    | remote\..*\.(fetch|push|tagopt|prune|mirror|gh-resolved|promisor|partialclonefilter|lfsurl)
    | submodule\.(.*\.)?(active|branch|ignore|recurse|shallow)
    | extensions\.(objectformat|worktreeconfig|refstorage|partialclone|relativeworktrees)
    | diff\.(algorithm|renames|colormoved|mnemonicprefix|noprefix|context|submodule)
    | log\.(date|decorate|follow) | grep\.linenumber | safe\.directory
    | status\.(showuntrackedfiles|short|branch|submodulesummary) | blame\.(ignorerevsfile|date)
    ) = .*
    # An address such as `ext::` names a helper program, and quotes could hide that.
    | (remote\.(.*\.(url|pushurl)|pushdefault) | submodule\..*\.url | branch\..*\.(remote|pushremote)
    ) = (?!.*::) [^"\\]*
    | submodule\..*\.update = (checkout|rebase|merge|none)
    | alias\.[^=]+ = (status|log|diff|show|checkout|switch|branch|commit|add|stash|tag|restore|reset)
        (?!.*--(ext|out)) ([ ][^"\\]*)?
    # What `git lfs install --local` writes. The program is the user's own, and its extensions are other keys.
    | filter\.lfs\.( clean=git-lfs[ ]clean[ ]--[ ]%f | smudge=git-lfs[ ]smudge([ ]--skip)?[ ]--[ ]%f
        | process=git-lfs[ ]filter-process([ ]--skip)? | required=true )
"""
_SECTION = r'\[([\w.-]+)(?:[ \t]+"([^"\\]*)")?\][ \t]*(?:[#;].*)?'
_ENTRY = r"([A-Za-z][\w-]*)[ \t]*(?:=[ \t]*(.*))?"


def parse(content: bytes) -> list[Setting]:
    """Only the plain form that git itself writes is understood. Raises `ValueError` for any other."""
    section, settings = "", []
    for line in map(str.strip, content.decode().split("\n")):
        if not line or line[0] in "#;":
            continue
        if header := re.fullmatch(_SECTION, line):
            section = header[1].lower() + ("" if header[2] is None else f".{header[2]}")
        elif (entry := re.fullmatch(_ENTRY, line)) and not line.endswith("\\"):
            settings.append((f"{section}.{entry[1].lower()}", entry[2] or ""))
        else:
            raise ValueError(line)
    return settings


def is_inert(key: str, value: str) -> bool:
    """With `=` in a subsection, a part of the key could pass for the value."""
    return "=" not in key and bool(re.fullmatch(_INERT, f"{key}={value}"))


def active(content: bytes) -> set[Setting]:
    """The settings that may start a program. A file that is not understood counts as one."""
    try:
        return {setting for setting in parse(content) if not is_inert(*setting)}
    except ValueError:
        return {("", content.hex())}
