"""How ONNX files are loaded, refused and run, from Python and through `tenslet run`."""

import copy
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
import tenslet as ts
from onnx_files import check_against_runtime, kernel_kinds, normal, write

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("TENSLET_BUILD") or ROOT / "build").resolve()
LINEAR = "g (float[n, 4] x) => (float[n, 3] y) { p = MatMul(x, w) y = Add(p, b) }"


@pytest.fixture
def weights():
    return {"w": normal(4, 3), "b": normal(3)}


def test_it_lists_its_inputs_outputs_and_parameters(cpu, tmp_path, weights):
    model = ts.onnx.load(write(tmp_path, LINEAR, weights))
    assert [(x.name, x.dtype, x.shape) for x in model.inputs] == [("x", ts.float32, ["n", 4])]
    assert [y.name for y in model.outputs] == ["y"]
    assert model.state_dict().keys() == {"w", "b"}
    with pytest.raises(ts.ArgumentError, match=r"(?s)x: float32 \[n, 4\] is missing.*z is not an"):
        model({"z": normal(2, 4)})
    for wrong in normal(2, 5), normal(4), np.ones((2, 4), np.int64):
        with pytest.raises(ts.ArgumentError, match="was given"):
            model({"x": wrong})


def test_a_replay_follows_the_module(device, tmp_path, weights):
    model = ts.onnx.load(write(tmp_path, LINEAR, weights), device="cpu")
    x = normal(2, 4)

    def check(module, factor):
        expected = factor * (x @ weights["w"] + weights["b"])
        np.testing.assert_allclose(module({"x": x})["y"].detach().numpy(), expected, 1e-5, 1e-5)

    check(model, 1)
    twin = copy.deepcopy(model)
    model.load_state_dict({name: ts.tensor(2 * values) for name, values in weights.items()})
    check(model, 2)
    check(twin, 1)
    assert model.to(device)({"x": x})["y"].device == ts.Device(device)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(check, [model] * 6, [2] * 6))


def test_writing_to_an_output_changes_nothing_else(cpu, tmp_path):
    text = """g (float[2] x) => (float[2, 1] weight, float[2] y, float[2] z) {
        weight = Flatten(w)
        y = Add(x, w)
        z = Add(x, w)
    }"""
    ones = np.ones(2, np.float32)
    model = ts.onnx.load(write(tmp_path, text, {"w": ones}))
    with ts.no_grad():
        for _ in range(2):
            results = model({"x": ones})
            results["weight"] += 1
            results["y"] += 1
            assert results["z"].tolist() == [2, 2]


def test_a_weights_name_may_start_with_anothers(cpu, tmp_path):
    names = ["a", "a.b", "c.d", "c", "a_b", "e.", "_device.f"]
    listed = ", ".join(f'"{name}"' for name in names)
    text = f"g (float[2] x) => (float[2] y) {{ y = Sum(x, {listed}) }}"
    path = write(tmp_path, text, {name: normal(2) for name in names})
    assert len(check_against_runtime(path, {"x": normal(2)}).state_dict()) == len(names)


def test_integers_that_do_not_fit_are_refused(cpu, tmp_path):
    model = ts.onnx.load(write(tmp_path, "g (uint8[2] x) => (uint8[2] y) { y = Identity(x) }"))
    assert model({"x": np.array([0, 255])})["y"].tolist() == [0, 255]
    with pytest.raises(ts.ArgumentError, match="cannot hold"):
        model({"x": np.array([0, 300])})
    for last, code in (255, 0), (300, 1):
        np.save(tmp_path / "x.npy", np.array([0, last]))
        done = run(tmp_path, "model.onnx", "-i", "x.npy")
        assert (done.returncode, "cannot hold" in done.stderr) == (code, code == 1)


def downloads_of(model, feed):
    tensors = {name: ts.tensor(values) for name, values in feed.items()}
    model(tensors)
    before = ts.stats()
    model(tensors)
    return ts.stats().downloads - before.downloads


