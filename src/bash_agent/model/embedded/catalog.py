"""The models that `--model local`, `local:small` and `local:tiny` stand for."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bash_agent import paths

Sampling = dict[str, float | int]


class Source(NamedTuple):
    repo: str
    revision: str
    files: tuple[str, ...]
    """One GGUF, or a checkpoint to convert."""


@dataclass(frozen=True, kw_only=True)
class HubModel:
    name: str
    """Ends in its quantisation."""
    label: str
    sources: tuple[Source, ...]
    """The next is tried when the hub refuses one."""
    gigabytes: int
    """Free disk space that fetching it may take."""
    sampling: Sampling
    trained_context: int | None = None
    """Memory for a longer context would be taken and never used."""
    tool_calls: str | None = None
    """Set for a model that gets our template in place of its own."""
    reply_start: str = ""
    """How each of its replies begins in that template."""

    @property
    def gguf(self) -> Path:
        """Exists only once the model is whole: a converted file, or a link into the hub's cache."""
        return paths.cache_dir() / "models" / f"{self.name}.gguf"


_CHECKPOINT = ("config.json", "tokenizer.json")
MODELS = {
    "local": HubModel(
        name="MiniCPM5-2B-Q4_K_M",
        label="MiniCPM5-2B",
        sources=(Source("openbmb/MiniCPM5-2B-GGUF", "main", ("MiniCPM5-2B-Q4_K_M.gguf",)),),
        gigabytes=2,
        sampling={"max_tokens": 4096},
    ),
    "local:small": HubModel(
        name="SmolLM3-3B-Q4_K_M",
        label="SmolLM3-3B",
        sources=(
            Source("ggml-org/SmolLM3-3B-GGUF", "main", ("SmolLM3-Q4_K_M.gguf",)),
            Source(
                "HuggingFaceTB/SmolLM3-3B",
                "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
                (*_CHECKPOINT, "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"),
            ),
        ),
        gigabytes=9,
        sampling={"temperature": 0, "max_tokens": 512},
        tool_calls="fenced",
        reply_start="<think>\n\n</think>\n",
    ),
    "local:tiny": HubModel(
        name="SmolLM2-360M-Instruct-Q8_0",
        label="SmolLM2-360M (a demo that is often wrong)",
        sources=(
            Source(
                "HuggingFaceTB/SmolLM2-360M-Instruct",
                "a10cc1512eabd3dde888204e902eca88bddb4951",
                (*_CHECKPOINT, "model.safetensors"),
            ),
        ),
        gigabytes=2,
        sampling={"temperature": 0, "max_tokens": 256},
        trained_context=8192,
        tool_calls="single",
    ),
}
