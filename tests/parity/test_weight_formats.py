"""Each format of quantized weights, against the gguf package."""

import gguf
import numpy as np
import pytest
import tenslet as ts

# Where each block has its float16 fields, which random bytes would make infinite or NaN.
HALVES_AT = {
    "q4_0": [0],
    "q4_1": [0, 2],
    "q5_0": [0],
    "q5_1": [0, 2],
    "q8_0": [0],
    "q4_k": [0, 2],
    "q5_k": [0, 2],
    "q6_k": [208],
}


def gguf_type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_blocks(format, rows, blocks, deviation=1.0):
    random = np.random.default_rng(rows)
    size = gguf.GGML_QUANT_SIZES[gguf_type(format)][1]
    data = random.integers(0, 256, (rows, blocks, size), dtype=np.uint8)
    for at in HALVES_AT[format]:
        halves = random.normal(0, deviation, (rows, blocks, 1)).astype(np.float16)
        data[..., at : at + 2] = halves.view(np.uint8)
    return data.reshape(rows, blocks * size)


def on_cpu(array):
    return ts.tensor(array, dtype=getattr(ts, array.dtype.name), device="cpu")


def moved(weight, device):
    return weight._replace(data=weight.data.to(device))


@pytest.mark.parametrize("format", HALVES_AT)
def test_every_type_dequantizes_exactly_as_the_gguf_package_does(device, format):
    blocks = random_blocks(format, 27, 5)
    weight = moved(ts.from_gguf_blocks(on_cpu(blocks), format), device)
    want = gguf.dequantize(blocks, gguf_type(format))
    assert weight[1:] == (*want.shape, format)
    np.testing.assert_array_equal(ts.dequantize_weight(weight).numpy(), want)


@pytest.mark.parametrize("format", HALVES_AT)
@pytest.mark.parametrize("rows, count", [(0, 1), (3, 0), (1, 1), (16, 4), (41, 7)])
def test_blocks_come_back_bit_for_bit(format, rows, count):
    blocks = random_blocks(format, rows, count)
    weight = ts.from_gguf_blocks(on_cpu(blocks), format.upper())
    np.testing.assert_array_equal(ts.to_gguf_blocks(weight).numpy(), blocks)


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_rounding_gives_the_bytes_of_the_gguf_package(device, format):
    matrix = np.random.default_rng(0).normal(size=(43, 160)).astype(np.float32)
    matrix[0] = 0
    # Two peaks of opposite signs, and values that lie halfway between two codes, or just short.
    matrix[1, :32] = [8, -8, *np.arange(-7.5, 7.5, 0.5)]
    matrix[2, :32] = [127, np.nextafter(0.5, 0, dtype=np.float32), *np.arange(-14.5, 15)]
    weight = moved(ts.quantize_weight(ts.tensor(matrix), format), "cpu")
    want = gguf.quantize(matrix, gguf_type(format))
    np.testing.assert_array_equal(ts.to_gguf_blocks(weight).numpy(), want)


@pytest.mark.parametrize("group", [32, 64, 192])
def test_codes_with_zero_points(device, group):
    random = np.random.default_rng(group)
    codes = random.integers(0, 16, (21, 192), dtype=np.uint8)
    scales = random.normal(size=(21, 192 // group)).astype(np.float16)
    zero_points = random.integers(0, 17, scales.shape, dtype=np.uint8)
    weight = moved(ts.pack_weight(*map(on_cpu, (codes, scales, zero_points))), device)
    want = scales.repeat(group, 1) * (codes.astype(np.float32) - zero_points.repeat(group, 1))
    np.testing.assert_array_equal(ts.dequantize_weight(weight).numpy(), want)


def test_bad_arguments_are_named(cpu):
    codes = on_cpu(np.full((2, 64), 16, np.uint8))
    scales, zero_points = ts.ones((2, 2), dtype=ts.float16), codes[:, :2]
    weight = ts.quantize_weight(ts.zeros((2, 64)))
    for call, message in [
        (lambda: ts.quantize_weight(ts.zeros((2, 256)), "q4_k"), "q4_0 or q8_0, but got q4_k"),
        (lambda: ts.from_gguf_blocks(codes, "q3_k"), "q4_0, q4_1, .* but got 'q3_k'"),
        (lambda: ts.from_gguf_blocks(codes, "q4_0"), "a multiple of 18"),
        (lambda: ts.from_gguf_blocks(codes, "uint4"), "no blocks for uint4"),
        (lambda: ts.to_gguf_blocks(weight._replace(format="q8_0")), "not those of a q8_0"),
        (lambda: ts.pack_weight(codes, scales, zero_points), "codes under 16"),
        (lambda: ts.pack_weight(codes[:, :32], scales, zero_points), "multiple of 32 columns"),
    ]:
        with pytest.raises(ts.ArgumentError, match=message):
            call()
