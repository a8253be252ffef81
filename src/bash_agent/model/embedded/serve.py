"""The child process that serves a GGUF over HTTP with llama.cpp."""

import contextlib
import os
from pathlib import Path

from bash_agent.model.embedded.child import Parent
from bash_agent.model.embedded.saved_prompt import OwnServer, preload
from bash_agent.paths import make_private_dir

_ERRORS_ONLY = 1
_BATCH_TOKENS = 128


def main() -> None:
    parent = Parent()
    request = parent.request
    # llama.cpp's OpenMP threads spin while they wait, which all but stops it when cores are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp  # noqa: PLC0415 - it reads that variable as it loads, and some platforms lack it

    params = xllamacpp.CommonParams()
    params.model.path = request["gguf"]
    params.model_alias = {request["name"]}
    params.chat_template = request["template"]
    params.n_ctx = request["context_window"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [request["api_key"]]
    params.ui = False
    params.endpoint_slots = False
    params.cache_ram_mib = 1024
    params.verbosity = _ERRORS_ONLY
    # Progress is reported, and a closed connection noticed, between batches.
    params.n_batch = params.n_ubatch = _BATCH_TOKENS
    # Repacking the weights triples the load time and doubles their memory; with AVX2 it gained nothing.
    params.no_extra_bufts = os.uname().machine == "x86_64"
    saved_prompts = Path(request["saved_prompts"])
    with contextlib.suppress(OSError):
        params.slot_save_path = f"{make_private_dir(saved_prompts)}/"
    server = xllamacpp.Server(params)
    own = OwnServer(server.listening_address, request["api_key"])
    parent.send(
        address=server.listening_address,
        # llama.cpp lowers the context to what the model was trained on.
        context_window=own.ask("/props")["default_generation_settings"]["n_ctx"],
    )
    file = os.stat(request["gguf"])
    model = [request["gguf"], file.st_size, file.st_mtime_ns, request["template"], xllamacpp.__version__]

    def report(done: int, total: int) -> None:
        parent.send(progress=["Reading the instructions, only this once", done, total])

    while True:
        preload(own, saved_prompts, model, parent.later_requests.get(), report)
        parent.send(preloaded=True)


if __name__ == "__main__":
    main()
