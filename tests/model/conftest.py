import contextlib
import os

import pytest

from bash_agent.cancel import Cancel
from bash_agent.config.choice import Address
from bash_agent.config.values import ModelOptions
from bash_agent.events import Notice
from bash_agent.model import providers
from bash_agent.model.endpoint import Endpoint


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, noted and not taken."""
    noted = []
    monkeypatch.setattr(Cancel, "sleep", lambda _self, seconds: noted.append(seconds))
    monkeypatch.setattr(Endpoint, "_wait_for_others", lambda *_: None)
    return noted


@pytest.fixture
def vendor(monkeypatch):
    """Call it with a host, to have the scripted endpoint taken for that one."""
    return lambda host: monkeypatch.setitem(providers._BY_HOST, "127.0.0.1", providers._BY_HOST[host])


class Client:
    """An `Endpoint` with no conversation around it."""

    def __init__(self, endpoint):
        self.endpoint, self.events = endpoint, []

    def ask(self, *messages, tools=(), cancel=None, **fields):
        sent = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages or ["hi"]]
        return self.endpoint.complete(sent, list(tools), self.events.append, cancel or Cancel(), **fields)

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]


@pytest.fixture
def client(endpoint, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    with contextlib.ExitStack() as stack:

        def start(url=None, slots=None, **options):
            address = Address(url or endpoint.url, None, "BASH_AGENT_API_KEY")
            made = Endpoint(address, ModelOptions(**{"model": "scripted", **options}), slots=slots)
            stack.callback(made.close)
            return Client(made)

        yield start
