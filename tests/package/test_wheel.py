"""The wheel, built as pip builds it, in a fresh environment outside the checkout."""

import os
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
    assert_no_binary_searches_the_current_folder,
    build_folder,
    options_of_the_build,
    run,
)


def test_the_wheel_installs_and_runs_the_examples(tmp_path):
    # The wheel's build finds CUDA's headers and wgpu-native for itself. Its own nanobind, in a
    # temporary folder, would have every binding compiled a second time.
    is_thorough = os.environ.get("TENSLET_THOROUGH") == "1"
    options = options_of_the_build() if is_thorough else options_of_the_build("nanobind_DIR")
    settings = [f"--config-settings=cmake.define.{k}={v}" for k, v in options.items()]
    with build_folder() as build:
        settings.append(f"--config-settings=build-dir={build}")
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", *settings, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("tenslet-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        library = archive.read("tenslet/lib/libtenslet.so")
    assert (b"libnvrtc" in library) == (options["TENSLET_CUDA"] == "ON")
    assert b"pip-build-env" not in library and b"/lib/libwgpu_native.so" not in library
    assert {"tenslet/py.typed", "tenslet/_core/__init__.pyi", "tenslet/_models.pyi"} <= names
    assert ("tenslet/lib/libwgpu_native.so" in names) == (BUILD / "wgpu-headers").exists()

    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", wheel)
    (package,) = tmp_path.glob("venv/lib/*/site-packages/tenslet")
    assert_no_binary_searches_the_current_folder(package)
    (tmp_path / "dot.pgm").write_bytes(b"P5 1 1 255 a")
    program = "import tenslet as ts; print(ts.media.read_picture('dot.pgm'))"
    assert run(python, "-c", program, cwd=tmp_path) == "[[[97 97 97]]]\n"
    command = tmp_path / "venv/bin/tenslet"
    assert run(command, "--json", "devices") == run(BUILD / "bin/tenslet", "--json", "devices")
    examples = shutil.copytree(EXAMPLES, tmp_path / "examples")
    assert_encoded(run(python, "encoder_block.py", cwd=examples))
    assert_embedded(run(python, "embeddings.py", MINILM, cwd=examples))
