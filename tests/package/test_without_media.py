"""What is left when the media library, or its part that needs FFmpeg, is not shipped."""

import shutil
import subprocess
import sys

import pytest
from consumer import BUILD, run
from PIL import Image

MAKE_MODEL = """
import tenslet as ts
config = ts.models.ResNetConfig(stem_width=8, widths=[32], depths=[1])
ts.models.ResNet(config, device="cpu").save("model")
open("model/preprocessor_config.json", "w").write('{"size": 32}')
"""


@pytest.fixture
def shipped(tmp_path):
    """A copy of the command and the Python package, with a model and some pictures."""
    for folder in "lib", "python/tenslet":
        shutil.copytree(BUILD / folder, tmp_path / folder, symlinks=True)
    (tmp_path / "bin").mkdir()
    shutil.copy(BUILD / "bin/tenslet", tmp_path / "bin")
    for name in "a.png", "a.jpg", "a.gif":
        Image.radial_gradient("L").save(tmp_path / name)
    run(sys.executable, "-c", MAKE_MODEL, cwd=tmp_path, PYTHONPATH="python")
    return tmp_path


def classify(folder, *files):
    command = ["bin/tenslet", "classify", "--device=cpu", "-m", "model", *files]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def python_error(folder, call):
    program = (
        f"import tenslet as ts\ntry: {call}\nexcept ts.UnsupportedError as error: print(error)"
    )
    return run(sys.executable, "-c", program, cwd=folder, PYTHONPATH="python")


def test_only_the_media_library_links_a_codec():
    extensions = (BUILD / "python/tenslet").glob("_[cm]o*.so")
    for binary in BUILD / "bin/tenslet", *extensions:
        assert not any(name in run("ldd", binary) for name in ("_media", "libjpeg", "libavcodec"))
    assert "libavcodec" not in run("ldd", BUILD / "lib/libtenslet_media.so")


def test_jpeg_and_png_need_no_ffmpeg(shipped):
    (shipped / "lib/libtenslet_codecs.so").unlink()
    done = classify(shipped, "a.png", "a.gif", "a.jpg")
    assert (done.returncode, done.stdout.count("LABEL_0")) == (1, 2)
    assert "a.gif: reading GIF needs libtenslet_codecs.so" in done.stderr
    assert python_error(shipped, "ts.media.read_picture('a.png')") == ""
    assert "needs libtenslet_codecs.so" in python_error(shipped, "ts.media.read_audio('a.png')")


def test_the_rest_starts_without_the_media_library(shipped):
    (shipped / "lib/libtenslet_media.so").unlink()
    assert "cpu" in run(shipped / "bin/tenslet", "devices")
    assert "needs libtenslet_media.so" in classify(shipped, "a.png").stderr
    classifier = "import numpy; ts.models.load('model', device='cpu')"
    assert python_error(shipped, f"{classifier}.classify(numpy.zeros((9, 9, 4), 'u1'))") == ""
    assert "needs libtenslet_media.so" in python_error(shipped, f"{classifier}.classify('a.png')")
