"""The models that `--model local` and `--model local:tiny` stand for."""

from dataclasses import dataclass
from pathlib import Path

from bash_agent import paths

Sampling = dict[str, float | int]


@dataclass(frozen=True, kw_only=True)
class HubModel:
    name: str
    label: str
    repo: str
    revision: str = "main"
    files: tuple[str, ...]
    """One GGUF, or a checkpoint to convert."""
    sampling: Sampling
    trained_context: int | None = None
    """Memory for a longer context would be taken and never used."""
    template: Path | None = None
    """A chat template to use in place of the model's own."""
    template_tokens: int = 0
    """Context that the template's worked examples take, unseen by the client."""

    @property
    def gguf(self) -> Path:
        """Exists only once the model is whole: a converted file, or a link into the hub's cache."""
        return paths.cache_dir() / "models" / f"{self.name}.gguf"


MODELS = {
    "local": HubModel(
        name="MiniCPM5-2B-Q4_K_M",
        label="MiniCPM5-2B",
        repo="openbmb/MiniCPM5-2B-GGUF",
        files=("MiniCPM5-2B-Q4_K_M.gguf",),
        sampling={"max_tokens": 4096},
    ),
    "local:tiny": HubModel(
        name="SmolLM2-360M-Instruct-Q8_0",
        label="SmolLM2-360M (a demo that is often wrong)",
        repo="HuggingFaceTB/SmolLM2-360M-Instruct",
        revision="a10cc1512eabd3dde888204e902eca88bddb4951",
        files=("config.json", "tokenizer.json", "model.safetensors"),
        # So small a model is at its best when greedy, and needs a cap because it can repeat itself for ever.
        sampling={"temperature": 0, "max_tokens": 256},
        trained_context=8192,
        template=Path(__file__).with_name("tiny.jinja"),
        template_tokens=1024,
    ),
}
