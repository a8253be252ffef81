"""The network by host. Every server is the test's own, on loopback."""

import functools
import os
import random
import socket
import subprocess
import sys
import time
import zipfile
from http.server import SimpleHTTPRequestHandler

import pytest
from support.endpoint import run
from support.processes import eventually
from support.program import bash_agent, json_lines
from support.shell import py, sh
from support.sites import Socks

from bash_agent import Answer, Settings
from bash_agent.app.session import Session
from bash_agent.core import Origin
from bash_agent.errors import Interrupted, Paused
from bash_agent.events import Result
from bash_agent.sandbox import resolver_files
from bash_agent.sandbox.broker.names import Names

PUBLIC = "192.88.98.1"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """The names that the broker has looked up. No real server is asked, and `PUBLIC` leads to loopback."""
    real, asked = socket.getaddrinfo, []
    known = {"rebound.example": "127.0.0.1", "inner.example": "10.1.2.3"}

    def look_up(host, port, *more, **options):
        if host in (PUBLIC, "127.0.0.1", "localhost"):
            return real("127.0.0.1", port, *more, **options)
        asked.append(host)
        if not host.endswith(".example") or host.startswith("proxied"):
            raise socket.gaierror(socket.EAI_NONAME, host)
        return real(known.get(host, PUBLIC), port, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return asked


def reasons(session):
    return [each.judgement.reason for each in session.asked]


@pytest.mark.older_systems
@pytest.mark.also_as_root
def test_a_command_waits_at_a_new_host_and_runs_once(auto, work, site, lookups):
    session, url = auto("y"), f"http://a.example:{site.port}/"
    result = session.execute(f"echo once >> log; curl -s {url} -o got; curl -s {url}")
    assert reasons(session) == [f"curl waits to reach a.example:{site.port}"] and session.seen == [["log"]]
    assert (result.stdout, result.hosts, session.notices) == ("served", [f"a.example:{site.port}"], [])
    assert (work / "log").read_text() == "once\n" and len(site.requests) == 2
    assert session.undo_store.undo().complete and os.listdir(work) == []

    lookups.clear()
    refused = session.execute(f"touch kept; curl -s {url}")
    assert (refused.exit_code, refused.hosts, len(session.asked)) == (
        7,
        [],
        2,
    ) and refused.refused_by == "user"
    assert "user declined the host a.example" in refused.note and os.listdir(work) == ["kept"]
    assert len(site.requests) == 2 and lookups == []


@pytest.fixture
def linked(tmp_path, monkeypatch):
    """Puts a symlink in place of one of the system's resolver files."""

    def linked(name, text):
        (real := tmp_path / f"{name}.real").write_text(text)
        (tmp_path / name).symlink_to(real)
        monkeypatch.setattr(resolver_files, name, str(tmp_path / name))
        return str(real)

    return linked


def test_names_are_served_where_resolv_conf_is_a_symlink(auto, work, linked):
    """As systemd-resolved and WSL2 have it."""
    linked("RESOLVER", "nameserver 127.0.0.53\n")
    (work / "ask.py").write_text(
        "import dns.message, dns.query\n"
        "print(dns.query.udp(dns.message.make_query('a.example', 'A'), '127.0.0.53', 5).answer[0][0])"
    )
    assert auto().execute(f"{sys.executable} ask.py").stdout == "198.18.0.1\n"


def test_a_linked_nsswitch_conf_keeps_its_lines(linked):
    linked("HOSTS", "10.1.2.3 inner.example\n")
    real = linked("SWITCH", "passwd: files sss\nhosts: files\n")
    assert resolver_files.copies() == {real: "passwd: files sss\nhosts: dns files\n"}


@pytest.mark.parametrize("answer", ["always", "project"])
def test_always_keeps_the_sandbox_and_gives_only_that_host(auto, work, outside, site, answer):
    session, fetch = auto(answer), f"curl -s http://a.example:{site.port}/"
    assert [session.execute(fetch).stdout for _ in "12"] == ["served"] * 2 and len(session.asked) == 1
    assert session.execute(f"{fetch}; " + py(f"open('{outside}/f', 'w')")).status == "declined"
    assert "may be repeated" in session.told() and os.listdir(outside) == []
    assert session.execute(fetch.replace("a.example", "b.example")).exit_code == 7
    assert (auto().execute(fetch).stdout == "served") is (answer == "project")


@pytest.mark.parametrize(
    ("entry", "reached"),
    [
        ("a.example", ["a.example"]),
        ("*.a.example", ["x.a.example"]),
        ("a.example:PORT", ["a.example"]),
        ("a.example:1", []),
        ("127.0.0.1:PORT", ["localhost"]),
        (f"{PUBLIC}:PORT", [PUBLIC]),
        ("*", ["a.example", "x.a.example", "xa.example", PUBLIC]),
    ],
)
def test_what_the_option_allows(auto, site, entry, reached):
    hosts = f"a.example x.a.example xa.example {PUBLIC} localhost rebound.example inner.example 10.1.2.3"
    session = auto(network=[entry.replace("PORT", str(site.port))])
    result = session.execute(
        f"for h in {hosts}; do curl -so /dev/null http://$h:{site.port}/ && echo $h; done"
    )
    assert result.stdout.split() == reached and len(site.requests) == len(reached)


def test_a_name_that_leads_to_a_private_address_needs_a_yes_of_its_own(auto, site):
    session = auto("y", network=["rebound.example"])
    assert session.execute(f"curl -s rebound.example:{site.port}").stdout == "served"
    assert reasons(session) == [f"curl waits to reach {site.host}"]
    assert "rebound.example leads to that private address" in session.told()


@pytest.mark.older_systems
def test_any_program_gets_there_and_a_lookup_alone_carries_nothing_out(auto, site, lookups):
    session = auto(network=["a.example", site.host])
    talk = "s.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n'); s.shutdown(1); print(s.makefile().read()[-6:])"
    for connect in (
        f"s = socket.create_connection(('a.example', {site.port}), 5)",
        f"s = socket.socket(socket.AF_INET6); s.connect(('::ffff:127.0.0.1', {site.port}))",
    ):
        assert session.execute(py(f"{connect}; {talk}")).stdout == "served\n"
    lookups.clear()
    assert "stand-in address" in session.execute(py("socket.gethostbyname('hidden.b.example')")).note
    assert session.execute(py("socket.gethostbyname('x.invalid')")).exit_code == 1
    assert session.execute(py("print(socket.gethostbyname('localhost'))")).stdout == "127.0.0.1\n"
    assert lookups == session.asked == []


def test_the_name_server_survives_any_packet():
    chance, names = random.Random(26), Names()
    query = b"\1\2\1\0\0\1\0\0\0\0\0\0\1a\7example\0\0\1\0\1"
    assert names.name_at(socket.inet_ntoa(names.reply(query)[-4:])) == "a.example"
    for _ in range(2000):
        packet = bytearray(query[: chance.randint(1, 40)])
        packet[chance.randrange(len(packet))] = chance.randrange(256)
        assert (reply := names.reply(bytes(packet))) is None or reply[:2] == packet[:2]


def test_the_wait_uses_up_neither_the_commands_time_nor_its_own(work, site, need):
    need("bwrap")

    def ask(question):
        time.sleep(4)
        return Answer("yes")

    with Session(Settings(approve="auto", timeout=3.5), ask=ask) as session:
        result = session.execute(py(f"socket.create_connection(('127.0.0.1', {site.port}), 1)"))
    assert (result.status, result.exit_code) == ("ran", 0)


def test_many_connections_share_one_question_and_are_bounded(auto, site, monkeypatch):
    monkeypatch.setattr("bash_agent.sandbox.broker.server.MOST_REQUESTS", 8)
    session = auto("always")
    assert session.execute(f"seq 6 | xargs -P 6 -I@ curl -s {site.url}").stdout == "served" * 6
    hog = "s = [socket.socket() for _ in range(12)]; "
    hog += f"print([e.connect_ex(('127.0.0.1', {site.port})) for e in s])"
    assert 1 <= session.execute(py(hog)).stdout.count(" 0,") <= 7 and len(session.asked) == 1
    eventually(lambda: session.execute(f"curl -s {site.url}").stdout == "served")


def test_a_job_waits_and_is_asked_about_during_the_next_command(auto, work, site):
    session = auto("y")
    session.execute(f"sh -c 'until [ -e go ]; do sleep 0.02; done; curl -s {site.url} -o got' &")
    (work / "go").touch()
    eventually(session.gate.confinement.sandbox.broker.waiters.unanswered)
    assert session.execute("wait %1; cat got").stdout == "served"
    assert reasons(session)[0].startswith("the background job `sh -c")


@pytest.mark.parametrize("leaves_by", [Interrupted, Paused])
def test_a_question_that_is_left_ends_the_command_with_one_result(work, site, need, leaves_by):
    need("bwrap")
    events = []

    def ask(question):
        raise leaves_by

    with Session(Settings(approve="auto"), ask=ask, emit=events.append) as session:
        confirm = session.confirm()
        with pytest.raises(leaves_by):
            confirm.carry_out(confirm.request(f"touch a; curl -s {site.url}; sleep 100", Origin("1")))
        assert session.execute("echo next").stdout == "next\n" and site.requests == []
        assert [each.status for each in events if isinstance(each, Result)] == ["interrupted", "ran"]
        assert session.undo_store.undo().complete and os.listdir(work) == []


def test_what_was_allowed_holds_for_the_run_after_a_rollback(auto, outside, site):
    session = auto("y", "y")
    result = session.execute(f"curl -s {site.url}; " + py(f"open('{outside}/f', 'w')"))
    assert [each.is_held for each in session.asked] == [True, False] and result.stdout == "served"


def test_what_is_trusted_still_runs_unasked(auto, work, site):
    (work / "tool").write_text(f"#!/bin/sh\necho once >> log; curl -s {site.url}")
    (work / "tool").chmod(0o755)
    session = auto(trust=["./tool"])
    assert session.execute("./tool").stdout == "served" and session.asked == []
    assert (work / "log").read_text() == "once\n" and len(site.requests) == 1


def test_under_sandbox_only_the_option_allows_a_host(auto, site):
    session = auto("y", sandbox=True)
    result = session.execute(f"curl -s {site.url}")
    assert result.exit_code == 7 and f"--network {site.host}" in result.note and session.asked == []
    assert auto(sandbox=True, network=[site.host]).execute(f"curl -s {site.url}").stdout == "served"


@pytest.mark.parametrize("kind", ["http", "socks5h"])
@pytest.mark.older_systems
def test_the_users_proxy_and_certificate_serve_allowed_hosts_only(auto, serve, monkeypatch, need, kind):
    need("openssl")
    plain, secure = serve(), serve(tls="proxied.example")
    proxy, login = (serve(), "me:p%40ss@") if kind == "http" else (serve(Socks), "")
    for name in ("http_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"{kind}://{login}127.0.0.1:{proxy.port}")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(secure.certificate))
    session = auto(network=["proxied.example", "rebound.example"])
    result = session.execute(
        f"curl -sS https://proxied.example:{secure.port}/; head -c 3000000 /dev/zero |"
        f" curl -sS --data-binary @- -H 'Host: b.example' http://proxied.example:{plain.port}/x | wc -c"
    )
    assert (result.stdout, result.stderr, session.asked) == ("served3000000\n", "", [])
    assert result.hosts == [f"proxied.example:{each.port}" for each in (secure, plain)]
    if login:
        assert [headers["Proxy-Authorization"] for _, headers in proxy.requests] == ["Basic bWU6cEBzcw=="] * 2
        assert proxy.requests[1][1]["Host"] == f"proxied.example:{plain.port}"
        assert "ss@" not in session.execute(py("print(os.environ['http_proxy'].replace(':', ' '))")).stdout
    for host in ("b.example", "rebound.example", "127.0.0.1", "0x7f.1"):
        assert session.execute(f"curl -sf http://{host}:{plain.port}/").exit_code == 22
    for junk in (
        "b'\\xff' * 50 + b'\\r\\n\\r\\n'",
        "b'GET / HTTP/1.0\\r\\n\\r\\n'",
        "b'GET ' + b'a' * 70000",
    ):
        talk = (
            f"s = socket.create_connection(('127.0.0.1', {proxy.port})); s.sendall({junk}); print(s.recv(12))"
        )
        assert "HTTP/1.1 400" in session.execute(py(talk)).stdout
    assert len(proxy.requests) == 2


def test_a_login_is_given_for_its_host_or_after_a_yes(auto, scratch_home, site):
    (scratch_home / ".npmrc").write_text(
        f"registry=http://me:pw0@{site.host}/\n//{site.host}/:_authToken=ours\n//b.example/:_authToken=other\n"
    )
    (scratch_home / ".netrc").write_text("machine b.example login me password other\n")
    path = "os.environ.get('NPM_CONFIG_USERCONFIG') or os.path.expanduser('~/.npmrc')"
    read = py(f"t = open({path}).read(); print(*(w for w in ('registry', 'pw0', 'ours', 'other') if w in t))")
    session = auto(network=[site.host])
    assert session.execute(read).stdout == "registry\n"
    assert session.execute(f"true || npm install; {read}").stdout == "registry pw0 ours\n"
    assert session.asked == []
    session = auto("no", "y")
    assert session.execute(f"true || npm install; {read}").stdout == "registry\n"
    assert session.execute(f"true || npm install; {read}").stdout == "registry pw0 ours other\n"
    assert "secret file ~/.npmrc" in reasons(session)[0]


@pytest.mark.usefixtures("plain_loop")
def test_unattended_a_refusal_names_the_flag_and_the_end_lists_the_hosts(endpoint, work, site, need):
    need("bwrap", "curl")
    endpoint.play(run(f"curl -s {site.url}"), "No.", run(f"curl -s {site.url}"), "Yes.")
    refused = bash_agent("--approve", "auto", "-p", "go")
    assert refused.returncode == 3 and f"starting with --network {site.host}." in refused.stderr
    assert "--approve all" not in refused.stderr and site.requests == []
    allowed = bash_agent("--approve", "auto", "--network", site.host, "--json", "-p", "go")
    assert allowed.returncode == 0 and json_lines(allowed.stdout)[-1]["hosts"] == [site.host]


@pytest.mark.usefixtures("plain_loop")
def test_at_a_terminal(endpoint, terminal, work, site, need):
    need("bwrap", "curl")
    fetch = run(f"echo before; curl -s {site.url}; echo")
    endpoint.play(fetch, fetch, "Done.")
    user = terminal("--approve", "auto")
    user.ask("go").shows(f"before\n  curl waits to reach {site.host}").answer("a").shows("Done.")
    user.shows(f"Hosts reached from the sandbox: {site.host}").ask("/grants").shows(
        f"the host {site.host}", 3
    )
    assert len(site.requests) == 2


@pytest.fixture
def over_ssh(ssh, tmp_path, work, outside, scratch_home, monkeypatch):
    """A clone in the workspace, whose origin takes only a key that is hidden in the sandbox."""
    key, config = scratch_home / ".ssh/id_ed25519", tmp_path / "config"
    sh(f"mkdir ~/.ssh; mv {tmp_path}/user {key}; cp {tmp_path}/user.pub {key}.pub", work)
    config.write_text(config.read_text().replace(f"{tmp_path}/user", str(key)))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    sh(
        f"git init -q --bare {outside}; git clone -q {ssh.name}{outside} .; git commit -qm a --allow-empty",
        work,
    )
    ssh.host, ssh.key = f"localhost:{ssh.name.rpartition(':')[2]}", key
    return ssh


@pytest.mark.parametrize("has_agent", [False, True])
@pytest.mark.usefixtures("identity")
def test_git_over_ssh_signs_in_without_seeing_the_key(
    auto, over_ssh, outside, tmp_path, monkeypatch, has_agent
):
    with subprocess.Popen(["ssh-agent", "-Da", f"{outside}/agent"], stdout=subprocess.PIPE) as agent:
        try:
            if has_agent:
                agent.stdout.readline()
                monkeypatch.setenv("SSH_AUTH_SOCK", f"{outside}/agent")
                sh(f"ssh-add -q {over_ssh.key}", outside)
            session = auto("y")
            result = session.execute("git push -qu origin HEAD")
            assert result.exit_code == 0 and reasons(session) == [f"ssh waits to reach {over_ssh.host}"], (
                result
            )
            assert "sign in there with your keys" in session.told()
            assert sh("git log --all --format=%s", outside) == "a\n"
            session = auto(network=[over_ssh.host])
            assert session.execute("git fetch").exit_code == 0 and session.asked == []
            stolen = session.execute("git fetch; " + py(f"print(open('{over_ssh.key}').read())"))
            assert stolen.status == "declined" and "PRIVATE" not in str(stolen)
            assert session.execute("sh -c 'ssh-add -D'").exit_code and "ssh keys" in reasons(session)[-1]
        finally:
            agent.kill()


@pytest.mark.usefixtures("plain_loop")
def test_the_rest_of_a_reply_does_not_count_on_a_refused_host(endpoint, work, site, need):
    need("bwrap", "curl")
    (work / "old").touch()
    endpoint.play(run(f"curl -s {site.url} | cat", "rm old"), "No.")
    assert bash_agent("--approve", "auto", "-p", "go").returncode == 3 and os.listdir(work) == ["old"]


@pytest.mark.usefixtures("identity")
def test_git_signs_in_to_an_allowed_host_from_its_store(auto, serve, outside, scratch_home):
    class Private(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.directory = outside
            if self.headers["Authorization"]:
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    sh("git init -q; git commit -qm a --allow-empty; git update-server-info", outside)
    sh("git config --global credential.helper store", outside)
    site = serve(Private)
    (scratch_home / ".git-credentials").write_text(f"http://me:pw@localhost%3a{site.port}\n")
    session = auto(network=[site.host])
    assert session.execute(f"git clone -q {site.url}.git r").exit_code == 0 and session.asked == []


def test_an_install_answered_with_always_stays_confined_with_its_host(auto, serve, work, outside):
    with zipfile.ZipFile(outside / "a-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("a.py", "")
        wheel.writestr("a-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: a\nVersion: 1\n")
        wheel.writestr("a-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("a-1.dist-info/RECORD", "")
    index = serve(functools.partial(SimpleHTTPRequestHandler, directory=outside))
    install = f"{sys.executable} -m pip install -q --index-url http://a.example:{index.port}/ --no-deps"
    install = (
        f"PIP_CONFIG_FILE=/dev/null {install} http://a.example:{index.port}/a-1-py3-none-any.whl --target"
    )
    session = auto("always")
    assert [session.execute(f"{install} {each}").exit_code for each in "xy"] == [0, 0]
    assert len(session.asked) == 1 and (work / "y/a.py").exists()
    assert session.execute(f"{install} {outside}/z").status == "declined" and not (outside / "z").exists()
