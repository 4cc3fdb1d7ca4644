"""The wheel, built as pip builds it, in a fresh environment outside the checkout."""

import shutil
import sys
import zipfile

from consumer import (
    BUILD,
    EXAMPLES,
    MINILM,
    ROOT,
    assert_embedded,
    assert_encoded,
    options_of_the_build,
    run,
)


def test_the_wheel_installs_and_runs_the_examples(tmp_path):
    options = options_of_the_build()
    # CUDA's headers must come from the build's own requirements.
    options.pop("TENSLET_CUDA_ROOT", None)
    settings = [f"--config-settings=cmake.define.{k}={v}" for k, v in options.items()]
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *settings, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("tenslet-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        library = archive.read("tenslet/lib/libtenslet.so")
    assert (b"libnvrtc" in library) == (options["TENSLET_CUDA"] == "ON")
    assert b"pip-build-env" not in library
    assert {"tenslet/py.typed", "tenslet/_core/__init__.pyi", "tenslet/_models.pyi"} <= names
    assert ("tenslet/lib/libwgpu_native.so" in names) == (BUILD / "wgpu-headers").exists()

    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", wheel)
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples")
    assert_encoded(run(python, "encoder_block.py", cwd=examples))
    assert_embedded(run(python, "embeddings.py", MINILM, cwd=examples))
