"""Proxies, certificates and cancelling, on real sockets."""

import base64
import contextlib
import os
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.endpoint import Http, event, say

from bash_agent.cancel import Cancel
from bash_agent.errors import Interrupted
from bash_agent.http_client import Route
from bash_agent.model import transport
from bash_agent.model.failures import EndpointError
from bash_agent.service.client import Client as TaskClient
from bash_agent.service.credentials import TOKEN_VARIABLE

# Far below the time-outs, which would otherwise end these requests.
SOON = 15


@pytest.fixture
def no_time_out_to_connect(monkeypatch):
    monkeypatch.setattr(transport, "_CONNECT_SECONDS", 600)


@pytest.fixture
def certificate(tmp_path, need):
    """Its file, and a server's context that presents it."""
    need("openssl")
    path, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:model.test"
    subprocess.run([*make.split(), names, "-keyout", key, "-out", path], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    return str(path), context


@pytest.fixture
def proxy(endpoint):
    """Speaks SOCKS 5 and CONNECT, and leads to the scripted endpoint whatever it is asked for."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            near = self.request
            if (opening := near.recv(4096))[0] == 5:
                near.sendall(b"\5\0")
                opening = near.recv(4096)
                near.sendall(b"\5\0\0\1" + bytes(6))
            else:
                near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            server.openings.append(opening)
            far = socket.create_connection(("127.0.0.1", int(endpoint.root.rpartition(":")[2])))
            with far, contextlib.suppress(OSError):
                while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                    (far if source is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.openings = True, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_private_certificate_is_named_and_then_trusted(endpoint, client, certificate, monkeypatch):
    endpoint.secure(certificate[1])
    endpoint.play(lambda request: say(request["messages"][0]["content"], piece=50_000))
    with pytest.raises(EndpointError, match=r"certificate is refused.*Set SSL_CERT_FILE"):
        client().ask()
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    before, long = dict(os.environ), "0123456789" * 90_000
    assert client().ask(long).content == long and dict(os.environ) == before
    with pytest.raises(EndpointError, match="name on the certificate"):
        client(endpoint.url.replace("127.0.0.1", "localhost")).ask()


@pytest.mark.parametrize(("name", "cause"), [("missing.pem", "No such file"), ("junk.pem", "no PEM")])
def test_an_unusable_certificate_file_matters_only_to_https(endpoint, client, work, monkeypatch, name, cause):
    (work / "junk.pem").write_text("junk")
    monkeypatch.setenv("SSL_CERT_FILE", name)
    with pytest.raises(EndpointError, match=f"SSL_CERT_FILE={name}: .*{cause}"):
        client(endpoint.url.replace("http:", "https:"))
    endpoint.play("ok")
    assert client().ask().content == "ok"


def test_https_to_a_plain_server(endpoint, client):
    with pytest.raises(EndpointError, match="Check http:// or https://"):
        client(endpoint.url.replace("http:", "https:")).ask()


@pytest.mark.parametrize("scheme", ["socks5://", "socks5h://", "socks://", "http://", "", "https://"])
def test_a_request_goes_through_the_proxy(endpoint, client, proxy, certificate, monkeypatch, scheme):
    endpoint.secure(certificate[1])
    endpoint.play("ok")
    if scheme == "https://":
        proxy.socket = certificate[1].wrap_socket(proxy.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    monkeypatch.setenv("ALL_PROXY", scheme + proxy.address)
    monkeypatch.setenv("HTTP_PROXY", "nonsense://for another scheme")
    monkeypatch.setenv("NO_PROXY", "del.test,model.test:1,10.0.0.0/8,")
    assert client("https://model.test/v1").ask().content == "ok"
    assert b"model.test" in proxy.openings[0]


@pytest.mark.parametrize("exemption", ["127.1", "*", "a.test, .1", "*.1", "127.1:{port}"])
def test_an_exempt_host_needs_no_working_proxy(endpoint, client, monkeypatch, exemption):
    # This spelling reaches loopback without being known as such, which would exempt it anyway.
    url = endpoint.url.replace("127.0.0.1", "127.1")
    monkeypatch.setenv("ALL_PROXY", "socks4://user:hunter2@127.0.0.1")
    with pytest.raises(EndpointError, match="ALL_PROXY is not") as error:
        client(url)
    assert "hunter2" not in str(error.value)
    monkeypatch.setenv("no_proxy", exemption.format(port=endpoint.root.rpartition(":")[2]))
    endpoint.play("ok")
    assert client(url).ask().content == "ok"


@contextlib.contextmanager
def listening(backlog=8):
    with socket.create_server(("127.0.0.1", 0), backlog=backlog) as server:
        server.settimeout(30)
        yield server, f"127.0.0.1:{server.getsockname()[1]}"


def test_a_proxy_that_is_down_or_of_another_kind_is_named(client, monkeypatch):
    with listening() as (server, address), ThreadPoolExecutor() as pool:
        monkeypatch.setenv("all_proxy", f"socks5://{address}")
        asked = pool.submit(client("http://model.test/v1").ask)
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert "does not speak SOCKS 5). Check the proxy in all_proxy" in str(asked.exception(30))
    with pytest.raises(EndpointError, match=r"refused\). Check the proxy in all_proxy"):
        client("http://model.test/v1").ask()


HEADERS = b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n"


@pytest.mark.parametrize("on_main_thread", [False, True])
@pytest.mark.parametrize(
    "moment", ["discovery", "handshake", "proxy", "sending", "headers", "stream", "error body"]
)
@pytest.mark.usefixtures("no_time_out_to_connect")
def test_cancel_closes_a_silent_connection(client, monkeypatch, moment, on_main_thread):
    cancel = Cancel()
    opening = {
        "stream": HEADERS + event({"choices": [{"delta": {"content": "a"}}]}),
        "error body": HEADERS.replace(b"200", b"500"),
    }

    def stay_silent():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(opening.get(moment, b""))
            threading.Event().wait(0.1)
            cancel.request()
            connection.settimeout(SOON)
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(2**20):
                    pass

    def ask():
        with pytest.raises(Interrupted):
            user.ask("x" * (20_000_000 if moment == "sending" else 1), cancel=cancel)

    with listening() as (server, address), ThreadPoolExecutor() as pool:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{address}")
        url = {"handshake": f"https://{address}", "proxy": "http://model.test"}.get(
            moment, f"http://{address}"
        )
        user = client(url, request_timeout=600)
        user.endpoint._discovered = moment != "discovery"
        here, there = (ask, stay_silent) if on_main_thread else (stay_silent, ask)
        other = pool.submit(there)
        here()
        other.result(SOON)


@pytest.mark.usefixtures("no_time_out_to_connect")
def test_cancel_ends_a_wait_to_connect_or_for_a_name(client, monkeypatch):
    def is_interrupted(url):
        cancel = Cancel()
        threading.Timer(0.2, setattr, (cancel, "requested", True)).start()
        with ThreadPoolExecutor() as pool:
            return isinstance(pool.submit(client(url).ask, cancel=cancel).exception(SOON), Interrupted)

    # Once its queue is full, a server leaves further attempts unanswered.
    with listening(backlog=0) as (server, address), socket.create_connection(server.getsockname()):
        assert is_interrupted(f"http://{address}")
    over = threading.Event()

    def slow_resolver(*_, **__):
        over.wait(60)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", slow_resolver)
    assert is_interrupted("http://model.test")
    over.set()
    with pytest.raises(EndpointError, match=r"Cannot connect .*\(unknown\)"):
        client("http://model.test").ask()


def test_cancel_spares_the_others_on_an_endpoint_and_frees_its_slot(endpoint, client):
    arrived, go_on = threading.Semaphore(0), threading.Event()

    def held_back():
        arrived.release()
        go_on.wait(60)
        yield from say("ok").pieces

    endpoint.play(lambda _: Http(pieces=held_back()))
    user, in_flight, queued = client(slots=threading.Semaphore(2)), Cancel(), Cancel()
    with ThreadPoolExecutor(4) as pool:
        spared, first = pool.submit(user.ask), pool.submit(user.ask, cancel=in_flight)
        assert arrived.acquire(timeout=30) and arrived.acquire(timeout=30)
        second, last = pool.submit(user.ask, cancel=queued), pool.submit(user.ask)
        assert not arrived.acquire(timeout=0.2)
        for cancel, request in ((queued, second), (in_flight, first)):
            cancel.request()
            assert isinstance(request.exception(SOON), Interrupted)
        assert arrived.acquire(timeout=30)
        go_on.set()
        assert (spared.result().content, last.result().content, user.notices) == ("ok", "ok", [])


def test_one_connection_serves_request_after_request(client, endpoint):
    endpoint.play(*map(say, "0123456789"))
    user = client()
    assert "".join(user.ask().content for _ in range(10)) == "0123456789"
    assert endpoint.contacts < 10  # on a busy machine, the end of some replies comes too late


@pytest.mark.parametrize(
    ("after", "drop"),
    [([600], False), ([], True), ([b"data: {\n\n", 0.001] * 50_000, False)],
    ids=["silence", "hang-up", "noise"],
)
def test_what_follows_a_whole_reply_neither_delays_nor_spoils_it(client, endpoint, after, drop):
    endpoint.play(Http(pieces=[*say("one").pieces, *after], drop=drop), say("two"))
    user = client()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(user.ask).result(SOON).content == "one"
    assert user.ask().content == "two" and not user.notices


def test_a_kept_connection_that_the_server_hangs_up_is_replaced_in_silence(client, endpoint, waits):
    def reply(_request):
        if (handler := threading.current_thread()) not in served:
            served.add(handler)
            return say("ok")
        raise ConnectionResetError

    served, user = set(), client()
    endpoint.play(reply)
    assert [user.ask().content for _ in range(10)] == ["ok"] * 10
    assert len(endpoint.requests) > 10 and not user.notices and not waits


def test_a_forked_process_makes_its_own_connections(endpoint):
    script = f"""
import os
from bash_agent.cancel import Cancel
from bash_agent.config.choice import Address
from bash_agent.model.transport import Transport
transport = Transport(Address({endpoint.url!r}, None, ""))
print(transport.peek("/models", Cancel()), flush=True)
if os.fork():
    os.wait()
print(transport.peek("/models", Cancel()), flush=True)
"""
    endpoint.pages["/v1/models"] = {"data": []}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.stdout == "{'data': []}\n" * 3


@pytest.mark.usefixtures("client")
def test_the_task_client_takes_the_same_proxy_and_certificates(endpoint, proxy, certificate, monkeypatch):
    endpoint.secure(certificate[1])
    endpoint.pages["/tasks"] = [1]
    monkeypatch.setenv(TOKEN_VARIABLE, "t" * 40)
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    monkeypatch.setenv("HTTP_PROXY", "nonsense://for another scheme")
    monkeypatch.setenv("HTTPS_PROXY", f"socks://{proxy.address}")
    assert TaskClient(endpoint.root).get("/tasks") == [1] and not proxy.openings
    assert TaskClient("https://model.test").get("/tasks") == [1] and b"model.test" in proxy.openings[0]


def test_a_proxy_gets_its_own_password_and_not_the_key(endpoint, client, proxy, certificate, monkeypatch):
    endpoint.secure(certificate[1])
    endpoint.pages["/"] = {}
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    monkeypatch.setenv("HTTPS_PROXY", f"http://user:pass@{proxy.address}")
    with Route("https://model.test").client(headers={"Authorization": "Bearer own-key"}) as http:
        assert http.get("https://model.test/").is_success
    assert base64.b64encode(b"user:pass") in proxy.openings[0] and b"own-key" not in proxy.openings[0]
