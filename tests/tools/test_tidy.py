"""A cached pass must never hide a finding."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "tools/tidy.py"
CONFIG = "Checks: '-*,{}'\nWarningsAsErrors: '*'\nHeaderFilterRegex: '.*'\n"
HEADER = "typedef int Count;\n#ifdef ZERO\ninline int* none = 0;\n#endif\n"
PASSED = "0 cached, 1 passed, 0 failed"
CACHED = "1 cached, 0 passed, 0 failed"
FAILED = "0 cached, 0 passed, 1 failed"


def tidy(root, flags=""):
    source = root / "a.cpp"
    command = f"c++ -std=c++20 '-I{root}' {flags} -o a.o -c '{source}'"
    entry = {"directory": str(root / "build"), "file": str(source), "command": command}
    (root / "build/compile_commands.json").write_text(json.dumps([entry]))
    program = Path(sys.executable).with_name("clang-tidy")
    options = ["--cache", root.parent / "cache", "--clang-tidy", program]
    done = subprocess.run(
        [sys.executable, SCRIPT, root / "build", *options], capture_output=True, text=True
    )
    summary = done.stdout.splitlines()[-1]
    assert done.returncode == (summary == FAILED), done.stderr
    return summary


@pytest.fixture
def root(tmp_path):
    """A checkout that has passed."""
    root = tmp_path / "first one"
    (root / "build").mkdir(parents=True)
    (root / ".clang-tidy").write_text(CONFIG.format("modernize-use-nullptr"))
    (root / "a.hpp").write_text(HEADER)
    (root / "a.cpp").write_text("#include <a.hpp>\nint* first = 0;  // NOLINT\n")
    assert tidy(root) == PASSED
    return root


def test_checkouts_share_passes(root):
    assert tidy(shutil.copytree(root, root.with_name("second"))) == CACHED


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.cpp", "#include <a.hpp>\nint* first = 0;\n"),
        ("a.cpp", "#include <absent.hpp>\n"),
        ("a.hpp", f"#define ZERO\n{HEADER}"),
        (".clang-tidy", CONFIG.format("modernize-use-using")),
    ],
    ids=["comment", "missing header", "header", "checks"],
)
def test_a_change_is_checked_until_it_passes(root, name, text):
    (root / name).write_text(text)
    assert [tidy(root), tidy(root)] == [FAILED, FAILED]


def test_other_flags_are_checked(root):
    assert tidy(root, "-DZERO") == FAILED
