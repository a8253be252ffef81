"""The child process that serves a GGUF over HTTP with llama.cpp."""

import json
import os
import signal
from http.client import HTTPConnection
from urllib.parse import urlsplit

from bash_agent.model.embedded.child import Packet, Parent

_ERRORS_ONLY = 1


def main() -> None:
    parent = Parent()
    order = parent.order
    # llama.cpp's OpenMP threads spin while they wait, which all but stops it when cores are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = order["gguf"]
    params.model_alias = {order["name"]}
    params.chat_template = order["template"]
    params.n_ctx = order["context_window"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [order["api_key"]]
    params.ui = False
    params.endpoint_slots = False
    params.cache_ram_mib = 1024
    params.verbosity = _ERRORS_ONLY
    server = xllamacpp.Server(params)
    properties = _properties(server.listening_address, order["api_key"])
    parent.tell(
        address=server.listening_address,
        # llama.cpp lowers the context to what the model was trained on.
        context_window=properties["default_generation_settings"]["n_ctx"],
    )
    while True:
        signal.pause()


def _properties(address: str, api_key: str) -> Packet:
    connection = HTTPConnection(urlsplit(address).netloc, timeout=30)
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {api_key}"})
    properties: Packet = json.load(connection.getresponse())
    connection.close()
    return properties


if __name__ == "__main__":
    main()
