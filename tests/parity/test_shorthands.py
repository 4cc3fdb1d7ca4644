"""What OpInfo's samples cannot show of the shorthands and the smaller numerical functions."""

import math

import pytest
import tenslet as ts
import torch
from parity import Draw, assert_close, to_tenslet
from torch.nn import functional as F


@pytest.mark.parametrize(
    ("query", "key", "mask"),
    [
        ([5, 8], [6, 8], [5, 6]),
        ([2, 4, 5, 8], [2, 2, 6, 8], [2, 1, 1, 6]),
        ([2, 3, 2, 5, 8], [3, 1, 6, 8], [2, 1, 1, 5, 6]),
    ],
)
def test_attention_takes_any_leading_axes(query, key, mask, cpu):
    arguments = [Draw(str(at)).tensor(shape) for at, shape in enumerate((query, key, key, mask))]
    result = ts.scaled_dot_product_attention(*map(to_tenslet, arguments), enable_gqa=True)
    wide = [x.double() for x in arguments]
    assert_close(result, F.scaled_dot_product_attention(*wide, enable_gqa=len(query) == 4))


def test_methods_that_work_in_place(cpu):
    x = ts.ones(2)
    assert x.add_(ts.tensor([1.0, 2.0]), alpha=2).mul_(2).sub_(1, alpha=2).div_(4) is x
    assert x.tolist() == [1, 2]


def test_signs_and_infinities(device):
    x = ts.tensor([-math.inf, -0.0, 0.0, math.inf])
    assert x.signbit().tolist() == [True, True, False, False]
    assert ts.ones(4).copysign(x).tolist() == [-1, -1, 1, 1]
    assert x.isposinf().tolist() == [False, False, False, True]
    assert x.isneginf().tolist() == [True, False, False, False]


def test_isin_finds_what_is_there(cpu):
    x = ts.tensor([[-1.0, 2.0, math.nan], [7.0, 3.0, 9.0]])
    candidates = ts.tensor([7.0, math.nan, 2.0, 2.0])
    assert ts.isin(x, candidates).tolist() == [[False, True, False], [True, False, False]]
    assert ts.isin(x, 3, invert=True).tolist() == [[True] * 3, [True, False, True]]
    assert not ts.isin(x, candidates[:0]).any()


def test_nothing_cancels_near_the_edges(cpu):
    x = torch.tensor([0, 1e-6, 1e-3, 0.09, 0.11, 1], dtype=torch.float32)
    ours, theirs = to_tenslet(x).requires_grad_(), x.double().requires_grad_()
    ours.sinc().sum().backward()
    theirs.sinc().sum().backward()
    assert_close(ours.grad, theirs.grad)
    assert_close(ours.detach().logit(1e-7), theirs.logit(1e-7))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ts.add(x.int(), 1, alpha=0.5), "add: alpha must be an integer"),
        (lambda x: ts.addcdiv(x, x.int(), x.int()), "addcdiv: a or b must be a float"),
        (lambda x: x.t(), "t: expected at most two axes"),
        (lambda x: x.mm(x), "mm: expected two matrices"),
        (lambda x: x.cross(x), "cross: expected one rank, and three elements"),
        (lambda x: x.diff(-1), "diff: n must not be negative"),
        (lambda x: ts.scaled_dot_product_attention(x, x[:2], x[:2]), "needs enable_gqa"),
    ],
)
def test_a_bad_call_is_named(call, message, cpu):
    with pytest.raises(ts.ArgumentError, match=message):
        call(ts.ones((4, 2, 2)))
