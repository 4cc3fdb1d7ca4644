"""`tenslet quantize` and `tenslet perplexity` on SmolLM2, against llama.cpp."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from downloads import download

pytestmark = pytest.mark.other_checkpoints
CONTEXT = "64"


@pytest.fixture(scope="module")
def smollm2():
    return download("HuggingFaceTB/SmolLM2-135M-Instruct", ["*.json", "model.safetensors"])


def llama_perplexity(*arguments):
    """Its estimate and error. On a busy machine it may exit before its logger has printed them."""
    for _ in range(10):
        command = ["llama-perplexity", "-dev", "none", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr[-2000:]
        if found := re.search(r"PPL = ([\d.]+) \+/- ([\d.]+)", done.stdout + done.stderr):
            return float(found[1]), float(found[2])
    raise AssertionError(done.stderr[-2000:])


@pytest.mark.skipif(
    not shutil.which("llama-quantize"), reason="llama.cpp's programs are not on the PATH"
)
def test_we_and_llama_cpp_run_each_others_file_to_the_same_perplexity(tenslet, smollm2, tmp_path):
    text = tmp_path / "text"
    licence = (Path(__file__).parents[2] / "LICENSE").read_text(encoding="utf-8")
    text.write_text(licence[:2500] + ".\n", encoding="utf-8")
    for type in "f16", "q4_0":
        file = tmp_path / f"{type}.gguf"
        written = tenslet("quantize", "-m", smollm2, "--type", type, "--out", file)
        assert written == {"type": type, "bytes": file.stat().st_size}
    files = [tmp_path / "f16.gguf", tmp_path / "q4_k_m.gguf"]
    subprocess.run(["llama-quantize", *files, "Q4_K_M"], check=True, timeout=600)

    for type in "q4_0", "q4_k_m":
        model = ["-m", tmp_path / f"{type}.gguf", "-f", text]
        theirs, _ = llama_perplexity(*model, "-c", CONTEXT, "-b", "256")
        ours = tenslet("perplexity", *model, "--context", CONTEXT, "--device", "cpu")
        assert ours["perplexity"] == pytest.approx(theirs, rel=0.01), type


@pytest.mark.parametrize(
    "arguments, code, message",
    [
        (["quantize", "--type", "q4_k", "--out", "new.gguf"], 2, "--type takes q4_0, q8_0"),
        (["quantize"], 2, "needs --out"),
        (["quantize", "--out", "absent/new.gguf"], 1, "absent/new.gguf"),
        (["quantize", "--out", "new.gguf"], 1, "model.gguf: is truncated"),
        (["perplexity"], 2, "needs --file"),
        (["perplexity", "--file", "absent"], 1, "absent: cannot"),
    ],
)
def test_a_bad_command_line_names_its_fault_and_writes_nothing(
    arguments, code, message, build, tmp_path
):
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    command = [build / "bin/tenslet", *arguments, "-m", "model.gguf"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"GGUF"]
