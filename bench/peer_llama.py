"""A Llama's decoding step in PyTorch, for peer.py. All its layers have the same weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Json = dict[str, Any]

QUERY_HEADS = 32
KEY_HEADS = 8


def norm(x: Tensor) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=1e-6)


def expected(row: Json, tensors: dict[str, Tensor]) -> Tensor:
    """The first logits of a token that takes the last slot of the KV cache."""
    keys, values = tensors["caches"]
    angles = (keys.shape[2] - 1) * tensors["frequencies"]

    def turned(heads: Tensor) -> Tensor:
        first, second = heads.chunk(2, -1)
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    x = tensors["x"]
    for _ in range(row["sizes"][0]):
        heads = F.linear(norm(x) * tensors["norms"][0], tensors["qkv"])
        heads = heads.reshape(1, -1, 1, keys.shape[-1])
        q, k, v = torch.tensor_split(heads, [QUERY_HEADS, QUERY_HEADS + KEY_HEADS], 1)
        keys[:, :, -1:], values[:, :, -1:] = turned(k), v
        attended = F.scaled_dot_product_attention(turned(q), keys, values, enable_gqa=True)
        x = x + F.linear(attended.reshape(x.shape), tensors["out"])
        gate, up = F.linear(norm(x) * tensors["norms"][1], tensors["gate_up"]).chunk(2, -1)
        x = x + F.linear(F.silu(gate) * up, tensors["down"])
    return F.linear(norm(x), tensors["head"])
