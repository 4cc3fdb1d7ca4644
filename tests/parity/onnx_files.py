"""Writes ONNX files for tests, and compares what Tenslet makes of them with ONNX Runtime."""

import collections
import warnings

import numpy as np
import onnx
import onnxruntime
import tenslet as ts
import torch

HEADER = '<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1, "local": 1]>\n'


def write(folder, text, weights=None, opset=21, **options):
    """From ONNX's own syntax. The weights become initializers."""
    model = onnx.parser.parse_model(HEADER.format(opset) + text)
    for name, values in (weights or {}).items():
        is_array = isinstance(values, np.ndarray)
        tensor = onnx.numpy_helper.from_array(values, name) if is_array else values
        model.graph.initializer.append(tensor)
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def export(folder, module, inputs, dynamic=None, **options):
    """Takes tensors by name, and for each name the axes that may vary."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            folder / "model.onnx",
            input_names=list(inputs),
            dynamic_axes=dynamic,
            verbose=False,
            **{"dynamo": False} | options,
        )
    return folder / "model.onnx"


def normal(*shape):
    return torch.randn(shape).numpy()


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def check_against_runtime(path, *feeds, tolerance=2e-5, dtype=None):
    """The tolerance is a share of each output's largest value. Gives the model."""
    model = ts.onnx.load(path, dtype)
    theirs = session(path)
    for feed in feeds:
        arrays = {name: np.asarray(values) for name, values in feed.items()}
        results = model(arrays)
        for info, expected in zip(model.outputs, theirs.run(None, arrays), strict=True):
            result = results[info.name].detach().numpy()
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), info.name
            atol = tolerance * np.abs(expected).max(initial=0)
            np.testing.assert_allclose(result, expected, 0, atol, err_msg=info.name)
    return model


def kernels_of(model, feed):
    tensors = {name: ts.tensor(np.asarray(values)) for name, values in feed.items()}
    return ts.profile(lambda: model(tensors), repeats=1).kernels


def kernel_kinds(model, feed):
    """How many kernels of each kind a call launches."""
    return collections.Counter(kernel.kind for kernel in kernels_of(model, feed))
