"""Trains one random Llama with transformers and then with Tenslet, for finetuning.py.

Every step has the same batch, clips its gradients and ends with its loss on the host. The peer is
all in bfloat16, with each block and the loss compiled. Tenslet also keeps float32 masters.
"""

import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tenslet as ts
import torch
import torch.nn.functional as F
from children import Json, RowError, require_within
from peer import serve
from torch import Tensor
from torch.utils.dlpack import from_dlpack
from transformers import LlamaConfig, LlamaForCausalLM

RATE = 1e-4
WEIGHT_DECAY = 0.01
# The second loss shows the first step's gradients and update.
CHECKED_STEPS = 2
TIMED_STEPS = 5
LOSS_TOLERANCE = 2e-2


def microseconds_of(step: Callable[[], float]) -> float:
    times = []
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        step()
        times.append(1e6 * (time.perf_counter() - start))
    return statistics.median(times)


def twin_of(model: Any, sizes: Json, device: str) -> Any:
    """transformers' model, with a copy of the weights."""
    config = LlamaConfig(
        vocab_size=sizes["vocabulary"],
        hidden_size=sizes["width"],
        intermediate_size=sizes["hidden"],
        num_hidden_layers=sizes["layers"],
        num_attention_heads=sizes["heads"],
        num_key_value_heads=sizes["kv_heads"],
        tie_word_embeddings=sizes["tied_head"],
        use_cache=False,
    )
    kv_width = sizes["width"] // sizes["heads"] * sizes["kv_heads"]
    packed = {
        "qkv_proj": {"q_proj": sizes["width"], "k_proj": kv_width, "v_proj": kv_width},
        "gate_up_proj": {"gate_proj": sizes["hidden"], "up_proj": sizes["hidden"]},
    }
    with torch.device(device):
        twin = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16)
    for name, weight in model.state_dict().items():
        if "lora_" in name:
            continue
        layer = name.split(".")[-2]
        parts = packed.get(layer, {layer: weight.shape[0]})
        values = torch.split(from_dlpack(weight.detach()), list(parts.values()))
        for part, rows in zip(parts, values, strict=True):
            stored = name if layer == "lm_head" else "model." + name.replace(layer, part)
            twin.get_parameter(stored).copy_(rows)
    return twin


def run_peer(model: Any, ids: Tensor, request: Json) -> Json:
    twin = twin_of(model, request["config"], request["on"])
    body, head = twin.model, twin.lm_head
    if request["rank"]:
        from peft import PeftModel

        with tempfile.TemporaryDirectory(prefix="tenslet-") as folder:
            ts.models.save_adapter(model, folder)
            twin = PeftModel.from_pretrained(
                twin, folder, is_trainable=True, autocast_adapter_dtype=False
            )
    twin.train()
    parameters = [each for each in twin.parameters() if each.requires_grad]
    groups = [
        {"params": [each for each in parameters if each.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [each for each in parameters if each.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE, fused=True)

    def loss_of(states: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(head(states).flatten(0, 1).float(), targets.flatten())

    if request["times_peer"]:
        for block in body.layers:
            block.compile(dynamic=False)
    head_loss = torch.compile(loss_of, dynamic=False) if request["times_peer"] else loss_of

    def step() -> float:
        with torch.enable_grad():
            loss = head_loss(body(ids[:, :-1]).last_hidden_state, ids[:, 1:])
            torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    result: Json = {"losses": [step() for _ in range(CHECKED_STEPS)]}
    if request["times_peer"]:
        if ids.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        result |= {"peer_us": microseconds_of(step), "mode": "compiled"}
        if ids.is_cuda:
            result["peer_bytes"] = torch.cuda.max_memory_allocated()
    return result


def measure(request: Json) -> Json:
    ts.set_default_device(request["on"])
    batch, length = request["batch"], request["length"]
    config = ts.models.LlamaConfig(positions=length, **request["config"])
    model = ts.models.Llama(config, dtype=ts.bfloat16)
    if request["quantize"]:
        ts.nn.quantize(model, request["quantize"])
    if request["rank"]:
        ts.nn.add_lora(model, rank=request["rank"], alpha=2 * request["rank"])

    # One row is held out. Half the vocabulary is unused, so there is something to learn.
    torch.manual_seed(0)
    stream = torch.randint(config.vocabulary // 2, ((batch + 1) * length + 1,))
    result: Json = {}
    if not request["quantize"]:
        ids = stream.unfold(0, length + 1, length)[:batch].to(request["on"])
        result = run_peer(model, ids, request)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()

    # Fewer than 20 steps have no warm-up.
    trainer = ts.models.Trainer(
        model,
        stream.tolist(),
        steps=CHECKED_STEPS + TIMED_STEPS,
        batch=batch,
        length=length,
        lr=RATE,
        weight_decay=WEIGHT_DECAY,
        micro_batch=request["micro_batch"],
        checkpoint_activations=bool(request["quantize"]),
    )
    losses = [trainer.step() for _ in range(CHECKED_STEPS)]
    if expected := result.pop("losses", None):
        pairs = zip(losses, expected, strict=True)
        result["difference"] = max(abs(ours / theirs - 1) for ours, theirs in pairs)
        require_within("losses", result["difference"], LOSS_TOLERANCE)
    ts.reset_peak_bytes()
    result["tenslet_us"] = microseconds_of(trainer.step)
    if not trainer.losses[-1] < losses[0]:
        raise RowError(f"the loss did not fall: {trainer.losses}")
    return result | {"tenslet_bytes": ts.stats().peak_bytes}


if __name__ == "__main__":
    serve(measure)
