import pytest

from bash_agent.cancel import Cancel
from bash_agent.model.embedded.catalog import MODELS
from bash_agent.model.embedded.server import start


@pytest.fixture
def gguf(model_cache):
    """The real tiny model's file."""
    model_cache("local:tiny")
    if not MODELS["local:tiny"].gguf.exists():
        start("local:tiny", context_window=512, progress=lambda *_: None, cancel=Cancel()).close()
    return MODELS["local:tiny"].gguf
