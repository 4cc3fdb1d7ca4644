"""Compares a module with its PyTorch twin, in values and in every gradient."""

import os

import pytest
import tenslet as ts
import torch
from parity import assert_close, convert, to_tenslet, to_torch, widen


def skip_unless_thorough(device):
    """WebGPU compiles a shader for each layout, which takes long on a software adapter."""
    if device.startswith("webgpu") and not os.environ.get("TENSLET_THOROUGH"):
        pytest.skip("on WebGPU it needs TENSLET_THOROUGH=1")


def tensors_in(value):
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [] if value is None else [value]


def assert_twins(ours, theirs, *arguments, compiled=False, roundings=0):
    """`theirs` gives the weights, and computes in float64. The arguments are PyTorch's tensors."""
    assert [name for name, _ in ours.named_parameters()] == list(dict(theirs.named_parameters()))
    ours.load_state_dict({name: to_tenslet(value) for name, value in theirs.state_dict().items()})
    theirs.load_state_dict({name: to_torch(value) for name, value in ours.state_dict().items()})
    theirs.double().zero_grad()
    wide = convert(arguments, lambda x: widen(x).requires_grad_(x.is_floating_point()))
    given = convert(arguments, lambda x: to_tenslet(x).requires_grad_(x.is_floating_point()))

    expected = tensors_in(theirs(*wide))
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(each.shape, generator=generator) for each in expected]
    sum((each * weight).sum() for each, weight in zip(expected, weights, strict=True)).backward()

    def step(given, weights):
        ours.zero_grad()
        results = tensors_in(ours(*given))
        sum((each * weight).sum() for each, weight in zip(results, weights, strict=True)).backward()
        return results

    results = (ts.compile(step) if compiled else step)(given, convert(weights, to_tenslet))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result.detach(), wanted, roundings=roundings)
    leaves = [*tensors_in(given), *ours.parameters()]
    for leaf, wanted in zip(leaves, [*tensors_in(wide), *theirs.parameters()], strict=True):
        if wanted.requires_grad:
            assert_close(leaf.grad, wanted.grad, roundings=roundings)