def test_a_replay_does_no_shape_arithmetic(device, tmp_path):
    text = """g (float[a, b, c] x) => (float[a, d] y) {
        shape = Shape<start = 1>(x)
        width = ReduceProd(shape)
        any = Constant<value_ints = [-1]>()
        sizes = Concat<axis = 0>(any, width)
        rows = Reshape(x, sizes)
        count = Cast<to = 1>(width)
        y = Div(rows, count)
    }"""
    feeds = [{"x": normal(2, 3, 4)}, {"x": normal(5, 1, 7)}]
    model = check_against_runtime(write(tmp_path, text), *feeds)
    assert kernel_kinds(model, feeds[0]).total() == 1
    assert downloads_of(model, feeds[0]) == 0


def test_it_reads_the_device_only_where_a_size_depends_on_the_data(device, tmp_path):
    text = """g (int64[n] x) => (int64[m] y) <int64 zero = {0}, int64 one = {1}> {
        total = ReduceSum<keepdims = 0>(x)
        steps = Range(zero, total, one)
        y = Mul(steps, total)
    }"""
    feeds = [{"x": np.array(values)} for values in ([1, 2], [4, 3], [0, 0])]
    model = check_against_runtime(write(tmp_path, text), *feeds)
    assert downloads_of(model, feeds[0]) == 1


def test_only_what_is_equal_is_computed_once(cpu, tmp_path):
    text = """g (float[n, 4] x) => (float[n, 4] y, float[n, 4] noise) {
        same = Identity(x)
        a = MatMul(x, w)
        b = MatMul(same, w)
        c = MatMul(x, twin)
        d = LeakyRelu<alpha = 0.5>(a)
        e = LeakyRelu<alpha = 0.25>(b)
        y = Sum(c, d, e)
        first = RandomUniformLike(x)
        second = RandomUniformLike(x)
        noise = Sub(first, second)
    }"""
    w, feed = normal(4, 4), {"x": normal(3, 4)}
    model = ts.onnx.load(write(tmp_path, text, {"w": w, "twin": w}))
    assert model.state_dict().keys() == {"w", "twin"}
    assert kernel_kinds(model, feed)["matmul"] == 2
    results, p = model(feed), feed["x"] @ w
    expected = np.where(p > 0, 3 * p, 1.75 * p)
    np.testing.assert_allclose(results["y"].detach().numpy(), expected, 1e-5, 1e-5)
    assert results["noise"].detach().numpy().any()


def test_weights_may_be_constant_nodes(cpu, tmp_path):
    text = """g (float[n, 2] x) => (float[n, 2] y) {
        w = Constant<value = float[2, 2] {1, 2, 3, 4}>()
        scale = Constant<value = float[1] {0.5}>()
        p = MatMul(x, w)
        y = Mul(p, scale)
    }"""
    path, feed = write(tmp_path, text), {"x": normal(3, 2)}
    model = check_against_runtime(path, feed, tolerance=2e-3, dtype=ts.float16)
    assert {name: x.dtype for name, x in model.named_parameters()} == {"w": ts.float16}


def test_control_flow_and_functions(device, tmp_path):
    text = """g (float[3] x, int64 trips, float limit) => (float[3] y, float[n] sums, float[3] z) {
        yes = Constant<value = bool {1}>()
        y, sums = Loop(trips, yes, x) <body = body (int64 i, bool go, float[3] last)
                => (bool more, float[3] next, float total) {
            two = Constant<value_int = 2>()
            is_early = Less(i, two)
            next = If(is_early) <
                then_branch = early () => (float[3] a) { a = local.Grow<by = 3.0>(last, w) },
                else_branch = late () => (float[3] b) { b = local.Grow(last, x) }>
            total = ReduceSum<keepdims = 0>(next)
            more = Less(total, limit)
        }>
        z = local.Grow<by = 0.5>(y, w)
    }
    <domain: "local", opset_import: ["": 21]>
    Grow <by: float = 2.0> (a, b) => (c) {
        factor = Constant<value_float: float = @by>()
        scaled = Mul(a, factor)
        c = Add(scaled, b)
    }"""
    x = np.array([1, 2, 3], np.float32)
    feeds = [
        {"x": x, "trips": np.array(trips), "limit": np.float32(limit)}
        for trips, limit in ((0, 1e9), (1, 1e9), (5, 1e9), (50, 400))
    ]
    check_against_runtime(write(tmp_path, text, {"w": x / 4}), *feeds)


