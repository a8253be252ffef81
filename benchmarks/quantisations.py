"""Compare quantisations of `local:small`: size, speed, and how closely each predicts what Q8_0 predicts.

The text to predict is read from stdin. The checkpoint is 6 GB, and each conversion takes 2 to 4 GB more.
"""

import argparse
import math
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from huggingface_hub import hf_hub_download

from bash_agent.cancel import Cancel
from bash_agent.model.embedded.catalog import MODELS
from bash_agent.model.embedded.convert import convert
from bash_agent.model.embedded.serve import OwnServer
from bash_agent.model.embedded.server import start

SMALL = MODELS["local:small"]
KINDS = ("Q8_0", "Q4_K_M", "Q4_0")
# The server gives odds only for the token after a prompt, so each position costs a request.
POSITIONS = range(200, 1000, 4)
_CANDIDATES = 40
_ROW = "{:<8} {:>5} {:>15} {:>14} {:>15} {:>14}"

Odds = dict[int, float]
"""The log probability of each likely token."""


def gguf_of(kind: str, scratch: Path) -> Path:
    if SMALL.name.endswith(kind) and SMALL.gguf.exists():
        return SMALL.gguf
    repo, revision, names = SMALL.sources[-1]
    files = [Path(hf_hub_download(repo, name, revision=revision)) for name in names]
    convert(files, target := scratch / f"{kind}.gguf", kind, lambda _done: None)
    return target


def measure(gguf: Path, text: str) -> tuple[dict[str, float], list[Odds]]:
    served = start(f"local:{gguf}", context_window=2048, progress=lambda *_: None, cancel=Cancel())
    with closing(served):
        server = OwnServer(served.base_url, served.api_key)
        tokens = server.ask("/tokenize", {"content": text})["tokens"]
        if len(tokens) < POSITIONS.stop:
            sys.exit(f"The text has {len(tokens)} tokens; it needs {POSITIONS.stop}.")

        def complete(length: int, **fields: object) -> dict:
            fixed = {"prompt": tokens[:length], "temperature": 0, "ignore_eos": True, "id_slot": 0}
            return server.ask("/completion", fixed | fields)

        timings = complete(POSITIONS.start, n_predict=32)["timings"]
        replies = [complete(length, n_predict=1, n_probs=_CANDIDATES) for length in POSITIONS]
    likely = [reply["completion_probabilities"][0]["top_logprobs"] for reply in replies]
    return timings, [{token["id"]: token["logprob"] for token in each} for each in likely]


def divergence(reference: Odds, other: Odds) -> float:
    """Kullback-Leibler, with the tokens that either does not list taken together as one."""
    pairs = [(math.exp(reference[token]), math.exp(other[token])) for token in reference.keys() & other]
    rest = [max(1 - sum(column), 1e-9) for column in zip(*pairs, (0, 0), strict=True)]
    return sum(p * math.log(p / q) for p, q in [*pairs, rest])


def best(odds: Odds) -> int:
    return max(odds, key=odds.__getitem__)


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.quantisations", description=__doc__).parse_args()
    text, reference = sys.stdin.read(), None
    print(_ROW.format("", "GB", "prompt tokens/s", "reply tokens/s", "same best token", "KL divergence"))
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as scratch:
            gguf = gguf_of(kind, Path(scratch))
            gigabytes, (timings, odds) = gguf.stat().st_size / 1e9, measure(gguf, text)
        reference = reference or odds
        pairs = list(zip(reference, odds, strict=True))
        same = statistics.mean(best(ours) == best(theirs) for ours, theirs in pairs)
        apart = statistics.mean(divergence(*pair) for pair in pairs)
        speeds = (f"{timings[f'{part}_per_second']:.1f}" for part in ("prompt", "predicted"))
        print(_ROW.format(kind, f"{gigabytes:.2f}", *speeds, f"{same:.1%}", f"{apart:.3f}"), flush=True)


if __name__ == "__main__":
    main()
