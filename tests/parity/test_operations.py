"""Each operation against PyTorch. A new one takes a row of CASES."""

import operator
from functools import partial

import tenslet as ts
import torch
from parity import FLOATS, NUMBERS, Case, over
from torch.nn import functional as F

BOOL = (torch.bool,)
INT = (torch.int32,)


def one(draw):
    return [draw.tensor()]


def positive(draw):
    return [draw.tensor(low=0.05, high=9)]


def special(draw):
    x = draw.tensor(draw.shape(1))
    return [x.masked_fill(x > 1, torch.inf).masked_fill(x < -1, torch.nan)]


def two(draw, **bounds):
    shape = draw.shape()
    shapes = [shape, draw.broadcastable(shape)]
    draw.random.shuffle(shapes)
    return [draw.tensor(shape, **bounds) for shape in shapes]


two_positive = partial(two, low=0.25, high=3)


def and_number(draw):
    return [draw.tensor(low=0.25, high=3), draw.choice((2, -1.5, 0.25))]


def mixed(draw):
    x = draw.tensor()
    return [x, draw.tensor(draw.broadcastable(x.shape), torch.float32)]


def choice_of_two(draw):
    a, b = two(draw)
    return [draw.tensor(draw.broadcastable(a.shape), torch.bool), a, b]


def along_axis(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), draw.axis(shape)]


def reduction(draw):
    shape = draw.shape(1)
    several = tuple(draw.random.sample(range(len(shape)), draw.random.randint(1, len(shape))))
    return [
        draw.tensor(shape),
        draw.choice((draw.axis(shape), several)),
        draw.choice((True, False)),
    ]


def pieces(draw):
    shape = draw.shape(1, 3)
    axis = draw.axis(shape) % len(shape)
    return [[draw.tensor([*shape[:axis], draw.size(), *shape[axis + 1 :]]) for _ in range(3)], axis]


def indexed(draw):
    x, axis = along_axis(draw)
    shape = list(x.shape)
    shape[axis] = draw.size()
    kind = draw.choice((torch.int32, torch.int64))
    return [x, axis, draw.tensor(shape, kind, low=0, high=x.shape[axis])]


def slices(draw):
    """Without repeats, of which PyTorch lets any win."""
    x, axis = along_axis(draw)
    shape = list(x.shape)
    index = draw.random.sample(range(shape[axis]), draw.random.randint(0, shape[axis]))
    shape[axis] = len(index)
    return [x, axis, torch.tensor(index, dtype=torch.int64), draw.tensor(shape)]


def index_copy_(x, axis, index, source):
    copy = x.clone()
    assert copy.index_copy_(axis, index, source) is copy
    return copy


def lookup(draw):
    table = draw.tensor([draw.size(), draw.size()])
    return [draw.tensor(draw.shape(0, 2), torch.int32, low=0, high=len(table)), table]


def matrices(draw, most_batch_rank=2):
    batch = [draw.choice((1, 2, 3)) for _ in range(draw.random.randint(0, most_batch_rank))]
    m, n, k = (draw.choice((1, 3, 8, 17, 64, 72, 130)) for _ in range(3))
    return [draw.tensor([*batch, m, k]), draw.tensor([*draw.broadcastable(batch), k, n])]


def matrix_and_vector(draw):
    a, b = matrices(draw, 0)
    return draw.choice(([a[0], b], [a, b[:, 0]]))


def projection(draw):
    a, b = matrices(draw, 0)
    return [draw.tensor([2, *a.shape]), b.T, draw.tensor([b.shape[1]])]


def accumulation(draw):
    a, b = matrices(draw, 0)
    return [a, b, draw.tensor([a.shape[0], b.shape[1]]), 0.5, draw.choice((0, -2))]


def gemm(a, b, c, alpha, beta):
    ts.gemm(a, b, c, alpha=alpha, beta=beta)
    return c


def norm(draw):
    shape = [*draw.shape(0, 2), draw.choice((8, 33, 70, 384))]
    return [draw.tensor(shape), draw.tensor(shape[-1:]), draw.tensor(shape[-1:])]


def heads(draw, lengths=None):
    batch, key_heads, group = (draw.choice((1, 2)) for _ in range(3))
    queries, keys = lengths or (draw.size(), draw.size())
    dim = draw.choice((8, 24, 64))
    q = draw.tensor([batch, key_heads * group, queries, dim])
    return [q, *(draw.tensor([batch, key_heads, keys, dim]) for _ in range(2))]


def equal_heads(draw):
    return heads(draw, [draw.size()] * 2)


def masked_heads(draw):
    q, k, v = heads(draw)
    shape = draw.broadcastable([*q.shape[:3], k.shape[2]])
    return [q, k, v, draw.tensor(shape, draw.choice((torch.bool, draw.dtype)))]


sdpa = partial(F.scaled_dot_product_attention, enable_gqa=True)


def sdpa_bottom_right(q, k, v):
    queries, keys = q.shape[2], k.shape[2]
    return sdpa(q, k, v, torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries))


def shared(name, function, *details, **options):
    """For a function that takes either library's tensors."""
    return Case(name, function, function, *details, **options)


def in_place(function):
    return lambda a, b: function(a.clone(), b)


def onto(draw):
    a = draw.tensor()
    return [a, draw.tensor(draw.broadcastable(a.shape), low=0.25, high=3)]


