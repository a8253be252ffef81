"""Our reading of a git config against git's own."""

import random
import subprocess

from bash_agent.policy import git_settings

HEADERS = [
    "[core]",
    "[user]",
    '[remote "a"]',
    '[remote "a.url=b"]',
    "[alias]",
    "[Core] ",
    "[user] ;",
    "[core]pager=x",
]
ENTRIES = [
    "name = a",
    "pager = x",
    "PAGER",
    "url = a",
    'url = ext:"":x',
    "name = a\\",
    "; c \\",
    "st = log",
    "st = !x",
]
BREAKS = ["\n", "\n", "\n", "\r\n", "\n\t", "\r", " ", "\x0b", "\u2028"]


def test_what_git_takes_for_a_program_is_never_found_inert(tmp_path, need):
    need("git")
    chance, inert = random.Random(26), 0
    for _ in range(1500):
        lines = [chance.choice(HEADERS), *chance.choices(HEADERS + ENTRIES * 2, k=chance.randint(1, 3))]
        content = "".join(line + chance.choice(BREAKS) for line in lines).encode()
        if git_settings.active(content):
            continue
        inert += 1
        (tmp_path / "config").write_bytes(content)
        read = subprocess.run(["git", "config", "-f", tmp_path / "config", "-lz"], capture_output=True).stdout
        for key, _, value in (entry.decode().partition("\n") for entry in read.split(b"\0")):
            assert key != "core.pager" and not (
                key.endswith(".url") and key.startswith("remote") and "::" in value
            )
            assert not (key.startswith("alias.") and value.startswith("!")), content
    assert inert > 50
