"""What the tests of the installed packages share.

TENSLET_BUILD        the build folder, with TENSLET_PYTHON on (default: build/)
TENSLET_TEST_MINILM  a folder to use in place of the hub's all-MiniLM-L6-v2
TENSLET_THOROUGH     1 builds the wheel with nanobind from its own requirements
TENSLET_WHEEL_PYTHON a Python of 3.12 or later, in which to test the wheel in dist/
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSLET_BUILD") or ROOT / "build").resolve()
EXAMPLES = ROOT / "examples"
MINILM = os.environ.get("TENSLET_TEST_MINILM") or "sentence-transformers/all-MiniLM-L6-v2"


def run(*command, cwd=None, **variables):
    """What a command prints. It is given no path that leads back into the checkout."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")
    }
    done = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_folder():
    """A temporary one. It lies beside the build, since ccache's keys hold paths from there."""
    return tempfile.TemporaryDirectory(prefix="build-", dir=BUILD.parent)


def assert_no_binary_searches_the_current_folder(*folders):
    """An entry of a RUNPATH does that if it is empty or relative."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    binaries = []
    for path in files:
        with path.open("rb") as file:
            if file.read(4) == b"\x7fELF" and path.suffix != ".o":
                binaries.append(path)
    assert binaries
    for binary in binaries:
        for paths in re.findall(r"Library r(?:un)?path: \[(.*)\]", run("readelf", "-d", binary)):
            assert all(entry.startswith(("/", "$ORIGIN")) for entry in paths.split(":")), binary


def options_of_the_build(*more):
    """Those that decide a compiler's command line, so that ccache can serve another build."""
    names = (
        "CMAKE_CXX_(?:COMPILER|COMPILER_LAUNCHER|FLAGS_RELEASE)",
        "TENSLET_(?:WERROR|CUDA|WEBGPU)",
        *more,
    )
    cache = (BUILD / "CMakeCache.txt").read_text(encoding="utf-8")
    options = dict(re.findall(rf"^({'|'.join(names)}):\w+=(.+)$", cache, re.MULTILINE))
    return {"TENSLET_WGPU_ROOT": BUILD / "wgpu"} | options


def assert_encoded(output):
    """A block adds a little to its input, which is standard normal."""
    found = re.fullmatch(r"576000 values on \S+, with a mean square of ([\d.]+)\n", output)
    assert found, output
    assert 1.01 < float(found[1]) < 1.2


def assert_embedded(output):
    """The similarities are sentence-transformers' own."""
    first_row = re.search(r"\[\[(.*?)\]", output)[1]
    assert [float(x) for x in first_row.split(",")] == pytest.approx([1, 0.6654, -0.0653], abs=1e-3)
