"""Servers of the user's on loopback, for confined commands to ask for."""

import contextlib
import socket
import socketserver
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bash_agent.sandbox.relay import relay


class _Site(BaseHTTPRequestHandler):
    """Answers with the body that it is sent, or else with `served`. As a proxy, it tunnels to loopback."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or b"served"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers))
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            relay(self.connection, server)
        self.close_connection = True

    def log_message(self, *_):
        pass


class Socks(socketserver.StreamRequestHandler):
    """SOCKS 5 with no login, for names. It too leads to loopback."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(b"\5\0")
        name, port = self.rfile.read(self.rfile.read(5)[4]), int.from_bytes(self.rfile.read(2))
        self.server.requests.append((name.decode(), None))
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            relay(self.connection, server)


@pytest.fixture
def serve(tmp_path):
    """Starts one. With `tls` it has a certificate for that name, in `.certificate`."""
    with contextlib.ExitStack() as stack:

        def start(handler=_Site, tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            server.requests, server.port, server.block_on_close = [], server.server_port, False
            server.host = f"localhost:{server.port}"
            server.url = f"http://{server.host}/"
            if tls:
                key, server.certificate = tmp_path / "site.key", tmp_path / "company.pem"
                new = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={tls}"]
                files = ["-addext", f"subjectAltName=DNS:{tls}", "-keyout", key, "-out", server.certificate]
                subprocess.run([*new, *files], check=True, capture_output=True)
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(server.certificate, key)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


@pytest.fixture
def site(serve):
    return serve()