CASES = [
    Case("abs", ts.abs, torch.abs, one, NUMBERS),
    Case("sign", ts.sign, torch.sign, one, NUMBERS),
    Case("floor", ts.floor, torch.floor, one),
    Case("ceil", ts.ceil, torch.ceil, one),
    Case("round", ts.round, torch.round, one),
    Case("exp", ts.exp, torch.exp, one),
    Case("log", ts.log, torch.log, positive),
    Case("sqrt", ts.sqrt, torch.sqrt, positive),
    Case("rsqrt", ts.rsqrt, torch.rsqrt, positive),
    Case("sin", ts.sin, torch.sin, one),
    Case("cos", ts.cos, torch.cos, one),
    Case("tanh", ts.tanh, torch.tanh, one),
    Case("erf", ts.erf, torch.erf, one),
    Case("relu", ts.relu, torch.relu, one, NUMBERS),
    Case("sigmoid", ts.sigmoid, torch.sigmoid, one),
    Case("silu", ts.silu, F.silu, one),
    Case("gelu", ts.gelu, F.gelu, one),
    Case(
        "gelu_tanh", partial(ts.gelu, approximate="tanh"), partial(F.gelu, approximate="tanh"), one
    ),
    Case("isnan", ts.isnan, torch.isnan, special, gives=torch.bool),
    Case("isfinite", ts.isfinite, torch.isfinite, special, gives=torch.bool),
    Case("logical_not", ts.logical_not, torch.logical_not, one, BOOL + INT, torch.bool),
    Case("logical_and", ts.logical_and, torch.logical_and, two, BOOL + INT, torch.bool),
    Case("logical_or", ts.logical_or, torch.logical_or, two, BOOL + INT, torch.bool),
    Case("clamp", ts.clamp, torch.clamp, lambda draw: [draw.tensor(), -1, 2], NUMBERS),
    Case("maximum", ts.maximum, torch.maximum, two, NUMBERS),
    Case("minimum", ts.minimum, torch.minimum, two, NUMBERS),
    Case("pow", ts.pow, torch.pow, two_positive),
    Case("where", ts.where, torch.where, choice_of_two, NUMBERS),
    shared("neg", operator.neg, one, NUMBERS),
    shared("add", operator.add, two, NUMBERS),
    shared("sub", operator.sub, two, NUMBERS),
    shared("mul", operator.mul, two, NUMBERS),
    shared("div", operator.truediv, two_positive),
    shared("div_integers", operator.truediv, two_positive, INT, torch.float32),
    shared("mul_mixed", operator.mul, mixed, NUMBERS, torch.float32),
    shared("number_on_right", operator.pow, and_number),
    shared("number_on_left", lambda x, number: number - x, and_number),
    shared("iadd", in_place(operator.iadd), onto, NUMBERS),
    shared("isub", in_place(operator.isub), onto),
    shared("imul", in_place(operator.imul), onto),
    shared("idiv", in_place(operator.itruediv), onto),
    *(
        shared(name, getattr(operator, name), two, (torch.bfloat16, torch.int32), torch.bool)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ),
    shared("masks", lambda a, b: ~a | (a & b), two, BOOL),
    Case(
        "to_float16", lambda x: x.to(ts.float16), torch.Tensor.double, one, NUMBERS, torch.float16
    ),
    Case("to_int32", lambda x: x.to(ts.int32), torch.Tensor.long, positive, FLOATS, torch.int32),
    shared("reshape", lambda x: x.reshape(-1, 1), one, NUMBERS + BOOL),
    shared("transpose", lambda x, axis: x.transpose(0, axis).contiguous(), along_axis),
    Case("concat", ts.concat, torch.cat, pieces, NUMBERS),
    Case("gather", ts.gather, torch.gather, indexed, NUMBERS),
    Case("index_copy", ts.index_copy, torch.index_copy, slices, NUMBERS),
    shared("index_copy_", index_copy_, slices),
    Case("embedding", ts.embedding, F.embedding, lookup),
    Case("sum", ts.sum, torch.sum, reduction),
    Case("sum", ts.sum, torch.sum, reduction, (torch.int32,), gives=torch.int64),
    Case("sum_all", ts.sum, torch.sum, one, (torch.float32,)),
    Case("sum_all", ts.sum, torch.sum, one, (torch.int32,), gives=torch.int64),
    Case("count", ts.sum, torch.sum, reduction, BOOL, gives=torch.int64),
    Case("mean", ts.mean, torch.mean, reduction),
    Case("max", ts.max, torch.amax, reduction, NUMBERS),
    Case("min", ts.min, torch.amin, reduction, NUMBERS),
    Case("argmax", ts.argmax, torch.argmax, along_axis, NUMBERS, torch.int32),
    Case("matmul", ts.matmul, torch.matmul, matrices),
    shared("matmul_vector", operator.matmul, matrix_and_vector),
    Case("linear", ts.linear, F.linear, projection),
    Case("gemm", gemm, lambda a, b, c, alpha, beta: alpha * a @ b + beta * c, accumulation),
    Case("softmax", ts.softmax, torch.softmax, along_axis),
    Case("log_softmax", ts.log_softmax, torch.log_softmax, along_axis),
    Case("layer_norm", ts.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), norm),
    Case(
        "rms_norm",
        ts.rms_norm,
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        lambda draw: norm(draw)[:2],
    ),
    Case(
        "attention", partial(ts.attention, scale=0.2), partial(sdpa, scale=0.2), heads, roundings=1
    ),
    Case("attention_masked", ts.attention, sdpa, masked_heads, roundings=1),
    Case(
        "attention_causal",
        partial(ts.attention, causal=True),
        partial(sdpa, is_causal=True),
        equal_heads,
        roundings=1,
    ),
    Case(
        "attention_top_left",
        partial(ts.attention, causal="top_left"),
        partial(sdpa, is_causal=True),
        heads,
        roundings=1,
    ),
    Case(
        "attention_bottom_right",
        partial(ts.attention, causal="bottom_right"),
        sdpa_bottom_right,
        heads,
        roundings=1,
    ),
]


@over(CASES)
def test_operation(case, dtype, device):
    case.check(dtype)
