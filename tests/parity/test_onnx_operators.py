"""Against ONNX Runtime: its own operators, and cases that the onnx package's tests leave out."""

import types

import numpy as np
import onnx
import pytest
import tenslet as ts
import torch
from onnx_files import HEADER, check_against_runtime, kernel_kinds, kernels_of, normal, write
from onnxruntime import quantization
from twins import skip_unless_thorough

torch.manual_seed(0)


def codes(high, *shape, dtype=np.uint8):
    return torch.randint(high, shape).numpy().astype(dtype)


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def scales(*shape):
    return np.abs(normal(*shape)) / 50 + np.float32(0.01)


def write_nodes(folder, nodes, inputs, outputs="y", weights=(), opset=21):
    """The inputs are a, b, c and so on. Those that are named in `weights` are initializers."""
    arrays = dict(zip("abcdefghijk", map(np.asarray, inputs), strict=False))
    model = onnx.parser.parse_model(f"{HEADER.format(opset)} g () => () {{ {nodes} }}")
    for name, values in arrays.items():
        if name in weights:
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        else:
            dtype = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, values.shape))
    for name in outputs:
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx", {name: x for name, x in arrays.items() if name not in weights}


X = normal(2, 5, 32)
VECTORS = [normal(32) for _ in range(3)]
KEYS = [normal(2, 5, 16), normal(2, 5, 16)]
PAST = [normal(2, 2, 3, 8), normal(2, 2, 3, 8)]
TABLES = [normal(9, 4), normal(9, 4)]
MASK = ints([1, 1, 1, 1, 1], [1, 1, 1, 0, 0])
GQA = "GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
# By name: the outputs, the node, and its inputs.
CASES = {
    "gelu": ("y", "Gelu(a)", [X]),
    "bias-gelu": ("y", "BiasGelu(a, b)", [X, VECTORS[0]]),
    "fast-gelu": ("y", "FastGelu(a, b)", [X, VECTORS[0]]),
    "quick-gelu": ("y", "QuickGelu(a)", [X]),
    "matmul": ("y", "FusedMatMul<alpha = 0.5, transB = 1>(a, b)", [X, X]),
    "skip-norm": ("y", "SkipLayerNormalization(a, b, c, d, e)", [X, X * X, *VECTORS]),
    "skip-rms": ("y, , , z", "SkipSimplifiedLayerNormalization(a, b, c)", [X, X * X, VECTORS[0]]),
    "embed": (
        "y, lengths",
        "EmbedLayerNormalization(a, b, c, d, e, f, g, h)",
        [codes(9, 2, 5, dtype=np.int32), MASK, *(normal(9, 32) for _ in "cde"), *VECTORS[:2], MASK],
    ),
    **{
        f"attention-{name}": (
            "y",
            f"Attention<num_heads = 4, unidirectional = {causal}>(a, b, c, d)",
            [X, normal(32, 96) / 6, normal(96), mask],
        )
        for name, mask, causal in (("mask", MASK, 0), ("lengths", ints(5, 2), 1))
    },
    "multi-head": (
        "y",
        "MultiHeadAttention<num_heads = 2>(a, b, c, d, e, f)",
        [normal(2, 3, 16), *KEYS, normal(48), MASK, normal(1, 2, 3, 5)],
    ),
    "multi-head-past": (
        "y, v, w",
        "MultiHeadAttention<num_heads = 2, unidirectional = 1>(a, b, c, , , , d, e)",
        [normal(2, 5, 16), *KEYS, *PAST],
    ),
    "gqa-prompt": (
        "y, v, w",
        GQA + ", local_window_size = 3>(a, b, c, , , d, e)",
        [X, *KEYS, ints(4, 4), np.int32(5)],
    ),
    "gqa-step": (
        "y, v, w",
        GQA + ", softcap = 2.0>(a, , , b, c, d, e)",
        [normal(2, 1, 64), *PAST, ints(3, 3), np.int32(4)],
    ),
    "gqa-rotary": (
        "y, v, w",
        GQA + ", do_rotary = 1, rotary_interleaved = 1>(a, , , b, c, d, e, f, g)",
        [normal(1, 2, 128), normal(1, 2, 3, 16), normal(1, 2, 3, 16), ints(4), np.int32(5)]
        + [normal(9, 8) for _ in "fg"],
    ),
    "rotary": ("y", "RotaryEmbedding(a, b, c, d)", [X, codes(9, 2, 5, dtype=np.int64), *TABLES]),
    "rotary-offset": ("y", "RotaryEmbedding<interleaved = 1>(a, b, c, d)", [X, [2], *TABLES]),
    "dynamic": (
        "y",
        "DynamicQuantizeMatMul(a, b, c, d, e)",
        [X, codes(128, 32, 6), scales(6), codes(128, 6), normal(6)],
    ),
    "gather-blocks": (
        "y",
        "GatherBlockQuantized<block_size = 16>(a, b, c, d)",
        [codes(256, 9, 24), codes(9, 2, 5, dtype=np.int64), scales(9, 3), codes(256, 9, 2)],
    ),
    "gather-blocks-symmetric": (
        "y",
        "GatherBlockQuantized<block_size = 16>(a, b, c)",
        [codes(256, 9, 16), [3, -1], scales(9, 2)],
    ),
    "conv": (
        "y",
        'FusedConv<activation = "Clip", activation_params = [-1.0, 2.0]>(a, b, c, d)',
        [normal(2, 3, 5, 5), normal(4, 3, 3, 3), normal(4), normal(2, 4, 3, 3)],
    ),
    "gemm": (
        "y",
        'FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(a, b, c)',
        [X[0], X[1], normal(5)],
    ),
    "lstm": (
        "y, v, w",
        'DynamicQuantizeLSTM<hidden_size = 4, direction = "bidirectional">'
        "(a, b, c, d, , , , , e, f, g, h)",
        [normal(3, 1, 5), codes(128, 2, 5, 16), codes(128, 2, 4, 16), normal(2, 32)]
        + [scales(2, 16), np.full((2, 16), 64, np.uint8), scales(2), ints(60, 70, dtype=np.uint8)],
    ),
    "to-float": (
        "y",
        "MatMulIntegerToFloat(a, b, c, d, e, f)",
        [codes(256, 3, 32), codes(128, 32, 6), scales(1), scales(6), codes(256, 1), codes(128, 6)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_runtime_operators(device, tmp_path, name):
    skip_unless_thorough(device)
    outputs, node, inputs = CASES[name]
    floats = [each for each in outputs.split(", ") if len(each) == 1]
    check_against_runtime(
        *write_nodes(tmp_path, f"{outputs} = com.microsoft.{node}", inputs, floats)
    )


@pytest.mark.parametrize(
    ("bits", "columns", "has_zero_points", "are_halves", "level"),
    [
        (4, 64, True, True, 0),
        (4, 64, False, True, 0),
        (4, 96, True, False, 0),
        (4, 96, True, False, 2),
        (8, 80, True, True, 0),
    ],
)
def test_block_quantized_products(
    device, tmp_path, bits, columns, has_zero_points, are_halves, level
):
    skip_unless_thorough(device)
    blocks = -(-columns // 32)
    factors = scales(24 * blocks).astype(np.float16 if are_halves else np.float32)
    inputs = [normal(3, columns), codes(256, 24, blocks, 4 * bits), factors.astype(np.float32)]
    inputs += [codes(256, 24 * -(-blocks * bits // 8)), normal(24)]
    sizes = f"K = {columns}, N = 24, bits = {bits}, block_size = 32, accuracy_level = {level}"
    node = f"y = com.microsoft.MatMulNBits<{sizes}>(a, b, c, {'d' * has_zero_points}, , e)"
    path, feed = write_nodes(tmp_path, node, inputs, weights="bcde")
    model = check_against_runtime(path, feed, tolerance=1e-2)
    is_packed = any("quantized" in kind for kind in kernel_kinds(model, feed))
    assert is_packed == (bits == 4 and (are_halves or level > 1))
    if not is_packed:
        check_against_runtime(path, feed)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_a_statically_quantized_network(device, tmp_path, form):
    skip_unless_thorough(device)
    text = """g (float[2, 3, 6, 6] x) => (float[2, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, filters, bias)
        gate = Sigmoid(a)
        b = Mul(a, gate)
        c = Add(a, b)
        d = GlobalAveragePool(c)
        e = Flatten(d)
        y = Gemm<transB = 1>(e, head, offsets)
    }"""
    weights = {"filters": normal(4, 3, 3, 3), "bias": normal(4)}
    weights |= {"head": normal(5, 4), "offsets": normal(5)}
    feeds = [{"x": normal(2, 3, 6, 6)} for _ in range(4)]
    samples = iter(feeds)
    reader = types.SimpleNamespace(get_next=lambda: next(samples, None))
    path = tmp_path / "quantized.onnx"
    options = {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(
        write(tmp_path, text, weights), path, reader, form, per_channel=True, **options
    )
    # A tie may round to the next of the result's 256 steps.
    check_against_runtime(path, *feeds, tolerance=1e-2)


@pytest.mark.parametrize("outputs", ["y", "yz"])
def test_dynamic_codes_become_bytes_only_if_they_are_read(device, tmp_path, outputs):
    skip_unless_thorough(device)
    nodes = """q, scale, zero = DynamicQuantizeLinear(a) p = MatMulInteger(q, b, zero)
        sums = Cast<to = 1>(p) y = Mul(sums, scale) twice = Add(q, q) z = Cast<to = 1>(twice)"""
    path, feed = write_nodes(tmp_path, nodes, [X, codes(128, 32, 6)], outputs, weights="b")
    kernels = kernels_of(check_against_runtime(path, feed), feed)
    assert any("uint8 [2, 5, 32]" in kernel.shapes for kernel in kernels) == ("z" in outputs)


def test_weights_of_four_bits(cpu, tmp_path):
    node = "y = DequantizeLinear<axis = 1, block_size = 2>(w, a)"
    path, feed = write_nodes(tmp_path, node, [scales(3, 3)])
    model = onnx.load(path)
    values = range(-8, 7)
    model.graph.initializer.append(
        onnx.helper.make_tensor("w", onnx.TensorProto.INT4, (3, 5), values)
    )
    onnx.save(model, path)
    check_against_runtime(path, feed)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(("kind", "least"), [("INT4", -8), ("UINT4", 0)])
def test_a_table_of_four_bits(cpu, tmp_path, kind, least, has_zero_points):
    inputs = f"w, a, b{', z' * has_zero_points}"
    node = f"y = com.microsoft.GatherBlockQuantized<block_size = 16>({inputs})"
    path, feed = write_nodes(tmp_path, node, [[2, 0], scales(3, 3)])
    model = onnx.load(path)
    for name, shape in ("w", (3, 48)), ("z", (3, 3)):
        values = least + codes(16, *shape, dtype=np.int32).ravel()
        data_type = getattr(onnx.TensorProto, kind)
        model.graph.initializer.append(onnx.helper.make_tensor(name, data_type, shape, values))
    onnx.save(model, path)
    check_against_runtime(path, feed)


def test_packed_heads_equal_separate_ones(cpu, tmp_path):
    parts = [normal(2, 5, 16) for _ in "qkv"]
    heads = [x.reshape(2, 5, 2, 8) for x in parts]

    def attend(names, *inputs):
        node = f"y = com.microsoft.MultiHeadAttention<num_heads = 2>({names})"
        path, feed = write_nodes(tmp_path, node, inputs)
        return ts.onnx.load(path)(feed)["y"].numpy()

    expected = attend("a, b, c", *parts)
    np.testing.assert_allclose(attend("a", np.stack(heads, 3)), expected, 0, 1e-6)
    np.testing.assert_allclose(attend("a, b", parts[0], np.stack(heads[1:], 3)), expected, 0, 1e-6)


def test_integer_products_are_exact(device, tmp_path):
    skip_unless_thorough(device)
    nodes = "p = MatMulInteger(a, b) q = Mod(p, c) y = Cast<to = 1>(q)"
    inputs = [255 - codes(3, 2, 3000), 255 - codes(3, 3000, 4), np.int32(1000)]
    check_against_runtime(*write_nodes(tmp_path, nodes, inputs), tolerance=0)


@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_layers_with_lengths(cpu, tmp_path, cell, gates):
    options = 'hidden_size = 4, direction = "bidirectional"'
    inputs = [normal(5, 2, 3), normal(2, 4 * gates, 3), normal(2, 4 * gates, 4)]
    inputs += [normal(2, 8 * gates), ints(5, 3), normal(2, 2, 4)]
    nodes = f"y, z = {cell}<{options}>(a, b, c, d, e, f)"
    check_against_runtime(*write_nodes(tmp_path, nodes, inputs, "yz"))


@pytest.mark.parametrize("length", [None, 7, 9, 12])
def test_the_inverse_of_a_real_transform(cpu, tmp_path, length):
    inputs = [normal(2, 5, 2)] + [np.int64(length or 0)] * bool(length)
    node = f"y = DFT<inverse = 1, onesided = 1>(a{', b' * bool(length)})"
    path, feed = write_nodes(tmp_path, node, inputs)
    expected = np.fft.irfft(inputs[0] @ [1, 1j], length)[..., None]
    np.testing.assert_allclose(ts.onnx.load(path)(feed)["y"].numpy(), expected, 0, 1e-6)


NORM = """m = ReduceMean<axes = [{}]>(a) u = Sub(a, m) s = Mul(u, u) v = ReduceMean<axes = [{}]>(s)
    eps = Constant<value_float = 0.1>() t = Add(v, eps) r = Sqrt(t) n = Div(u, r) w = Mul(n, b)
    y = Add(w, c)"""
ATTENTION = (
    "s = MatMul(a, b) t = Mul(s, d) u = Add(e, t) p = Softmax<axis = {}>(u) y = MatMul(p, c)"
)
MASKED = """zero = Constant<value_float = 0.0>() low = Constant<value_float = -3e38>()
    bias = Where(e, {}, {}) """ + ATTENTION.format(3).replace("(e,", "(bias,")
HIDDEN = """low = Constant<value_float = -3e38>() s = {} t = {} u = {}
    p = Softmax<axis = 3>(u) y = MatMul(p, c)"""
HEADS = [normal(2, 3, 5, 4), normal(2, 3, 4, 5), normal(2, 3, 5, 4)]
HALF = np.float32(0.5)
PADDING = np.where(ints([[[1, 1, 0, 0, 0]]], [[[0] * 5]]), 0, np.finfo(np.float32).min)
# What resembles a pattern, and whether that has a kernel for it.
LOOKALIKES = {
    "norm": (NORM.format(2, 2), [X, *VECTORS[:2]], True),
    "norm-modulated": (NORM.format(-1, -1), [X, X, VECTORS[0]], True),
    "norm-channels": (NORM.format(1, 1), [X, *VECTORS[:2]], False),
    "norm-mixed-axes": (NORM.format(2, 1), [X, *VECTORS[:2]], False),
    "attention": (ATTENTION.format(-1), [*HEADS, HALF, normal(5, 5)], True),
    "attention-all-padding": (ATTENTION.format(3), [*HEADS, HALF, PADDING], True),
    **{
        f"attention-where-{name}": (MASKED.format(*fills), [*HEADS, HALF, mask], True)
        for name, fills, mask in (
            ("kept", ("zero", "low"), PADDING == 0),
            ("hidden", ("low", "zero"), PADDING != 0),
            ("by-query", ("zero", "low"), np.tri(5, k=-1, dtype=bool)),
        )
    },
    "attention-causal-then-padding": (
        HIDDEN.format("MatMul(a, b)", "Where(e, s, low)", "Add(t, f)"),
        [*HEADS, HALF, np.tri(5, dtype=bool), PADDING[..., ::-1].copy()],
        True,
    ),
    "attention-bias-then-mask": (
        HIDDEN.format("MatMul(a, b)", "Add(s, f)", "Where(e, low, t)"),
        [*HEADS, HALF, PADDING != 0, normal(3, 5, 5)],
        True,
    ),
    "attention-two-biases": (
        HIDDEN.format(
            "com.microsoft.FusedMatMul<alpha = 0.3, transB = 1>(a, c)", "Add(s, e)", "Add(t, f)"
        ),
        [*HEADS, HALF, normal(3, 5, 5), PADDING],
        True,
    ),
    "attention-over-queries": (ATTENTION.format(2), [*HEADS, HALF, normal(5, 5)], False),
    "attention-key-factors": (ATTENTION.format(3), [*HEADS, normal(5), normal(5, 5)], False),
    "attention-wider-bias": (ATTENTION.format(-1), [*HEADS, HALF, normal(2, 1, 1, 5, 5)], False),
}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", LOOKALIKES)
def test_patterns_change_no_value(device, tmp_path, name, opset):
    skip_unless_thorough(device)
    nodes, inputs, is_fused = LOOKALIKES[name]
    path, feed = write_nodes(tmp_path, nodes, inputs, weights="d", opset=opset)
    kinds = kernel_kinds(check_against_runtime(path, feed), feed)
    assert (name.split("-")[0] in kinds) == is_fused


def test_rope_takes_tables_whose_halves_differ(cpu, tmp_path):
    nodes = """low = Slice(a, d, e, g) high = Slice(a, e, f, g) minus = Neg(high)
        turned = Concat<axis = -1>(minus, low) p = Mul(a, b) q = Mul(turned, c) y = Add(p, q)"""
    inputs = [X, normal(5, 32), normal(5, 32), [0], [16], [99], [-1]]
    path, feed = write_nodes(tmp_path, nodes, inputs, weights="bcdefg")
    model = check_against_runtime(path, feed)
    assert kernel_kinds(model, feed).total() == 1
    assert not model.parameters()


@pytest.mark.parametrize("values", [np.float32([1, np.inf, -np.inf, np.nan]), ints(1, 2)])
def test_infinities_are_found_without_float64(cpu, tmp_path, values):
    nodes = "b = Cast<to = 11>(a) c = IsInf<detect_negative = 0>(b) y = Cast<to = 1>(c)"
    check_against_runtime(*write_nodes(tmp_path, nodes, [values]))


def test_a_folded_mask_is_no_parameter(cpu, tmp_path):
    for bias, names in (PADDING, []), (normal(5, 5), ["e"]):
        path, feed = write_nodes(tmp_path, ATTENTION.format(3), [*HEADS, HALF, bias], weights="de")
        assert list(dict(check_against_runtime(path, feed).named_parameters())) == names


def test_an_index_out_of_range_is_an_error(device, tmp_path):
    path, feed = write_nodes(tmp_path, "y = Gather(a, b)", [X, [0, 2]])
    with pytest.raises(ts.ArgumentError):
        ts.onnx.load(path)(feed)["y"].numpy()
