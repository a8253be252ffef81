"""An OpenAI-compatible server on loopback that plays a script."""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ids = itertools.count()


@dataclass
class Http:
    """A response exactly as given. A number among the pieces is a pause, and an `Event` is waited for."""

    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)
    pieces: list | None = None
    drop: bool = False


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def stream(*deltas, finish="stop", usage=None):
    pieces = [event({"choices": [{"index": 0, "delta": d}]}) if isinstance(d, dict) else d for d in deltas]
    if finish:
        pieces.append(event({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}))
        if isinstance(usage, tuple):
            usage = {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
        if usage:
            pieces.append(event({"choices": [], "usage": usage}))
        pieces.append(b"data: [DONE]\n\n")
    return Http(headers={"Content-Type": "text/event-stream"}, pieces=pieces)


def say(text, piece=7, **options):
    return stream(*({"content": text[at : at + piece]} for at in range(0, len(text), piece)), **options)


def response(*output, kind="completed", before=()):
    """A stream of the Responses API: the events in `before`, then the whole response."""
    return Http(
        pieces=[*map(event, before), event({"type": f"response.{kind}", "response": {"output": output}})]
    )


def output_text(text, **extra):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **extra}


def refuse(message, status=400, **extra):
    return Http(status, {"error": {"message": message, **extra}})


def call_delta(name, arguments, index=0, **extra):
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return {"tool_calls": [{"index": index, "id": f"call_{next(_ids)}", "function": function, **extra}]}


def call(name, **arguments):
    return stream(call_delta(name, arguments), finish="tool_calls")


def run(*commands, **options):
    deltas = [call_delta("exec_bash_command", {"cmd": cmd}, index) for index, cmd in enumerate(commands)]
    return stream(*deltas, **{"finish": "tool_calls", **options})


class ScriptedEndpoint:
    """Each POST takes the next reply. A function stays, and is called with every further request."""

    def __init__(self):
        self.replies, self.requests, self.headers, self.paths = [], [], [], []
        self.pages = {}
        self.missing = Http(404, {"error": "not found"})
        self.bodies = []
        self.contacts = 0
        self.keep_requests = True
        self.port = 0
        self.listen()
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    def listen(self):
        """After `close`, on the same port again."""
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.script = self
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def play(self, *replies):
        self.replies = list(replies)
        return self

    def secure(self, context):
        """Speak TLS from now on."""
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.root, self.url = (each.replace("http:", "https:") for each in (self.root, self.url))

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def results(self, request=-1):
        return [
            json.loads(each["content"])
            for each in self.requests[request]["messages"]
            if each["role"] == "tool"
        ]

    def next_reply(self, request):
        if not self.replies:
            return Http(400, {"error": {"message": "the script has ended"}})
        reply = self.replies[0](request) if callable(self.replies[0]) else self.replies.pop(0)
        return say(reply) if isinstance(reply, str) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """A client that hangs up is part of many tests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.script.contacts += 1

    def log_message(self, *_):
        pass

    def do_GET(self):
        page = self.server.script.pages.get(self.path)
        self._send(self.server.script.missing if page is None else Http(body=page))

    def do_HEAD(self):
        self.send_error(self.server.script.missing.status)

    def do_POST(self):
        script = self.server.script
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        if not self.path.startswith("/v1/"):
            return self._send(Http(404, b"404 page not found"))
        if script.keep_requests:
            script.requests.append(request)
            script.bodies.append(body)
            script.headers.append(self.headers)
            script.paths.append(self.path)
        return self._send(script.next_reply(request))

    def _send(self, reply):
        self.send_response(reply.status)
        for name, value in {"Content-Type": "application/json", **reply.headers}.items():
            self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        for piece in [body] if reply.pieces is None else reply.pieces:
            if isinstance(piece, threading.Event):
                piece.wait(60)
            elif not isinstance(piece, bytes):
                time.sleep(piece)
            elif piece:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.close_connection = reply.drop
        if not reply.drop:
            self.wfile.write(b"0\r\n\r\n")


def assert_every_call_has_one_result(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
        else:
            assert not waiting
            waiting = [each["id"] for each in message.get("tool_calls", [])]
    assert not waiting
