"""Attention to a paged KV cache in PyTorch, for peer.py."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Json = dict[str, Any]


def attend(q: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """q is [batch, tokens, heads, dim], with one token or one for each key."""
    return F.scaled_dot_product_attention(
        q.transpose(1, 2), keys, values, is_causal=q.shape[1] > 1, enable_gqa=True
    ).transpose(1, 2)


def function_of(row: Json) -> Callable[..., Tensor]:
    """What is timed. PyTorch has no pages, so it reads the same bytes as a plain cache, in the
    row's dtype, and it is spared the writing of the new tokens."""
    batch, _, key_heads, keys, dim = row["sizes"]

    def plain(cache: Tensor) -> Tensor:
        return cache.view(batch, key_heads, -1, dim)[:, :, :keys]

    return lambda q, k, v, key_cache, value_cache: attend(q, plain(key_cache), plain(value_cache))


def expected(row: Json, tensors: dict[str, Tensor]) -> Tensor:
    batch, _, _, keys, _ = row["sizes"]

    def live(cache: Tensor, fresh: Tensor) -> Tensor:
        slots = torch.unflatten(cache.flip(0), 0, (batch, -1)).transpose(2, 3).flatten(1, 2)
        if row["kind"] == "paged_decode_fp8":
            fresh = fresh.to(torch.float8_e4m3fn).to(fresh.dtype)
        return torch.cat([slots[:, : keys - fresh.shape[1]], fresh], 1).transpose(1, 2)

    return attend(
        tensors["q"],
        live(tensors["key_cache"], tensors["k"]),
        live(tensors["value_cache"], tensors["v"]),
    )
