"""PyTorch's side of language.py: it makes the models' files, checks Tenslet's texts, and is timed.

It answers each line of JSON on its standard input with one.
"""

import functools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import torch
import torch.nn.functional as F
from random_llama import EPSILON, HEADS, KV_HEADS, MODELS, ROPE_BASE, VOCABULARY, Llama
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Json = dict[str, Any]

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def write(name: str, path: Path) -> None:
    if name in MODELS:
        MODELS[name].write(path)
    else:
        from tokenizers import Tokenizer, models
        from transformers import GPT2Config, GPT2LMHeadModel

        GPT2LMHeadModel(GPT2Config()).save_pretrained(path)
        # The command wants one, though its prompts are token ids.
        Tokenizer(models.BPE({"a": 0, "aa": 1}, [("a", "a")])).save(str(path / "tokenizer.json"))


def rotations(positions: Tensor, dim: int) -> Tensor:
    """[2, tokens, dim / 2]: the cosines and the sines."""
    angles = positions[:, None] * ROPE_BASE ** (torch.arange(0, dim, 2, device=DEVICE) / -dim)
    return torch.stack([angles.cos(), angles.sin()])


def block(x: Tensor, weights: list[Tensor], turns: Tensor, cache: list[Tensor]) -> Tensor:
    """x is [batch, tokens, width]. With a cache, each sequence's one token takes its last slot."""
    attention_norm, qkv, out, mlp_norm, gate_up, down = weights
    heads = F.linear(F.rms_norm(x, x.shape[-1:], attention_norm, EPSILON), qkv)
    heads = torch.unflatten(heads, -1, (HEADS + 2 * KV_HEADS, -1)).transpose(1, 2)
    # In a GGUF file, neighbouring columns turn together.
    even, odd = torch.unflatten(heads[:, :-KV_HEADS], -1, (-1, 2)).unbind(-1)
    turned = torch.stack([even * turns[0] - odd * turns[1], odd * turns[0] + even * turns[1]], -1)
    q, k = torch.split(turned.flatten(-2).to(heads.dtype), [HEADS, KV_HEADS], 1)
    v = heads[:, -KV_HEADS:]
    if cache:
        # Unlike a store to a slice, this stays in place under torch.compile.
        slot = torch.full((1,), cache[0].shape[2] - 1, device=DEVICE)
        k, v = cache[0].index_copy_(2, slot, k), cache[1].index_copy_(2, slot, v)
    attended = F.scaled_dot_product_attention(q, k, v, is_causal=not cache, enable_gqa=True)
    x = x + F.linear(attended.transpose(1, 2).flatten(2), out)
    gate, up = F.linear(F.rms_norm(x, x.shape[-1:], mlp_norm, EPSILON), gate_up).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, down)


@functools.cache
def values(model: Llama, name: str, kind: gguf.GGMLQuantizationType) -> Tensor:
    return torch.from_numpy(gguf.dequantize(model.stored(name, kind), kind)).to(DEVICE)


def layer_weights(model: Llama, layer: int) -> list[Tensor]:
    groups = "attn_norm attn_q,attn_k,attn_v attn_output ffn_norm ffn_gate,ffn_up ffn_down"
    return [
        torch.cat([values(model, name, model.type_of(name, layer)) for name in group.split(",")])
        for group in groups.split()
    ]


def llama_logits(model: Llama, ids: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """Of the last `count` tokens."""
    kind = model.type_of("token_embd")
    rows = model.stored("token_embd", kind)[ids.cpu().numpy()]
    x = torch.from_numpy(gguf.dequantize(rows, kind)).to(DEVICE, dtype)[None]
    turns = rotations(torch.arange(len(ids), device=DEVICE), model.width // HEADS)
    for layer in range(model.layers):
        x = block(x, [weight.to(dtype) for weight in layer_weights(model, layer)], turns, [])
    norm, head = (
        values(model, name, model.type_of(name)).to(dtype)
        for name in ("output_norm", "token_embd" if model.is_tied else "output")
    )
    return F.linear(F.rms_norm(x[0, -count:], x.shape[-1:], norm, EPSILON), head)


def log_probabilities(name: str, path: Path, ids: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    if name in MODELS:
        logits = llama_logits(MODELS[name], ids, count, dtype)
    else:
        from transformers import GPT2LMHeadModel

        model = GPT2LMHeadModel.from_pretrained(path).to(DEVICE, dtype)
        logits = model(ids[None]).logits[0, -count:]
    return logits.float().log_softmax(-1)


def check(name: str, path: Path, text: Json) -> Json:
    """The errors of Tenslet's log-probabilities, and of PyTorch's own in bfloat16.

    Each is a root mean square, over the logits' spread. The reference is float16, which is eight
    times finer, and in which the longest text's attention takes a second.
    """
    ids = torch.tensor(text["prompt"] + text["tokens"], device=DEVICE)
    count = len(text["tokens"])
    expected, coarse = (
        log_probabilities(name, path, ids[:-1], count, dtype)
        for dtype in (torch.float16, torch.bfloat16)
    )
    ours = torch.tensor(text["log_probabilities"], device=DEVICE)
    errors = {
        "difference": ours - expected.gather(1, ids[-count:, None])[:, 0],
        "peer_difference": coarse - expected,
    }
    return {
        key: float(each.square().mean().sqrt() / expected.std()) for key, each in errors.items()
    }


def prepare(model: Llama, batch: int, tokens: int, cached: int) -> Callable[[], float]:
    """From embeddings to the last logits, as a graph of one compiled block for each layer."""

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)

    dim = model.width // HEADS
    first = [weight.bfloat16() for weight in layer_weights(model, 0)]
    layers = [[weight.clone() for weight in first] for _ in range(model.layers)]
    caches = [[random(batch, KV_HEADS, cached, dim) for _ in range(2) if cached] for _ in layers]
    head = random(VOCABULARY, model.width)
    start = random(batch, tokens, model.width)
    turns = rotations(max(cached - 1, 0) + torch.arange(tokens, device=DEVICE), dim)
    compiled = torch.compile(block, options={"coordinate_descent_tuning": True}, dynamic=False)

    def run() -> Tensor:
        x = start
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            for weights, cache in zip(layers, caches, strict=True):
                x = compiled(x, weights, turns, cache)
        return F.linear(F.rms_norm(x[:, -1], x.shape[-1:]), head)

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()

    def time_once(operands: object = run) -> float:
        """Its argument keeps alive what the graph reads."""
        events = [torch.Event(enable_timing=True) for _ in range(2)]
        graph.replay()
        events[0].record()
        graph.replay()
        events[1].record()
        events[1].synchronize()
        return float(events[0].elapsed_time(events[1])) * 1e3

    return time_once


@torch.no_grad()
def main() -> None:
    timers: list[Callable[[], float]] = []
    for line in sys.stdin:
        request = json.loads(line)
        name, path = request["model"], Path(request["path"])
        answer: Json = {}
        if request["do"] == "write":
            write(name, path)
        elif request["do"] == "check":
            answer = check(name, path, request["text"])
        elif request["do"] == "prepare":
            timers.append(prepare(MODELS[name], **request["sizes"]))
        else:
            answer["us"] = sorted(timers[-1]() for _ in range(9))[4]
        values.cache_clear()
        if DEVICE == "cuda":
            torch.cuda.empty_cache()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
