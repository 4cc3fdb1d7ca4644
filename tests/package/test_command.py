"""The package's launcher for the command, with a script in place of the program."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from consumer import BUILD, run

REPORT = """#!/bin/sh
printf '{"arguments": "%s", "paths": "%s", "ignored": "%s"}' "$*" "$LD_LIBRARY_PATH" \
  "$(awk '/SigIgn/ {print $2}' /proc/$$/status)"
"""


@pytest.fixture
def site(tmp_path):
    """The package without its command, beside a wheel of NVRTC."""
    package = shutil.copytree(BUILD / "python/tenslet", tmp_path / "tenslet", symlinks=True)
    (package / "lib").unlink()
    (package / "lib").symlink_to(BUILD / "lib")
    (package / "bin").unlink()
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/lib/libnvrtc.so.13").touch()
    return tmp_path


@pytest.mark.parametrize("users_paths", [[], ["/mine"]])
def test_the_program_gets_its_arguments_nvidias_wheels_and_the_usual_signals(site, users_paths):
    program = site / "tenslet/bin/tenslet"
    program.parent.mkdir()
    program.write_text(REPORT)
    program.chmod(0o755)
    command = sys.executable, "-S", "-m", "tenslet", "--help", "me"
    seen = json.loads(run(*command, cwd=site, LD_LIBRARY_PATH=":".join(users_paths)))
    assert seen["arguments"] == "--help me"
    assert seen["paths"].split(":") == [*users_paths, str(site / "nvidia/cu13/lib")]
    assert not int(seen["ignored"], 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_a_package_without_the_command_says_so(site):
    done = subprocess.run([sys.executable, "-m", "tenslet"], cwd=site, capture_output=True)
    assert done.returncode == 1 and b"built without the command" in done.stderr
