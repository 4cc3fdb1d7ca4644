"""Compiles a transformer encoder block, and runs it in bfloat16."""

import tenslet as ts

block = ts.nn.EncoderBlock(width=384, heads=6, hidden=1536).to(ts.bfloat16)
run = ts.compile(block)
y = run(ts.randn((1, 1500, 384), ts.bfloat16)).numpy()

print(f"{y.size} values on {ts.default_device()}, with a mean square of {(y * y).mean():.5f}")
