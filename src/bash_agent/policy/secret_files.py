"""Which files are known to hold secrets, and whether a command would show one."""

import os
import re
from collections import deque
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from bash_agent.core import Need
from bash_agent.policy.allowlist import names
from bash_agent.policy.arguments import ORDINARY_FILE, Arg, is_known, shown, with_marks_as
from bash_agent.policy.findings import FileListing, Findings
from bash_agent.policy.scope import Scope

SECRET_NAME = re.compile(
    r"""(?ix) \.env([._-].*|rc)?
    | .+\.(env|pem|key|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate|keychain(-db)?)
    | id_(rsa|dsa|ecdsa|ed25519).* | ssh_host_\w+_key | [._]netrc | \.(pgpass|npmrc|pypirc|htpasswd|my\.cnf)
    | \.(git-credentials|vault-token|s3cfg|boto|dockercfg|secrets?|\w+_history) | kubeconfig
    | \.?(credentials|secrets?)\.(json|ya?ml|toml|ini|txt|csv|db) | credentials
    | (service[-_]?account|client_secret).*\.json | application_default_credentials\.json"""
)
_SECRET_PATH = re.compile(
    r"""(?ix) (^|/) ( \.ssh/(?!(config|known_hosts.*|authorized_keys)$)[^/]+
    | \.gnupg/.+ | \.password-store/.+
    | \.aws/(sso|cli)/.+ | \.kube/config | \.docker/config\.json | \.config/gh/hosts\.yml | \.config/gcloud/.+
    | \.azure/.+ | rclone/rclone\.conf | huggingface/(stored_)?tokens?
    | bash-agent/((config|remembered)\.toml|(undo|sign-ins)/.+) | \.bash-agent-held-\d+/.+
    | etc/g?shadow-? | etc/master\.passwd | etc/ssl/private/.+ | run/secrets/.+ | proc/.+/environ )$"""
)
_SECRET_PATH_IN_LINES = re.compile(_SECRET_PATH.pattern, re.MULTILINE)
PUBLIC = re.compile(
    r"(?i)(\.(pub|example|sample|template|dist)|[/.](example|sample)\.env"
    r"|/(ca|cacert|cert|chain|fullchain)\.pem|/ssl/certs/[^/]+)$"
)
# Typical names of secret files, to try a glob against when it cannot be matched on the disk.
_SAMPLES = names("""
    .env .env.local .env.production app.env id_rsa id_ed25519 server.key server.pem .netrc credentials
    .git-credentials .npmrc .pgpass secrets.yaml secrets.json credentials.json
""")
_DEPENDENCIES = names(".git node_modules .venv venv site-packages __pycache__")
_MAX_ENTRIES = 3_000


def has_secret_name(path: str) -> bool:
    if len(path) > 4096 or PUBLIC.search("/" + path):
        return False
    return bool(SECRET_NAME.fullmatch(os.path.basename(path)) or _SECRET_PATH.search(path))


def secret_among(folder: str, names: Sequence[str]) -> list[str]:
    """As `has_secret_name`, but quick for many. It misses folders in which every file is secret."""
    near = "/".join(folder.split("/")[-2:])
    by_path = _SECRET_PATH_IN_LINES.search("".join(f"{near}/{name}\n" for name in names))
    likely = names if by_path else filter(SECRET_NAME.fullmatch, names)
    return [name for name in likely if has_secret_name(f"{folder}/{name}")]


def may_match_secret(pattern: str) -> bool:
    name = os.path.basename(pattern)
    samples = (sample for sample in _SAMPLES if sample[0] != "." or name.startswith("."))
    return has_secret_name(pattern) or any(fnmatchcase(sample, name) for sample in samples)


def is_secret_path(text: str, scope: Scope) -> bool:
    for path in scope.paths(text):
        on_disk = scope.on_disk(path)
        if has_secret_name(os.path.normpath(path)):
            if not (on_disk and os.path.isdir(path)):  # `.env` is often a virtual environment.
                return True
        elif on_disk and has_secret_name(real := os.path.realpath(path)) and not os.path.isdir(real):
            return True
    return False


def check_read(path: Arg, scope: Scope, findings: Findings) -> None:
    if not path.text or len(path.text) > 4096:
        return
    if path.pattern and not path.known:
        if may_match_secret(with_marks_as(path.pattern, "*")):
            findings.secret(f"may read a secret file through {path}")
    elif is_secret_path(path.text, scope):
        findings.secret(f"reads the secret file {shown(path.text)}")
        if (whole := scope.only_path(path.text)) and scope.on_disk(whole) and os.path.exists(whole):
            findings.needs.append(Need("secrets", os.path.realpath(whole)))
    elif path.text == path.pattern:  # Nothing matches yet, but the command itself may change that.
        if os.path.basename(path.text)[:1] not in "*?[" and may_match_secret(path.text):
            findings.secret(f"may read a secret file through {path}")
    elif not is_known(os.path.basename(path.text)) and path.text != ORDINARY_FILE:
        findings.unknown_reads.update(scope.folders | scope.fallback_folders)


def check_unknown_reads(scope: Scope, findings: Findings) -> None:
    """If a printed file's name is unknown, check every name that the command mentions or lists."""
    if not findings.unknown_reads:
        return
    for mention in sorted(findings.mentions):
        for word in mention.split() if len(mention) < 4096 else ():
            if has_secret_name(word.strip("*")) and not _is_excluded(word, findings.listings):
                findings.secret(f"may read the secret file {shown(word)}")
                return
    nearby = [FileListing(folder, recursive=False) for folder in findings.unknown_reads]
    check_listings(findings.listings or nearby, scope, findings)


def _is_excluded(word: str, listings: list[FileListing]) -> bool:
    return bool(listings) and all(word in listing.skip for listing in listings)


def check_listings(listings: Iterable[FileListing], scope: Scope, findings: Findings) -> None:
    budget = _MAX_ENTRIES
    for listing in listings:
        if not scope.on_disk(listing.folder):
            unseen = scope.facts.remote or not is_known(os.path.dirname(listing.folder))
            if unseen and any(_is_listed(sample, listing) for sample in _SAMPLES):
                findings.secret("goes through files that cannot be checked for secrets beforehand")
            continue
        found, budget = _find_secret(listing, budget)
        if found:
            findings.secret(f"may read the secret file {shown(found.removeprefix(scope.facts.cwd + '/'))}")
            return


def _is_listed(name: str, listing: FileListing) -> bool:
    if any(fnmatchcase(name, pattern) for pattern in listing.skip):
        return False
    if listing.only:
        return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in listing.only)
    return listing.hidden or not name.startswith(".")


def _find_secret(listing: FileListing, budget: int) -> tuple[str | None, int]:
    """Look at the nearest files first, and give up when the budget is spent."""
    waiting = deque([os.path.realpath(listing.folder)])
    while waiting and budget > 0:
        try:
            with os.scandir(waiting.popleft()) as entries:
                for entry in entries:
                    if (budget := budget - 1) <= 0:
                        break
                    if entry.is_dir(follow_symlinks=False):
                        visible = listing.hidden or not entry.name.startswith(".")
                        skipped = entry.name in _DEPENDENCIES or entry.name in listing.skip
                        if listing.recursive and visible and not skipped:
                            waiting.append(entry.path)
                    elif _is_listed(entry.name, listing):
                        path = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                        if has_secret_name(entry.path) or (path != entry.path and has_secret_name(path)):
                            return entry.path, budget
        except OSError:
            continue
    return None, budget
