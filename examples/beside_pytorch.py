"""Runs one step of a PyTorch program in Tenslet, on the same memory."""

import tenslet as ts
import torch
from torch.utils.dlpack import from_dlpack

device = "cuda" if torch.cuda.is_available() else "cpu"
q, k, v = torch.randn(3, 2, 8, 128, 64, device=device)

ours = ts.attention(ts.from_dlpack(q), ts.from_dlpack(k), ts.from_dlpack(v), causal=True)
result = from_dlpack(ours)

expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
print(f"Tenslet and PyTorch agree on {result.device}")
