"""Compares Tenslet with PyTorch, transformers, sentence-transformers and safetensors.

TENSLET_BUILD        the build folder (default: build/)
TENSLET_TEST_MINILM  a folder to use in place of the hub's all-MiniLM-L6-v2
TENSLET_REQUIRE      kinds of device whose absence is a failure, such as "cuda"

With MiniLM as the only checkpoint at hand, pass -m "not other_checkpoints".
"""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest
from downloads import download

BUILD = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build").resolve()
SMALL_FILES = ["*.json", "vocab.txt"]


def run_command(*arguments, **options):
    """What `tenslet --json` prints."""
    command = [BUILD / "bin/tenslet", "--json", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout)


@functools.cache
def devices():
    names = [entry["device"] for entry in run_command("devices")["devices"]]
    for kind in filter(None, os.environ.get("TENSLET_REQUIRE", "").split(",")):
        assert any(name.startswith(kind) for name in names), f"no {kind} device is present"
    return names


def pytest_configure(config):
    config.addinivalue_line("markers", "other_checkpoints: needs a checkpoint besides MiniLM")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", devices())


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture(scope="session")
def tenslet():
    return run_command


@pytest.fixture(scope="session")
def probe():
    """Calls an action of probe.cpp, and raises RuntimeError with what it throws."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BUILD / "bin/tenslet_probe"], encoding="utf-8", **pipes) as process:

        def call(action, **request):
            print(json.dumps({"action": action, **request}, default=str), file=process.stdin)
            process.stdin.flush()
            line = process.stdout.readline()
            assert line, f"the probe ended with code {process.wait()}"
            reply = json.loads(line)
            if "error" in reply:
                raise RuntimeError(reply["error"])
            return reply

        yield call


@pytest.fixture(scope="session")
def minilm():
    if folder := os.environ.get("TENSLET_TEST_MINILM"):
        return Path(folder).resolve()
    return download("sentence-transformers/all-MiniLM-L6-v2", [*SMALL_FILES, "model.safetensors"])


@pytest.fixture(scope="session")
def bert_base():
    return download("google-bert/bert-base-uncased", [*SMALL_FILES, "model.safetensors"])


@pytest.fixture(scope="session")
def multilingual_tokenizer():
    return download("google-bert/bert-base-multilingual-cased", SMALL_FILES)


@pytest.fixture(scope="session")
def distilgpt2():
    return download("distilbert/distilgpt2", [*SMALL_FILES, "merges.txt", "model.safetensors"])


@pytest.fixture(scope="session")
def resnet_50():
    return download("microsoft/resnet-50", ["*.json", "model.safetensors"])
