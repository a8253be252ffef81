"""Pushes to real git servers on loopback: by git's own protocol, over HTTP and over ssh."""

import json
import os
import random
import subprocess
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler
from types import SimpleNamespace

import pytest
from effects.trees import sh
from support.endpoint import run as bash_call
from support.endpoint import say
from support.program import bash_agent, json_lines

from bash_agent.beyond.pushes.push import noted, traced

TOKEN = "token-of-the-tests-5512"


def git(words, cwd=None):
    return subprocess.run(
        f"git {words}", shell=True, cwd=cwd, capture_output=True, text=True, check=True
    ).stdout.strip()


class Daemon(BaseRequestHandler):
    def handle(self):
        self.server.requests.append(None)
        options = ["--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]
        subprocess.run(["git", "daemon", *options], stdin=self.request, stdout=self.request)


class Web(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(None)
        path, _, query = self.path.partition("?")
        variables = {
            "PATH_TRANSLATED": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "REMOTE_USER": "u",
        }
        variables |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_HTTP_EXPORT_ALL": "1"}
        variables |= {"GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = subprocess.run(
            ["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply.stdout)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def transport():
    return "git"


@pytest.fixture
def remote(request, transport, work, tmp_path, serve, identity):
    """It has three commits on main, and one more on feature. `.other` is a colleague's clone."""
    bare, other, server = (
        tmp_path / "remote.git",
        tmp_path / "other",
        serve(Web if transport == "http" else Daemon),
    )
    url = f"http://u:{TOKEN}@{server.host}{bare}" if transport == "http" else f"git://{server.host}{bare}"
    if transport == "ssh":
        url = request.getfixturevalue("ssh").name + str(bare)
    sh(
        f"""git init -q --bare -b main {bare}; git init -q -b main; git remote add origin {url}
        for n in one two three; do echo $n > f; git add f; git commit -qm $n; done
        git switch -qc feature; git commit -q --allow-empty -m four; git switch -q main
        git push -qu origin main feature; git clone -q {bare} {other}""",
        work,
    )
    server.requests.clear()
    return SimpleNamespace(refs=lambda: git("for-each-ref", bare), other=other, server=server, bare=bare)


@pytest.mark.parametrize(
    ("cmd", "told"),
    [
        ("git commit --allow-empty -m five && git push", "adds 1 commit to branch main: five"),
        ("git reset --hard HEAD~2 && git push -f", "LOSES 2 commits of branch main: three, two"),
        (
            "git commit --amend -m other; git push --force-with-lease",
            "LOSES 1 commit of branch main: three adds 1",
        ),
        ("git push origin --delete feature", "LOSES branch feature, with 1 commit on no other branch: four"),
        ("git branch -D feature; git push --mirror", "LOSES branch feature"),
        ("git push origin feature:café", "creates branch café"),
        ("git tag v1; git push --tags", "sends tag v1"),
        ("git tag v1; git push -d origin v1", "LOSES tag v1"),
        ("git pull --rebase && git push origin +HEAD~:main", "LOSES 1 commit of branch main"),
        ("git -c alias.p=push p origin :feature", "LOSES branch feature"),
        ("echo 'cd /; git -C \"$OLDPWD\" push origin :feature' > s; sh s", "LOSES branch feature"),
        ("git reset --hard HEAD~ && git push", "git pushes nothing to any branch"),
        ("git push --dry-run origin :feature", "git pushes nothing to any branch"),
        (
            "git push -f https://me:pw@example.invalid/r main",
            "example.invalid/r: OVERWRITES branch main, if it has",
        ),
    ],
)
def test_a_push_is_foreseen_without_reaching_the_server(remote, preview, cmd, told):
    shown = preview(cmd)
    assert told in shown and "CANNOT BE PREVIEWED" not in shown
    assert not remote.server.requests


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_remote_that_is_a_folder_is_only_files(remote, preview, run, undo, work, site, scheme):
    git(f"clone -q --bare {remote.bare} {work}/near.git")
    git(f"remote add near {scheme}{work}/near.git")
    before, push = git("for-each-ref", work / "near.git"), "git push -q near :feature"
    shown = preview(push)
    assert "feature" in shown and "network" not in shown
    for cmd in ("git fetch near", "git pull near main", f"git clone {scheme}{work}/near.git copy"):
        assert "network" not in preview(cmd)
    for other in ("git fetch origin", "git ls-remote origin | cat", f"test -e absent && curl {site.url}; :"):
        assert "over the network" in preview(f"{push} && {other}")
    run(push)
    assert git("for-each-ref", work / "near.git") != before
    assert undo()[0] == 0 and git("for-each-ref", work / "near.git") == before
    assert not remote.server.requests


def test_settings_that_lead_from_a_folder_to_a_server_are_noticed(remote, preview, work):
    url = git("remote get-url origin")
    git(f"remote add near {remote.bare}")
    git(f"config url.{url}.insteadOf {remote.bare}")
    assert "over the network" in preview("git fetch near | cat")
    shown = preview("git push near :feature | cat")
    assert "git remote near" in shown or "over the network" in shown
    assert not remote.server.requests


def test_with_undo_off_none_is_promised(remote, preview):
    shown = preview("git push origin :feature", "--no-undo")
    assert "CANNOT BE UNDONE: undo is off" in shown and "undo can" not in shown


def test_nor_is_it_promised_afterwards(remote, endpoint):
    endpoint.play(bash_call("git push -q origin :feature"), say("done"))
    said = bash_agent("-p", "go", "--approve", "all", "--no-undo").stderr
    assert "LOST branch feature" in said and "takes it back" not in said


def test_hooks_and_rewritten_urls_do_not_hide_a_push(remote, preview, work):
    sh(
        """git config url.$(git remote get-url origin).insteadOf short:r; git remote set-url origin short:r
        printf '#!/bin/sh\nexit 1\n' > .git/hooks/pre-push; chmod +x .git/hooks/pre-push""",
        work,
    )
    assert "LOSES branch feature" in preview("git push origin :feature")


def test_what_else_it_does_is_still_said_to_be_beyond_preview(remote, preview, site):
    for other in (
        f"curl -X DELETE {site.url}",
        "python3 -c 'import socket; socket.create_connection((\"example.com\", 443))'",
    ):
        shown = preview(f"git push origin :feature && {other}")
        assert shown.startswith("CANNOT BE PREVIEWED OR UNDONE: what else it does over the network")
        assert "LOSES branch feature" in shown
    assert not site.requests


@pytest.mark.parametrize("transport", ["git", "http", "ssh"])
def test_undo_pushes_the_old_refs_back_only_with_its_own_yes(remote, run, undo, scratch_home):
    before, local = remote.refs(), git("for-each-ref")
    run("git reset -q --hard HEAD~2 && git push -qf origin main :feature HEAD:refs/heads/café")
    after = remote.refs()
    (step,) = json_lines(bash_agent("changes", "--json").stdout)
    assert [fact["kind"] for fact in step["beyond"][0]["facts"]] == [
        "lost unmerged",
        "lost commits",
        "new ref",
        *["ref"] * 3,
    ]
    assert all(
        old in before and new in after
        for old, new in (each["items"] for each in step["beyond"][0]["facts"][3:])
    )

    code, said = undo()
    assert code == 1 and "git remote origin is left as it is" in said and "undo --remote" in said
    assert remote.refs() == after and git("for-each-ref") == local
    assert undo("--remote", "--dry-run")[0] == 0 and remote.refs() == after
    code, said = undo("--remote")
    assert code == 0 and "others may have fetched" in said and remote.refs() == before
    assert git("for-each-ref") == local and "nothing to undo" in undo()[1]

    code, said = undo("1", "--remote", verb="redo")
    assert code == 0 and remote.refs() == after, said
    stored = (each.read_bytes() for each in (scratch_home / ".local").rglob("*") if each.is_file())
    assert not any(TOKEN.encode() in content for content in stored)


def test_undo_leaves_a_remote_to_which_somebody_has_pushed(remote, run, undo, work):
    run("touch earlier")
    run("git commit -q --allow-empty -m five && git push -q origin main :feature")
    sh("git pull -q; git commit -q --allow-empty -m theirs; git push -q", remote.other)
    theirs = remote.refs()
    for options in ((), ("--force",)):
        code, said = undo("--remote", *options)
        assert code == 1 and "somebody has pushed to main since" in said and remote.refs() == theirs
    assert undo()[0] == 0 and not (work / "earlier").exists()


def test_a_commit_that_was_never_fetched_comes_back(remote, run, undo):
    sh("git commit -q --allow-empty -m theirs; git push -q", remote.other)
    before = remote.refs()
    assert "LOST what branch main had, which was never fetched here" in run("git push -qf")
    assert undo("--remote")[0] == 0 and remote.refs() == before


def test_a_push_that_the_server_refuses_is_no_change(remote, work):
    git("config receive.denyDeletes true", remote.bare)
    assert bash_agent("run", "--yes", "git push origin :feature").returncode == 1
    assert bash_agent("changes", "--json").stdout == ""


def test_a_tag_is_taken_back_although_no_file_changed(remote, run, undo):
    git("tag -a v1 -m release")
    before = remote.refs()
    run("git push -q origin v1")
    assert undo()[0] == 1 and undo("--remote")[0] == 0 and remote.refs() == before


@pytest.mark.parametrize("mode", ["auto", "draft"])
def test_a_push_from_the_sandbox_is_recorded(remote, endpoint, undo, mode):
    before = remote.refs()
    endpoint.play(bash_call("git push -q origin :feature"), say("done"))
    done = bash_agent("-p", "go", "--json", "--approve", mode, "--network", remote.server.host)
    assert json_lines(done.stdout)[-1]["beyond"][0]["place"] == "origin"
    assert "in git remote origin: LOST branch feature" in json.dumps(endpoint.requests[1])
    code, said = undo("--turn", "--remote")
    assert code == 0 and remote.refs() == before, said


def test_on_another_machine(remote, ssh, work, preview, run, undo):
    ssh.install()
    before, there = remote.refs(), ("--target", ssh.name, "--workspace", work)
    assert "LOSES branch feature" in preview("git push origin :feature", *there)
    run("git push -q origin :feature", *there)
    assert undo(*there)[0] == 1 and undo("--remote", *there)[0] == 0 and remote.refs() == before


def test_the_terminal_asks_and_one_turn_goes_back_in_order(remote, endpoint, terminal):
    before, push = remote.refs(), bash_call("git commit -q --allow-empty -m more && git push -q")
    endpoint.play(push, bash_call("git reset -q --hard HEAD~3 && git push -qf"), say("done"))
    screen = terminal().ask("go").answer("y").shows("LOSES 3 commits").answer("y").shows("LOST 3 commits")
    after = remote.refs()
    screen.ask("/undo turn").shows("Push the old refs back to origin?").answer("n").shows("is left as it is")
    assert remote.refs() == after
    screen.ask("/undo turn").answer("y").shows("put git remote origin back as it was before")
    assert remote.refs() == before and screen.quit() == 0


def test_a_yes_does_not_cover_a_push_that_has_since_come_to_lose_more(remote, terminal, work):
    screen = terminal("run", "git push -qf").question()
    git("reset -q --hard HEAD~")
    before = remote.refs()
    screen.answer("y").shows("The effect has changed").shows("LOSES 1 commit").answer("n").wait()
    assert remote.refs() == before


@pytest.mark.parametrize("seed", range(20))
def test_any_text_can_be_read_as_notes_or_as_a_trace(seed):
    rng, commit = random.Random(seed), "a" * 40
    pieces = [
        "\n",
        "\n",
        "\t",
        " ",
        "'",
        "\\0",
        "\\377",
        "remote",
        "has",
        "push",
        "refs/heads/x",
        commit,
        "0" * 40,
    ]
    pieces += [
        "\ntrace: built-in: git push",
        "\ntrace: run_command: ",
        "git-receive-pack",
        "http://[",
        "\npacket: push> ",
    ]
    text = "".join(rng.choices(pieces, k=3000))
    assert traced(text) == [] and all(each.repository is not None for each in noted(text))
