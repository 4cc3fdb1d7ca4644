"""The onnx package's node tests. Each gives the expected values, or is refused by name."""

import functools
import os
import random
import warnings

import numpy as np
import onnx
import pytest
import tenslet as ts
from onnx.backend.test.loader import load_model_tests

LEAST_SHARE = 0.85
# A GPU compiles kernels for each case. So its cases form shards, which `pytest -n` runs at once,
# and by default it runs only a few of each, drawn by the seed.
SHARDS = 16
SAMPLED_CASES = 3
ORDINARY_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16} - {onnx.TensorProto.STRING}


@functools.cache
def cases():
    """Those of standard operators, whose inputs and outputs are tensors of ordinary types."""

    def is_ordinary(graph):
        types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
        # Bernoulli's cases expect the very numbers that NumPy drew.
        is_standard = not any(node.domain for node in graph.node)
        return types <= ORDINARY_TYPES and is_standard and "bernoulli" not in graph.name

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if is_ordinary(case.model.graph)]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def check_output(case, result, expected):
    assert (str(result.dtype).split(".")[-1], result.shape) == (expected.dtype.name, expected.shape)
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(result.numpy(), expected)
        return
    # The expected halves were rounded after each step, and onnx's own runner allows for bfloat16.
    rtol = max(case.rtol, {"float16": 2**-9, "bfloat16": 2**-6}.get(expected.dtype.name, 0))
    # These expect 1.9e-7, the rounding of NumPy's float32 transform, where the exact value is zero.
    atol = 3e-7 if case.name in ("test_dft_inverse", "test_dft_inverse_opset19") else case.atol
    np.testing.assert_allclose(
        result.to(ts.float64).numpy(), expected.astype("float64"), rtol, atol
    )


def run_case(case, path):
    path.write_bytes(case.model.SerializeToString())
    model = ts.onnx.load(path)
    for inputs, outputs in case.data_sets:
        results = model({i.name: as_array(x) for i, x in zip(model.inputs, inputs, strict=True)})
        for info, expected in zip(model.outputs, outputs, strict=True):
            check_output(case, results[info.name], as_array(expected))


def refusals(chosen, folder):
    """Their causes, by the case's name. Every other case must pass."""
    refused, wrong = {}, {}
    for case in chosen:
        try:
            run_case(case, folder / "model.onnx")
        except ts.UnsupportedError as error:
            refused[case.name] = str(error).replace(str(folder), "")
        except (ts.Error, AssertionError) as error:
            wrong[case.name] = str(error)
    assert not wrong, listed(wrong)
    return refused


def listed(causes):
    return "\n".join(f"{name}: {' '.join(text.split())[:300]}" for name, text in causes.items())


def test_node_cases(cpu, tmp_path):
    assert len(cases()) > 1800
    refused = refusals(cases(), tmp_path)
    passed = len(cases()) - len(refused)
    print(f"{listed(refused)}\n{passed} of {len(cases())} pass")
    assert passed >= LEAST_SHARE * len(cases())


@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_gpu_passes_the_same_cases(device, tmp_path, shard):
    if device == "cpu":
        pytest.skip("test_node_cases runs them on the CPU")
    chosen = cases()[shard::SHARDS]
    if os.environ.get("TENSLET_THOROUGH") != "1":
        chosen = random.Random(os.environ.get("TENSLET_SEED", "0")).sample(chosen, SAMPLED_CASES)
    refused = refusals(chosen, tmp_path)
    ts.set_default_device("cpu")
    assert refusals([case for case in chosen if case.name in refused], tmp_path).keys() == set(
        refused
    )
