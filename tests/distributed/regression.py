"""Trains up to a step, from the checkpoint in a folder if there is one, and saves it there."""

import sys
from pathlib import Path

import tenslet as ts

ROWS = 11

folder, last_step = Path(sys.argv[1]), int(sys.argv[2])
group = ts.distributed.init("cpu")
ts.manual_seed(group.rank)
model = ts.nn.Sequential(ts.nn.Linear(4, 16), ts.nn.GELU(), ts.nn.Linear(16, 1))
parallel = ts.distributed.DataParallel(group, model.parameters(), op="sum", bucket_bytes=64)
optimizer = ts.optim.AdamW(model.parameters(), lr=0.01)
ts.distributed.shard_state(optimizer, group)
if (folder / "model.safetensors").exists():
    model.load_state_dict(ts.load(folder / "model.safetensors"))
    optimizer.load_state_dict(ts.load(folder / "optimizer.safetensors"))


@ts.compile
def step(x):
    loss = ((model(x) - x.sum(1, keepdims=True)) ** 2).sum() / ROWS
    parallel.backward(loss)
    optimizer.step(max_grad_norm=1.0)
    optimizer.zero_grad()
    return group.all_reduce(loss.detach())


for number in range(int(optimizer.steps.item()), last_step):
    ts.manual_seed(number)
    loss = step(ts.randn(ROWS, 4)[group.rank :: group.size])
    if group.rank == 0:
        print("loss", loss.item())

state = ts.distributed.gather_state_dict(optimizer, group)
if group.rank == 0:
    ts.save(folder / "model.safetensors", model.state_dict())
    ts.save(folder / "optimizer.safetensors", state)
group.barrier()
