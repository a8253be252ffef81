"""What a git command plainly needs beyond the sandbox."""

import os

from bash_agent.policy.allowlist import names
from bash_agent.policy.arguments import Arg
from bash_agent.policy.call import Call
from bash_agent.policy.needs import is_far
from bash_agent.policy.rules import git_repository
from bash_agent.policy.rules.options import Options, Parsed

_TRANSFER = Options("b:o:c:j:", "branch= depth= origin= config= jobs= filter= reference=")
_CHANGES_REPOSITORY = names("add commit checkout switch restore reset merge rebase pull fetch rm mv")


def note(call: Call, name: str, args: list[Arg], folder: str) -> None:
    operands = _TRANSFER.parse(args).operands
    if name in _CHANGES_REPOSITORY and _is_top(call, folder):
        call.changes([Arg(folder)])
    if name == "clone" and operands:
        call.changes([Arg(os.path.join(folder, operands[1].text if len(operands) > 1 else "."))])
        if is_far(operands[0].text):
            call.needs("network", "git clone")
    elif name in ("push", "pull", "fetch", "ls-remote") and Arg("--help") not in args:
        _note_transfer(call, name, operands[0].text if operands else "origin", folder)
    elif name == "remote" and operands and operands[0].text in ("add", "remove", "rm", "rename", "set-url"):
        call.changes([Arg(os.path.join(folder, ".git/config"))])


def note_setting(call: Call, parsed: Parsed, folder: str) -> None:
    file = os.path.join(folder, ".git/config")
    if parsed.has("--global"):
        file = f"{call.scope.get('HOME')}/.gitconfig"
    call.changes([Arg("/etc/gitconfig" if parsed.has("--system") else file)])


def _is_top(call: Call, folder: str) -> bool:
    return call.scope.finds(os.path.join(folder, ".git"))


def _note_transfer(call: Call, name: str, remote: str, folder: str) -> None:
    path = call.scope.only_path(folder)
    urls = git_repository.remote_urls(os.path.realpath(path)) if path and call.scope.on_disk(path) else {}
    url = urls.get(remote, remote).removeprefix("file://")
    # A bare name with no URL yet is a remote, and nearly every remote is on another machine.
    if is_far(url) or (remote not in urls and not set("/:.").intersection(url)):
        call.needs("network", f"git {name}")
    elif name == "push" and ":" not in url:
        call.changes([Arg(os.path.join(folder, url))])
