"""Quantising weights with llama.cpp's own routine. The gguf package cannot write the K types."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from numpy.typing import NDArray
from xllamacpp import xllamacpp as extension

# Few enough that a request to stop is noticed within a moment.
_ROWS_AT_ONCE = 256

_quantize_chunk = ctypes.CDLL(extension.__file__).ggml_quantize_chunk
_quantize_chunk.argtypes = [ctypes.c_int, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3, ctypes.c_void_p]


def tensor_type(quantisation: str, name: str, layers: int) -> TensorType:
    """For Q4_K_M, llama.cpp's mix: six bits for the tensors that suffer most from four."""
    if quantisation != "Q4_K_M":
        return TensorType[quantisation]
    if not name.startswith("blk."):
        return TensorType.Q6_K
    _, number, part, _ = name.split(".")
    layer, edge = int(number), layers // 8
    favoured = layer < edge or layer >= 7 * layers // 8 or (layer - edge) % 3 == 2
    return TensorType.Q6_K if favoured and part in ("attn_v", "ffn_down") else TensorType.Q4_K


def quantise(tensor: NDArray[np.float32], kind: TensorType) -> NDArray[np.uint8]:
    source = np.ascontiguousarray(tensor)
    rows, columns = source.shape
    packed = np.empty(gguf.quant_shape_to_byte_shape(source.shape, kind), np.uint8)

    def pack(first: int) -> None:
        count = min(_ROWS_AT_ONCE, rows - first)
        _quantize_chunk(kind, source.ctypes.data, packed.ctypes.data, first * columns, count, columns, None)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(pack, range(0, rows, _ROWS_AT_ONCE)))
    return packed
