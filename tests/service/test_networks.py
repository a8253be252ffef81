"""The service across a proxy, and across networks of the tests' own."""

import contextlib
import os
import re
import socket
import socketserver
import subprocess
import threading
import types
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from support.browser import look, press, sign_in, visit
from support.processes import eventually
from support.program import bash_agent
from support.service import TOKEN, Postgres, free_port

from bash_agent.sandbox.relay import relay

_NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate site.pem; ssl_certificate_key site.key;
    location /agent/ {{ proxy_pass {url}/; }}
  }}
}}
"""


@pytest.fixture
def nginx(tmp_path, need):
    """With its defaults, which replace the Host header and buffer."""
    need("/usr/sbin/nginx", "openssl")
    with contextlib.ExitStack() as stack:

        def start(url):
            new = (
                "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout site.key -out site.pem"
            )
            names = ["-addext", "subjectAltName=DNS:localhost"]
            subprocess.run([*new.split(), *names], cwd=tmp_path, check=True, capture_output=True)
            (tmp_path / "nginx.conf").write_text(_NGINX.format(port=(port := free_port()), url=url))
            process = subprocess.Popen(
                ["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
            )
            stack.callback(process.wait), stack.callback(process.kill)
            eventually((tmp_path / "nginx.pid").exists)
            return f"https://localhost:{port}/agent/"

        yield start


def test_behind_a_tls_proxy(launch, nginx, page, work, tmp_path):
    server = launch("serve", "--approve", "reads", "--loop", "plain", "--allow-host", "localhost")
    page.goto(url := nginx(server.url))
    sign_in(page)
    page.get_by_label("Request").fill("echo begun; until [ -e go ]; do sleep 0.1; done\ntouch made")
    press(page, "Submit")
    expect(page.locator(".output").first).to_have_text("begun")
    (work / "go").touch()
    expect(page.locator(".question")).to_contain_text("touch made")

    server.stop()
    expect(page.get_by_role("alert")).to_contain_text("a proxy answered with status 502")
    server.start()
    press(page, "Yes")
    expect(page.locator(".outcome")).to_contain_text("created 1 file")
    expect(page.locator(".log .command")).to_have_count(2)
    expect(page.get_by_role("alert")).to_be_hidden()

    env = {"BASH_AGENT_SERVE_TOKEN": TOKEN, "SSL_CERT_FILE": str(tmp_path / "site.pem")}
    name = page.url.partition("#")[2]
    replied = bash_agent("tasks", "reply", name, "ls", "--follow", "--server", url, env=env)
    assert replied.returncode == 0 and "made" in replied.stdout
    expect(page.locator(".turn")).to_have_count(2)


class _ToLoopback(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as inner:
            relay(self.request, inner)


@pytest.fixture
def machines(endpoint, need):
    """Two network namespaces. Each has one link, to here, where the model and the database listen."""
    need("ip", "unshare", "nsenter")
    with contextlib.ExitStack() as stack:

        def machine(number):
            holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"])
            stack.callback(holder.wait), stack.callback(holder.kill)
            eventually(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
            within, link = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"], f"ba{os.urandom(4).hex()}"
            # The range is set aside for tests of networks.
            near, far = (f"198.18.{subnet}.{4 * number + end}" for end in (1, 2))

            def ip(words, prefix=()):
                subprocess.run([*prefix, "ip", *words.split()], check=True)

            ip(f"link add {link} type veth peer name eth0 netns {holder.pid}")
            stack.callback(ip, f"link delete {link}")
            ip(f"address add {near}/30 dev {link}"), ip(f"link set {link} up")
            for words in (f"address add {far}/30 dev eth0", "link set eth0 up", "link set lo up"):
                ip(words, within)
            model = stack.enter_context(socketserver.ThreadingTCPServer((near, 0), _ToLoopback))
            model.port, model.block_on_close, model.daemon_threads = urlsplit(endpoint.url).port, False, True
            threading.Thread(target=model.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(model.shutdown)
            return types.SimpleNamespace(
                near=near,
                within=within,
                env={"BASH_AGENT_BASE_URL": f"http://{near}:{model.server_address[1]}/v1", "no_proxy": near},
                set_link=lambda state: ip(f"link set eth0 {state}", within),
            )

        subnet = os.urandom(1)[0]
        yield {f"web{number}": machine(number) for number in (1, 2)}


@pytest.mark.needs_root
@pytest.mark.usefixtures("short_previews")
def test_workers_on_their_own_networks_of_which_one_is_cut_off(
    machines, launch, page, work, tmp_path, request
):
    request.addfinalizer((postgres := Postgres([each.near for each in machines.values()])).close)
    url, usual = postgres.new_database(), ["--loop", "plain", "--approve", "reads"]
    server = launch("serve", *usual, "--name", "hub", "--database", url)
    workers = []
    for name, machine in machines.items():
        (tmp_path / name).mkdir()
        env = machine.env | {"XDG_DATA_HOME": str(tmp_path / f"data-{name}")}
        place = {"cwd": tmp_path / name, "env": env, "within": machine.within, "wait": False}
        workers.append(
            launch(
                "worker",
                *usual,
                "--name",
                name,
                "--database",
                url.replace("127.0.0.1", machine.near),
                **place,
            )
        )
    for folder in (work, tmp_path / "web2"):
        (folder / "old.log").write_text(folder.name * 9)
    for each in workers:
        each.ready()

    # One request is one row, which says what came of it where.
    visit(page, server)
    page.get_by_label("Request").fill("rm old.log")
    page.get_by_label("Run on").select_option("Every worker")
    press(page, "Submit")
    tasks = eventually(lambda: {each["worker"]: each["id"] for each in server.get("/tasks")})
    server.answer(tasks["hub"], "no"), server.approve(tasks["web1"]), server.approve(tasks["web2"])
    expect(page.locator("#tasks > li")).to_have_count(1)
    standing = page.locator(".standing")
    expect(standing).to_have_text(["command failed on web1", "refused on hub", "done on web2"])
    page.locator("#tasks summary").click()
    look(page, "many-hosts")
    page.locator("#tasks").get_by_role("link", name="web2").click()

    # The link goes in mid-command. An undo, a reply and that command wait for it, and none runs twice.
    across = server.submit("echo begun; until [ -e go ]; do sleep 0.1; done; echo 1 >> across", worker="web2")
    server.answer(across)
    next(each for each in server.stream(across, live=True) if each["type"] == "output")
    asleep = server.until(server.submit("pwd", worker="web2"), "done")["id"]
    machines["web2"].set_link("down")
    (tmp_path / "web2/go").touch()
    eventually(lambda: server.get(f"/tasks/{across}")["worker_away"])
    reply = server.reply(asleep, "pwd")
    press(page, "Undo")
    expect(page.locator(".plan")).to_contain_text("web2 is away")
    press(page, "Queue the undo")
    expect(page.locator(".reversal")).to_contain_text("will be done when web2 is back")
    look(page, "undo-away")
    assert server.until(server.submit("pwd"), "done")["worker"] != "web2"
    eventually(lambda: "database is down" in workers[1].output, 90)
    assert not (tmp_path / "web2/old.log").exists() and server.get(f"/tasks/{reply}")["status"] == "queued"

    machines["web2"].set_link("up")
    expect(page.locator(".reversal")).to_contain_text(
        re.compile("Undid:.*restored 1 file.?old.log"), timeout=120_000
    )
    assert [server.until(each, "done", seconds=120)["worker"] for each in (across, reply)] == ["web2"] * 2
    assert (tmp_path / "web2/across").read_text() == "1\n" and (tmp_path / "web2/old.log").exists()
    page.get_by_role("link", name="All tasks").click()
    page.get_by_label("Host").select_option("hub")
    page.get_by_label("Search").fill("old.log")
    expect(standing).to_have_text(["command failed on web1", "refused on hub", "undone on web2"])
