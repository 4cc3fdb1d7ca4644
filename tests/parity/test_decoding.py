"""4-bit weights, RoPE and the KV cache, against PyTorch and transformers."""

import numpy as np
import pytest
import tenslet as ts
import torch
import torch.nn.functional as F
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def ours(tensor):
    return ts.tensor(tensor.numpy())


def test_a_quantized_weight_is_near_its_matrix_and_passes_into_compile(device):
    matrix, x = random(40, 96), random(3, 96)
    weight = ts.quantize_weight(ours(matrix))
    assert (weight.out_features, weight.in_features) == (40, 96)
    rounded = ts.dequantize_weight(weight).numpy()
    # Codes are an eighth of a group's peak apart, and the side opposite the peak lacks its last.
    steps = matrix.abs().unflatten(1, (3, 32)).amax(2).repeat_interleave(32, 1).numpy() / 8
    assert (np.abs(rounded - matrix.numpy()) <= 1.01 * steps).all()
    got = ts.compile(lambda x, weight: ts.quantized_linear(x, weight))(ours(x), weight)
    np.testing.assert_allclose(got.numpy(), x.numpy() @ rounded.T, atol=1e-4)
    with pytest.raises(ts.ArgumentError, match="multiple of 32"):
        ts.quantize_weight(ts.zeros((4, 40)))


def test_rope_is_that_of_transformers(device):
    x, angles = random(2, 3, 5, 16), random(2, 5, 8)
    doubled = torch.cat([angles, angles], -1)
    want, _ = apply_rotary_pos_emb(x, x, doubled.cos(), doubled.sin())
    got = ts.rope(ours(x), ours(angles.cos()[:, None]), ours(angles.sin()[:, None]))
    np.testing.assert_allclose(got.numpy(), want.numpy(), atol=1e-5)


def test_prefill_and_then_decoding_equal_attention_in_a_sliding_window(device):
    q, k, v = random(1, 4, 9, 8), random(1, 2, 9, 8), random(1, 2, 9, 8).flip(2)
    age = torch.arange(9)[:, None] - torch.arange(9)
    want = F.scaled_dot_product_attention(q, k, v, (age >= 0) & (age < 4), enable_gqa=True)
    keys, values = ts.empty((1, 2, 12, 8)), ts.empty((1, 2, 12, 8))

    @ts.compile
    def step(q, k, v, lengths):
        return ts.attention_with_kv_cache(q, k, v, keys, values, lengths, window=4)

    for first, last in [(0, 6), (6, 7), (7, 8), (8, 9)]:
        new = (ours(each[:, :, first:last]) for each in (q, k, v))
        got = step(*new, ts.tensor([first], dtype=ts.int32))
        np.testing.assert_allclose(got.numpy(), want[:, :, first:last].numpy(), atol=1e-5)
