"""BERT and Whisper's encoder in PyTorch, for peer.py. Their weights have Tenslet's names."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Json = dict[str, Any]
Tensors = dict[str, Tensor]

KINDS = ("bert", "whisper_encoder")
BERT_VOCABULARY = 30522


def split_heads(packed: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Views [batch, length, 3 * width] as q, k and v."""
    return packed.view(*packed.shape[:2], 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()


def linear(weights: Tensors, name: str, x: Tensor) -> Tensor:
    return F.linear(x, weights[name + "weight"], weights[name + "bias"])


def norm(weights: Tensors, name: str, x: Tensor, eps: float = 1e-5) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weights[name + "weight"], weights[name + "bias"], eps)


def attend(weights: Tensors, block: str, x: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    q, k, v = split_heads(linear(weights, block + "self_attn.in_proj_", x), heads)
    attended = F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
    return linear(weights, block + "self_attn.out_proj.", attended)


def mlp(weights: Tensors, block: str, x: Tensor) -> Tensor:
    return linear(weights, block + "linear2.", F.gelu(linear(weights, block + "linear1.", x)))


def additive_mask(keep: Tensor, dtype: torch.dtype) -> Tensor:
    """What the fused kernels take. From a boolean one, each layer would make it again."""
    return torch.zeros_like(keep, dtype=dtype).masked_fill(keep == 0, -math.inf)[:, None, None]


def bert(row: Json, weights: Tensors, ids: Tensor, keep: Tensor) -> Tensor:
    layers, _, heads, _, length = row["sizes"]
    x = F.embedding(ids.long(), weights["words.weight"]) + weights["token_types.weight"][0]
    x = norm(weights, "norm.", x + weights["positions.weight"][:length], 1e-12)
    mask = additive_mask(keep, x.dtype)
    for block in (f"blocks.{at}." for at in range(layers)):
        x = norm(weights, block + "norm1.", x + attend(weights, block, x, heads, mask), 1e-12)
        x = norm(weights, block + "norm2.", x + mlp(weights, block, x), 1e-12)
    return x


def whisper_encoder(row: Json, weights: Tensors, features: Tensor) -> Tensor:
    layers, _, heads, _, _ = row["sizes"]
    x = features
    for stride in (1, 2):
        name = f"encoder.conv{stride}."
        x = F.gelu(F.conv1d(x, weights[name + "weight"], weights[name + "bias"], stride, 1))
    x = x.transpose(1, 2).contiguous() + weights["encoder.embed_positions.weight"]
    for block in (f"encoder.layers.{at}." for at in range(layers)):
        x = x + attend(weights, block, norm(weights, block + "norm1.", x), heads, None)
        x = x + mlp(weights, block, norm(weights, block + "norm2.", x))
    return norm(weights, "encoder.layer_norm.", x)


def function_of(row: Json, weights: Tensors) -> Callable[..., Tensor]:
    return partial(bert if row["kind"] == "bert" else whisper_encoder, row, weights)


def expected(row: Json, tensors: Tensors) -> Tensor:
    names = ("ids", "keep") if row["kind"] == "bert" else ("features",)
    return function_of(row, tensors)(*(tensors[name] for name in names))


def random_weights(row: Json, shapes: dict[str, list[int]]) -> Tensors:
    def initial(name: str, shape: list[int]) -> Tensor:
        values = torch.empty(shape, dtype=getattr(torch, row["dtype"]), device=row["on"])
        return values.normal_(float(len(shape) == 1 and name.endswith("weight")), 0.02)

    return {name: initial(name, shape) for name, shape in shapes.items()}


def padded_texts(row: Json) -> Tensors:
    """BERT's inputs, with the lengths that Tenslet's have."""
    batch, length = row["sizes"][3:]
    lengths = length - torch.arange(batch, device=row["on"]) * length // (2 * batch)
    keep = torch.arange(length, device=row["on"]) < lengths[:, None]
    return {
        "ids": torch.randint(BERT_VOCABULARY, keep.shape, device=row["on"]) * keep,
        "keep": keep,
    }
