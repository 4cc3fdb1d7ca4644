"""The check of includes objects to each kind of wrong one, and to no right one."""

import runpy
from pathlib import Path

import pytest

objections = runpy.run_path(str(Path(__file__).parents[2] / "tools/check_includes.py"))[
    "objections"
]

PRESENT = [
    "src/base/check.hpp",
    "src/runtime/backend.hpp",
    "src/tensor/dispatch.hpp",
    "src/backends/common/view.hpp",
    "src/backends/cpu/backend.hpp",
    "src/backends/cuda/kernels/common.cuh",
]


@pytest.mark.parametrize(
    ("path", "include", "reason"),
    [
        ("src/ops/a.cpp", '"tensor/dispatch.hpp"', None),
        ("src/backends/cuda/a.cpp", '"runtime/backend.hpp"', None),
        ("src/backends/discover.cpp", '"backends/cpu/backend.hpp"', None),
        ("src/backends/cuda/kernels/a.cuh", '"common.cuh"', None),
        ("src/backends/webgpu/a.cpp", '"backends/common/view.hpp"', None),
        ("src/backends/common/a.cpp", '"backends/cpu/backend.hpp"', "on backends/cpu"),
        ("src/graph/a.cpp", '"backends/common/view.hpp"', "on backends/common"),
        ("models/a.cpp", "<tenslet/tenslet.hpp>", None),
        ("src/ir/a.cpp", '"runtime/backend.hpp"', "ir may not depend on runtime"),
        ("src/graph/a.cpp", "<tenslet/tensor.hpp>", "graph may not depend on tensor"),
        ("src/backends/cpu/a.cpp", "<tenslet/tensor.hpp>", "may not depend on tensor"),
        ("src/backends/cuda/a.cpp", '"backends/cpu/backend.hpp"', "on backends/cpu"),
        ("src/runtime/a.cpp", '"backends/cpu/backend.hpp"', "on backends/cpu"),
        ("src/nn/a.cpp", "<tenslet/models/bert.hpp>", "nn may not depend on models"),
        ("src/ir/a.cpp", '"../runtime/backend.hpp"', "hides which layer"),
        ("src/ops/a.cpp", "<hwy/highway.h>", "only src/backends/cpu may"),
        ("src/backends/cuda/kernels/a.cuh", "<cuda_fp16.h>", "only one another"),
        ("include/tenslet/io.hpp", "<nlohmann/json.hpp>", "only standard headers"),
        ("models/a.cpp", '"base/check.hpp"', "only the public API"),
    ],
)
def test_include(tmp_path, path, include, reason):
    for name, text in [*((name, "") for name in PRESENT), (path, f"#include {include}\n")]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = list(objections(tmp_path))
    assert len(found) == (reason is not None)
    assert all(reason in objection for objection in found)