def test_all_that_is_unsupported_is_listed_at_once(cpu, tmp_path):
    text = """g (float[2, 2] x, bool c, string[1] s) => (float[2, 2] y) {
        a = Det(x)
        b = Pad<mode = "mirror">(a, a)
        d = Relu<slope = 1>(b)
        e = Cast<to = 22>(d)
        y = If(c) <then_branch = t () => (float z) { z = com.microsoft.MoE(e) },
                   else_branch = f () => (float z) { z = Identity(x) }>
    }"""
    with pytest.raises(ts.UnsupportedError) as raised:
        ts.onnx.load(write(tmp_path, text))
    names = "Det", "mode=mirror of Pad", "slope of Relu", "to int4", "microsoft.MoE", "'s': string"
    assert all(name in str(raised.value) for name in names), raised.value
    with pytest.raises(ts.UnsupportedError, match="opset 99"):
        ts.onnx.load(write(tmp_path, "g (float x) => (float y) { y = Relu(x) }", opset=99))


def test_float64_is_computed_only_when_float32_is_asked_for(cpu, tmp_path):
    text = "g (double[2] x) => (double[2] y) { y = Mul(x, w) }"
    path = write(tmp_path, text, {"w": np.array([0.1, 3])})
    feed = {"x": np.array([1.5, 0.7])}
    with pytest.raises(ts.UnsupportedError, match=r"\(Mul\).*float64"):
        ts.onnx.load(path)(feed)
    check_against_runtime(path, feed, dtype=ts.float32)


def function(name, body):
    return f'<domain: "local", opset_import: ["": 21]> {name} (x) => (y) {{ {body} }}'


CALL = "g (float x) => (float y) { y = local.F0(x) }"
DOUBLING = [
    function(f"F{at}", f"a = local.F{at + 1}(x) y = local.F{at + 1}(a)") for at in range(30)
]
NONSENSE = {
    "cycle": "g (float x) => (float y) { a = Add(x, y) y = Relu(a) }",
    "nothing defines": "g (float x) => (float y) { y = Relu(z) }",
    "twice": "g (float x) => (float y) { y = Relu(x) y = Relu(x) }",
    "call themselves": CALL + function("F0", "y = local.F0(x)"),
    "more than 4000000": CALL + "".join(DOUBLING) + function("F30", "y = Relu(x)"),
}


@pytest.mark.parametrize("cause", NONSENSE)
def test_a_graph_that_makes_no_sense(cpu, tmp_path, cause):
    with pytest.raises(ts.FileError, match=f"model.onnx: .*{cause}"):
        ts.onnx.load(write(tmp_path, NONSENSE[cause]))


def test_a_large_argument_counts_in_each_call(cpu, tmp_path):
    passing = [
        function(
            f"F{at} <v>",
            f"a = local.F{at + 1}<v: string = @v>(x) y = local.F{at + 1}<v: string = @v>(a)",
        )
        for at in range(14)
    ]
    last = function("F14 <v>", "y = Einsum<equation: string = @v>(x)")
    text = CALL.replace("F0", f'F0<v = "{" " * 2**20}">') + "".join(passing) + last
    with pytest.raises(ts.FileError, match="come to more than"):
        ts.onnx.load(write(tmp_path, text))


def test_nodes_may_come_in_any_order(cpu, tmp_path):
    text = "g (float[2] x) => (float[2] y) { y = Neg(a) a = Relu(x) }"
    check_against_runtime(write(tmp_path, text), {"x": normal(2)})


@pytest.mark.parametrize("sizes", [[1 << 40, 3], [1 << 40, 1 << 40], [-1, 3], [4, 4], [1] * 11])
def test_a_weight_whose_size_is_absurd(cpu, tmp_path, weights, sizes):
    tensor = onnx.numpy_helper.from_array(weights["w"], "w")
    tensor.dims[:] = sizes
    with pytest.raises(ts.FileError, match=r"model\.onnx"):
        ts.onnx.load(write(tmp_path, LINEAR, weights | {"w": tensor}))


