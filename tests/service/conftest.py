import os
import types

import pytest
from support.endpoint import ScriptedEndpoint
from support.service import Server, obedient

MODEL_KEY = "model-key-of-the-tests-77aa"


@pytest.fixture(scope="session")
def _one_server(tmp_path_factory):
    root, endpoint = tmp_path_factory.mktemp("service"), ScriptedEndpoint()
    for name in ("home", "work"):
        (root / name).mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": str(root / "home"), "LC_ALL": "C.UTF-8"}
    env |= {
        "BASH_AGENT_BASE_URL": endpoint.url,
        "BASH_AGENT_MODEL": "scripted",
        "BASH_AGENT_API_KEY": MODEL_KEY,
    }
    server = Server("--approve", "reads", "--allow-host", "agent.test", cwd=root / "work", env=env).start()
    yield types.SimpleNamespace(server=server, endpoint=endpoint, root=root)
    server.stop()
    endpoint.close()


@pytest.fixture
def server(_one_server):
    """One for all tests that need not kill it, as a start takes seconds. Each has a `folder` in it."""
    server, name = _one_server.server, os.urandom(4).hex()
    server.folder, server.home = _one_server.root / "work" / name, _one_server.root / "home"
    server.folder.mkdir()
    server.endpoint, server.model_key = _one_server.endpoint.play(obedient), MODEL_KEY
    server.ask = lambda request: server.submit(request, workspace=name)
    yield server
    for task in server.get("/tasks", status=["queued", "running", "waiting"]):
        server.post(f"/tasks/{task['id']}/cancel")
