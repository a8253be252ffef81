"""Turn a SmolLM checkpoint (Llama layout, bf16 safetensors) into a quantised GGUF."""

import ctypes
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray
from xllamacpp import xllamacpp as extension

# By the checkpoint's `model_type`: llama.cpp's architecture, and its name for the way text is split.
_FAMILIES = {"llama": (gguf.MODEL_ARCH.LLAMA, "smollm"), "smollm3": (gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe")}


def convert(files: list[Path], target: Path, quantisation: str, progress: Callable[[int], None]) -> None:
    """`files` are config.json, tokenizer.json and the weights. `progress` hears how many bytes are done."""
    config_file, tokenizer_file, *shards = files
    config = json.loads(config_file.read_bytes())
    architecture, splitter = _FAMILIES[config["model_type"]]
    layers = config["num_hidden_layers"]
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    _add_shape(writer, config)
    writer.add_tokenizer_pre(splitter)
    _add_tokenizer(writer, json.loads(tokenizer_file.read_bytes()), config)
    names = gguf.get_tensor_name_map(architecture, layers)
    done = 0
    for shard in shards:
        for name, tensor in _read_tensors(shard):
            progress(done)
            done += 2 * tensor.size
            if name.endswith("q_proj.weight"):
                tensor = _pair_rotary_rows(tensor, config["num_attention_heads"])
            elif name.endswith("k_proj.weight"):
                tensor = _pair_rotary_rows(tensor, config["num_key_value_heads"])
            gguf_name = names[name.removesuffix(".weight")] + ".weight"
            if tensor.ndim == 1:
                writer.add_tensor(gguf_name, tensor)
            else:
                kind = _tensor_type(quantisation, gguf_name, layers)
                writer.add_tensor(gguf_name, _quantise(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], config: dict[str, Any]) -> None:
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids: dict[str, int] = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.__getitem__)
    kinds = {
        text: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for text, token in added.items()
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    # Newer tokenizer files hold a merge as a pair, older ones as one string.
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _read_tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """Read by hand, a tensor at a time, because the safetensors package cannot give bf16 to numpy."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(header_size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, not BF16")
            start, end = entry["data_offsets"]
            file.seek(8 + header_size + start)
            # bf16 is the upper half of a float32.
            widened = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32)
            widened <<= 16
            yield name, widened.view(np.float32).reshape(entry["shape"])


def _pair_rotary_rows(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


# Few enough that a request to stop is noticed within a moment.
_ROWS_AT_ONCE = 256

_quantize_chunk = ctypes.CDLL(extension.__file__).ggml_quantize_chunk
_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]


def _tensor_type(quantisation: str, name: str, layers: int) -> TensorType:
    """For Q4_K_M, llama.cpp's mix: six bits for the tensors that suffer most from four."""
    if quantisation != "Q4_K_M":
        return TensorType[quantisation]
    if not name.startswith("blk."):
        return TensorType.Q6_K
    _, number, part, _ = name.split(".")
    layer, edge = int(number), layers // 8
    favoured = layer < edge or layer >= 7 * layers // 8 or (layer - edge) % 3 == 2
    return TensorType.Q6_K if favoured and part in ("attn_v", "ffn_down") else TensorType.Q4_K


def _quantise(tensor: NDArray[np.float32], kind: TensorType) -> NDArray[np.uint8]:
    """With llama.cpp's own routine, since the gguf package cannot write the K types."""
    source = np.ascontiguousarray(tensor)
    rows, columns = source.shape
    packed = np.empty(gguf.quant_shape_to_byte_shape(source.shape, kind), np.uint8)

    def pack(first: int) -> None:
        count = min(_ROWS_AT_ONCE, rows - first)
        _quantize_chunk(kind, source.ctypes.data, packed.ctypes.data, first * columns, count, columns, None)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(pack, range(0, rows, _ROWS_AT_ONCE)))
    return packed