def test_a_damaged_file(cpu, tmp_path, weights):
    path = write(tmp_path, LINEAR, weights)
    whole = path.read_bytes()
    for length in range(whole.index(b"\n\x00\x10\x15")):
        path.write_bytes(whole[:length])
        with pytest.raises(ts.FileError, match=r"model\.onnx"):
            ts.onnx.load(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ts.FileError, match="Git LFS"):
        ts.onnx.load(path)
    with pytest.raises(ts.FileError, match="No such file"):
        ts.onnx.load(tmp_path / "other.onnx")


def test_external_weights_stay_in_the_folder(cpu, tmp_path, weights):
    folder = tmp_path / "model"
    folder.mkdir()
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    path = write(folder, LINEAR, weights, **options)
    check_against_runtime(path, {"x": normal(2, 4)})

    # As in the Hugging Face cache, both files are links into one other folder.
    (tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "data":
        (tmp_path / "snapshot" / name).symlink_to(folder / name)
    linked = ts.onnx.load(tmp_path / "snapshot/model.onnx").state_dict()
    np.testing.assert_array_equal(linked["w"].detach().numpy(), weights["w"])

    data = (folder / "data").read_bytes()
    (tmp_path / "outside").write_bytes(data)
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "short").write_bytes(data[:-1])
    (folder / "parent").symlink_to(tmp_path)
    leaving = ["../outside", str(tmp_path / "outside"), "link", "parent/outside"]
    causes = dict.fromkeys(leaving, "outside its folder")
    for location, cause in (causes | {"short": "cut short", "gone": "No such file"}).items():
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ts.FileError, match=cause):
            ts.onnx.load(path)


def run(folder, *arguments):
    command = [BUILD / "bin/tenslet", "run", "--device", "cpu", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_command(tmp_path, weights):
    write(tmp_path, LINEAR, weights)
    x = normal(5, 4)
    expected = x @ weights["w"] + weights["b"]
    safetensors.numpy.save_file({"x": x}, tmp_path / "in.safetensors")
    np.save(tmp_path / "columns.npy", np.asfortranarray(x, np.float64))

    assert "x: float32 [n, 4]" in run(tmp_path, "model.onnx", "--describe").stdout
    described = json.loads(run(tmp_path, "model.onnx", "--describe", "--json").stdout)
    assert described["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["n", 3]}]
    assert described["parameters"] == 15

    done = run(tmp_path, "--input", "in.safetensors", "model.onnx", "--out", "a.npy", "--profile")
    assert "y: float32 [5, 3]" in done.stdout
    assert "matmul" in done.stdout
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected, 1e-5, 1e-5)
    run(tmp_path, "model.onnx", "-i", "x=columns.npy", "-o", "b.safetensors", "--dtype", "f16")
    halves = safetensors.numpy.load_file(tmp_path / "b.safetensors")["y"]
    assert 0 < np.abs(halves - expected).max() < 2e-2

    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "short.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    kept = (tmp_path / "a.npy").read_bytes()
    for arguments, code, cause in (
        ([], 1, "is missing"),
        (["-i", "objects.npy"], 1, "objects.npy: it must hold"),
        (["-i", "short.npy"], 1, "short.npy"),
        (["-i", "in.safetensors", "-i", "columns.npy"], 2, "given twice"),
        (["-i", "in.safetensors", "-o", "./a.npy"], 2, "a.npy twice"),
        (["-i", "in.csv"], 2, ".safetensors and .npy"),
    ):
        failed = run(tmp_path, "model.onnx", "-o", "a.npy", *arguments)
        assert (failed.returncode, cause in failed.stderr) == (code, True), failed.stderr
    assert (tmp_path / "a.npy").read_bytes() == kept


def test_the_manuals_table_of_operators_is_current():
    table = subprocess.run(
        [sys.executable, ROOT / "tools/onnx_operators.py"],
        env=os.environ | {"PYTHONPATH": str(Path(ts.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert table == (ROOT / "docs/reference/onnx-operators.md").read_text(encoding="utf-8")
