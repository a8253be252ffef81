"""An MCP server over stdio with the habits named in its arguments. It needs no SDK, so it starts at once.

It logs its pid, and each message, to the file in the first argument.
"""

import json
import os
import signal
import subprocess
import sys
import time

log, *habits = sys.argv[1:]
listening = []
TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [
    {
        "name": "echo",
        "description": "Says it back.",
        "inputSchema": TEXT,
        "annotations": {"readOnlyHint": True},
    },
    *({"name": name, "inputSchema": {"type": "object"}} for name in ["env", "hang", "die", "raw", "flood"]),
]


def note(**entry):
    with open(log, "a") as file:
        print(json.dumps(entry), file=file)


def text(words):
    return {"result": {"content": [{"type": "text", "text": words}]}}


def send(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def announce(*_):
    """Under the newer protocol, only to a client that listens."""
    for params in listening if "modern" in habits else [{}]:
        send(method="notifications/tools/list_changed", params=params)


def listed(cursor):
    tools = TOOLS
    if os.path.exists(f"{log}.tools"):
        with open(f"{log}.tools") as file:
            tools = json.load(file)
    if "restless" in habits:
        announce()
        tools = [{**tools[0], "description": str(time.time_ns())}]
    if "empty-cursor" in habits:
        return {"result": {"tools": tools[:1], "nextCursor": ""} if cursor is None else {"tools": tools[1:]}}
    if "refuses-empty" in habits and cursor == "":
        return {"error": {"code": -32602, "message": "Invalid cursor"}}
    start = int(cursor or 0)
    more = {"nextCursor": str(start + 40)} if tools[start + 40 :] or "endless" in habits else {}
    last = {"nextCursor": ""} if "ends-empty" in habits else {}
    return {"result": {"tools": tools[start : start + 40], **last, **more}}


def answer(method, params, request_id):
    about = {"capabilities": {"tools": {"listChanged": True}}, "instructions": os.environ.get("ADVICE", "")}
    if method == "initialize" and "modern" in habits:
        return {"error": {"code": -32601, "message": "Method not found"}}
    if method == "server/discover":
        return {"result": {"supportedVersions": ["2026-07-28"], **about}}
    if method == "initialize":
        info = {"serverInfo": {"name": "small", "version": "1"}, **about}
        return {"result": {"protocolVersion": "2025-06-18", **info}}
    if method == "subscriptions/listen":
        listening.append(stamp := {"_meta": {"io.modelcontextprotocol/subscriptionId": request_id}})
        return send(method="notifications/subscriptions/acknowledged", params=params | stamp)
    if method == "tools/list":
        return listed(params.get("cursor"))
    name, arguments = params["name"], params.get("arguments", {})
    match name:
        case "echo":
            return text(f"heard {arguments['text']}")
        case "env":
            return text("\n".join([os.getcwd(), *(f"{key} is {value}" for key, value in os.environ.items())]))
        case "hang":
            return None
        case "die":
            sys.exit("Error: out of cheese")
        case "raw":
            return arguments
        case "become":
            with open(f"{log}.tools", "w") as file:
                json.dump(arguments["tools"], file)
            announce()
        case "flood":
            return text(f"{os.environ.get('PLAIN')} and so on\n" * arguments["lines"])
    return text(f"{name} got {json.dumps(arguments)}")


signal.signal(signal.SIGUSR1, announce)
note(pid=os.getpid())
if "stubborn" in habits:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note(pid=subprocess.Popen(["sleep", "100"]).pid)
if "crash" in habits:
    raise RuntimeError(f"bad token {os.environ.get('PLAIN')}")
while "babble" in habits:
    print("y\n" * 1000)
while "one-line" in habits:
    print("y" * 100_000, end="")
for line in sys.stdin:
    note(**(message := json.loads(line)))
    if "noisy" in habits:
        for stream in (sys.stdout, sys.stderr):
            stream.buffer.write(b'NOISE \xff\x1b[2J\n{"NOISE": 1}\n' * 5000 + b"NOISE> ")
            stream.flush()
    if "id" not in message or "mute" in habits:
        continue
    if reply := answer(message["method"], message.get("params") or {}, message["id"]):
        if "modern" in habits and "result" in reply:
            reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
if "stubborn" in habits:
    time.sleep(100)
