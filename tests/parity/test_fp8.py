"""FP8 against ml_dtypes, which does not saturate, so what it rounds is clipped first."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import tenslet as ts
import torch

FORMATS = {
    ts.float8_e4m3: (ml_dtypes.float8_e4m3fn, torch.float8_e4m3fn, 448),
    ts.float8_e5m2: (ml_dtypes.float8_e5m2, torch.float8_e5m2, 57344),
}
each_format = pytest.mark.parametrize("dtype", FORMATS, ids=lambda dtype: dtype.name)


def upload_bits(bits, torch_dtype):
    return ts.from_dlpack(torch.from_numpy(bits).view(torch_dtype)).to(ts.default_device())


def codes_of(x):
    return torch.from_dlpack(x.contiguous().to("cpu")).view(torch.uint8).numpy()


def rounded(values, dtype):
    numpy_dtype, _, limit = FORMATS[dtype]
    with np.errstate(invalid="ignore"):
        return np.clip(values.astype(np.float32), -limit, limit).astype(numpy_dtype)


def assert_same_values(got, want):
    """Zeros have their signs, and any NaN stands for any other."""
    got, want = got.astype(np.float32), want.astype(np.float32)
    np.testing.assert_array_equal(got, want)
    numbers = ~np.isnan(want)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]))


def assert_codes(got, want):
    assert_same_values(codes_of(got).view(want.dtype), want)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def exact(quantized):
    data = codes_of(quantized.data).view(FORMATS[quantized.data.dtype][0])
    return data.astype(np.float64) * quantized.scale.numpy()


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@each_format
def test_every_code_widens_exactly(device, dtype):
    numpy_dtype, torch_dtype, _ = FORMATS[dtype]
    bits = np.arange(256, dtype=np.uint8)
    x = upload_bits(bits, torch_dtype)
    for wider in (ts.float32, ts.float16, ts.bfloat16, ts.float64):
        assert_same_values(x.to(wider).numpy(), bits.view(numpy_dtype))
    for other in FORMATS:
        assert_codes(x.to(ts.float32).to(other), rounded(bits.view(numpy_dtype), other))


@each_format
def test_every_half_rounds_as_ml_dtypes_does(device, dtype):
    bits = np.arange(65536, dtype=np.uint16)
    for numpy_half, torch_half in (np.float16, torch.float16), (ml_dtypes.bfloat16, torch.bfloat16):
        want = rounded(bits.view(numpy_half), dtype)
        x = upload_bits(bits.view(np.int16), torch_half)
        assert_codes(x.to(dtype), want)
        assert_codes(x[1::3].to(dtype), want[1::3])


@each_format
def test_any_float32_rounds_as_ml_dtypes_does(device, dtype):
    values = np.random.default_rng(0).integers(0, 2**32, 1 << 20, np.uint32).view(np.float32)
    assert_codes(ts.tensor(values).to(dtype), rounded(values, dtype))


def test_known_codes(device):
    x = ts.tensor([464, -1e6, 17, 19, 2**-9, 2**-10, -0.0, float("inf")], ts.float8_e4m3)
    assert codes_of(x).tobytes().hex() == "7efe585a0100807e"
    assert ts.full((2,), 1e9, ts.float8_e5m2).tolist() == [57344, 57344]


@each_format
@pytest.mark.parametrize("axis", [None, -1, 0, (0, 2)], ids=str)
def test_quantize(device, dtype, axis):
    values = normal(3, 37, 200) * np.exp(3 * normal(3, 37, 1, seed=1))
    x = ts.tensor(values)
    scale = np.abs(values).max(axis, keepdims=axis is not None) / np.float32(FORMATS[dtype][2])
    for quantize in ts.quantize, ts.compile(ts.quantize):
        before = ts.stats(device)
        got = quantize(x, dtype, axis)
        after = ts.stats(device)
        assert (after.downloads, after.syncs) == (before.downloads, before.syncs)
        assert got.scale.shape == scale.shape
        # WebGPU's quotients may be off by 2.5 units in the last place.
        slack = 3e-7 if device.startswith("webgpu") else 0
        np.testing.assert_allclose(got.scale.numpy(), scale, rtol=slack)
        assert_codes(got.data, rounded(values * (1 / got.scale.numpy()), dtype))
        np.testing.assert_allclose(ts.dequantize(got).numpy(), exact(got), rtol=1e-7)


@pytest.mark.parametrize("axis", [None, -1])
def test_round_trips_of_extremes(device, axis):
    def round_trip(values):
        quantized = ts.quantize(ts.tensor([values]), axis=axis)
        return ts.dequantize(quantized).numpy()[0], quantized.scale.item()

    back, scale = round_trip([0.0, -0.0])
    assert_same_values(back, np.array([0.0, -0.0]))
    assert 0 < scale < np.inf
    np.testing.assert_allclose(round_trip([1e-20, -5e-21])[0], [1e-20, -5e-21], rtol=1e-6)
    np.testing.assert_allclose(round_trip([0.5, 1000.0])[0][1], 1000, rtol=2e-7)
    for special in np.inf, -np.inf, np.nan:
        assert not np.isfinite(round_trip([1.0, special])[0][1])


def test_empty_tensors(device):
    x, weight = ts.quantize(ts.zeros((2, 0)), axis=-1), ts.quantize(ts.zeros((3, 0)))
    assert (x.scale.shape, weight.scale.shape) == ((2, 1), ())
    assert ts.scaled_linear(x, weight, ts.ones(3)).tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("k", [100, 768, 16384])
@pytest.mark.parametrize("dtype", [ts.float32, ts.bfloat16], ids=lambda dtype: dtype.name)
def test_products_match_float64(device, k, dtype):
    # With a mean, the sums grow with k, and an accumulator that is too narrow stalls.
    a = ts.quantize(ts.tensor(normal(130, k) + 1), ts.float8_e4m3, -1)
    b = ts.quantize(ts.tensor(normal(k, 136, seed=1) + 1), ts.float8_e5m2, 0)
    got = ts.scaled_matmul(a, b, dtype).numpy()
    # Hopper's tensor cores truncate a sum to about 14 bits, over 128 terms at a time.
    tolerance = 1e-3 if device.startswith("cuda") else 1e-5
    assert distance(got, exact(a) @ exact(b)) < (tolerance if dtype == ts.float32 else 2**-8)


def test_bad_arguments(cpu):
    x = ts.randn((4, 8))
    rows, columns = ts.quantize(x, axis=1), ts.quantize(x, axis=0)
    for call, message in [
        (lambda: ts.quantize(x, ts.int8), "must be float8_e4m3 or float8_e5m2"),
        (lambda: ts.quantize(ts.arange(3)), "x must be float32"),
        (lambda: ts.quantize(x, axis=2), "quantize"),
        (lambda: ts.quantize_with_scale(x, ts.ones(3)), "does not broadcast"),
        (lambda: ts.dequantize(ts.Quantized(x, rows.scale)), "must be FP8"),
        (lambda: ts.dequantize(ts.Quantized(rows.data, ts.ones((), ts.float16))), "be float32"),
        (lambda: ts.scaled_linear(rows, columns), "varies along the axis that is summed"),
        (lambda: ts.scaled_matmul(rows, columns), "8 columns"),
        (lambda: ts.scaled_linear(rows, rows, dtype=ts.int32), "a float or FP8"),
        (lambda: rows.data + 1, "cast it"),
    ]:
        with pytest.raises(ts.ArgumentError, match=message):
            call()


def test_no_gradient_passes(cpu):
    x = ts.randn((4, 8)).requires_grad_()
    constant = ts.quantize(x.detach(), axis=-1)
    for result in (
        ts.dequantize(ts.quantize(x)),
        ts.quantize(x, axis=-1).scale,
        ts.scaled_linear(constant, constant, x[:, 0]),
        x.to(ts.float8_e4m3).to(ts.float32),
    ):
        with pytest.raises(ts.UnsupportedError, match="FP8"):
            ts.sum(result).backward()
    assert x.grad is None


@pytest.mark.parametrize("norm_first", [True, False])
def test_a_converted_block_stays_near_its_floats(device, norm_first):
    ts.manual_seed(0)
    block = ts.nn.EncoderBlock(128, 4, 512, norm_first=norm_first)
    x = ts.randn((2, 70, 128))
    run = ts.compile(lambda x: block(x))
    with ts.no_grad():
        want = run(x).numpy()
        block.to_fp8()
        results = [block(x), run(x)]
        block.to(ts.bfloat16)
        results.append(run(x.to(ts.bfloat16)))
    for got in results:
        assert 1e-3 < distance(got.numpy(), want) < 2e-2


def test_a_converted_gpt2_decodes_near_its_floats(device):
    ts.manual_seed(0)
    config = ts.models.Gpt2Config(vocabulary=300, positions=40, width=64, layers=2, heads=2)
    model, tokens = ts.models.Gpt2(config).eval(), [5, 9, 200, 31]
    want = model(ts.tensor([tokens])).numpy()[0]
    weights = model.to_fp8().state_dict()
    assert weights["h.0.mlp.c_fc.weight"].dtype == ts.float8_e4m3
    assert weights["wte.weight"].dtype == ts.float32
    decoder = ts.models.Gpt2.Decoder(model)
    got = np.stack([decoder.feed(tokens[:3]).numpy(), decoder.feed(tokens[3:]).numpy()])
    assert 1e-3 < distance(got, want[2:]) < 2**-4


def test_a_converted_module_is_saved_and_loaded(device, tmp_path):
    def make():
        return ts.nn.Sequential(ts.nn.EncoderBlock(32, 2, 64), ts.nn.Linear(32, 5, bias=False))

    path = tmp_path / "fp8.safetensors"
    model, x = make().to_fp8(), ts.randn((7, 32))
    ts.save(path, model.state_dict())
    stored = safetensors.torch.load_file(path)
    assert stored["1.weight"].dtype == torch.float8_e4m3fn
    assert stored["1.weight_scale"].shape == (5, 1)
    np.testing.assert_array_equal(stored["1.weight"].float(), model[1].weight.numpy())

    other = make()
    with pytest.raises(ts.ArgumentError, match="call to_fp8 first"):
        other.load_state_dict(ts.load(path))
    other.to_fp8().load_state_dict(ts.load(path))
    np.testing.assert_array_equal(other(x).numpy(), model(x).numpy())
    with pytest.raises(ts.ArgumentError, match="load before to_fp8"):
        other.load_state_dict(make().state_dict())
