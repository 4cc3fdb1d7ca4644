"""GPT-2 in PyTorch, for peer.py. Its weights have the names and shapes of Tenslet's."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Json = dict[str, Any]
Tensors = dict[str, Tensor]


def random_weights(row: Json, vocabulary: int, positions: int, dtype: torch.dtype) -> Tensors:
    layers, width = row["sizes"][:2]
    shapes = {"wte.weight": [vocabulary, width], "wpe.weight": [positions, width]}
    matrices = {
        "attn.c_attn": [width, 3 * width],
        "attn.c_proj": [width, width],
        "mlp.c_fc": [width, 4 * width],
        "mlp.c_proj": [4 * width, width],
    }
    block = matrices | {"ln_1": [width], "ln_2": [width]}
    layer_shapes = {
        f"h.{at}.{name}": shape for at in range(layers) for name, shape in block.items()
    }
    for name, shape in (layer_shapes | {"ln_f": [width]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}

    def initial(name: str, shape: list[int]) -> Tensor:
        values = torch.empty(shape, dtype=dtype, device=row["on"])
        return (
            values.normal_(std=0.02) if len(shape) == 2 else values.fill_(name.endswith("weight"))
        )

    return {name: initial(name, shape) for name, shape in shapes.items()}


def logits(row: Json, weights: Tensors, ids: Tensor) -> Tensor:
    layers, _, heads = row["sizes"][:3]

    def linear(name: str, y: Tensor) -> Tensor:
        return F.linear(y, weights[name + ".weight"].T, weights[name + ".bias"])

    def norm(name: str, y: Tensor) -> Tensor:
        return F.layer_norm(y, y.shape[-1:], weights[name + ".weight"], weights[name + ".bias"])

    x = F.embedding(ids, weights["wte.weight"]) + weights["wpe.weight"][: ids.shape[1]]
    for block in (f"h.{at}." for at in range(layers)):
        packed = linear(block + "attn.c_attn", norm(block + "ln_1", x))
        q, k, v = (torch.unflatten(t, 2, (heads, -1)).transpose(1, 2) for t in packed.chunk(3, 2))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(block + "attn.c_proj", attended.transpose(1, 2).flatten(2))
        hidden = F.gelu(linear(block + "mlp.c_fc", norm(block + "ln_2", x)), approximate="tanh")
        x = x + linear(block + "mlp.c_proj", hidden)
    return F.linear(norm("ln_f", x), weights["wte.weight"])


def expected(row: Json, tensors: Tensors) -> Tensor:
    """The last token's logits, or each token's loss."""
    ids = tensors["ids"].long()
    if row["kind"] == "gpt2_token":
        return logits(row, tensors, ids[None])[0, -1]
    return torch.stack(
        [
            F.cross_entropy(logits(row, tensors, text[None, :-1])[0], text[1:], reduction="none")
            for text in ids
        ]
    )


def gradients(row: Json, tensors: Tensors, dtype: torch.dtype) -> Tensors:
    """Of the mean loss, clipped to a norm of 1. One text at a time bounds the memory."""
    ids = tensors["ids"].long()
    names = [name for name in tensors if name.endswith((".weight", ".bias"))]
    weights = {name: tensors[name].to(dtype).detach().requires_grad_() for name in names}
    totals = [torch.zeros_like(tensors[name]) for name in names]
    for text in ids:
        scores = logits(row, weights, text[None, :-1])[0]
        loss = F.cross_entropy(scores, text[1:]) / len(ids)
        parts = torch.autograd.grad(loss, list(weights.values()))
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    norm = float(torch.stack([total.norm() for total in totals]).norm())
    return {name: total / max(norm + 1e-6, 1) for name, total in zip(names, totals, strict=True)}


def training_step(
    row: Json, compiler: Callable[[Callable[[Tensor], Tensor]], Callable[..., Tensor]]
) -> Callable[[], Tensor]:
    """With float32 weights under autocast, fused AdamW, and the vocabulary padded for cuBLAS."""
    vocabulary, batch, length = row["sizes"][3:]
    weights = random_weights(row, -(-vocabulary // 128) * 128, length, torch.float32)
    parameters = [weight.requires_grad_() for weight in weights.values()]
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True, capturable=row["on"] != "cpu")
    ids = torch.randint(vocabulary, (batch, length + 1), device=row["on"])

    def loss_of(text: Tensor) -> Tensor:
        scores = logits(row, weights, text[:, :-1])
        return F.cross_entropy(scores.flatten(0, 1), text[:, 1:].flatten())

    forward = compiler(loss_of)
    dtype = getattr(torch, row["dtype"])

    def step() -> Tensor:
        optimizer.zero_grad()
        with torch.enable_grad():
            with torch.autocast(ids.device.type, dtype, dtype != torch.float32, False):
                loss = forward(ids)
            torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        return loss.detach()

    return step
