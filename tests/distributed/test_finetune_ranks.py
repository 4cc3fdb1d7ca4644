"""`mpirun tenslet finetune`, on a tiny random Llama and examples of unequal length."""

import json
import os
import random
import re
import signal

import pytest
from safetensors.numpy import load_file

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def finetune(build, tmp_path_factory):
    """The command, up to its --out."""
    from tokenizers import ByteLevelBPETokenizer

    folder = tmp_path_factory.mktemp("llama")
    draw = random.Random(0)
    words = ["ring", "rank", "bucket", "sum", "card", "step", "shard", "wait"]

    def text():
        return " ".join(draw.choices(words, k=draw.randint(1, 12)))

    rows = [{"prompt": text(), "completion": f" {text()}"} for _ in range(60)]
    data = folder / "rows.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([text() for _ in range(50)], 290, special_tokens=["</s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        **sizes, vocab_size=290, num_hidden_layers=2, bos_token_id=0, eos_token_id=0
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    flags = ["-m", folder, "--data", data, "--length=64", "--lr=0.01"]
    return [build / "bin/tenslet", "--device=cpu", "finetune", *flags, "--out"]


def saved(folder):
    return load_file(folder / "checkpoint.safetensors")


# Five rows divide unevenly, and three leave one of four ranks without any.
@pytest.mark.parametrize(
    "flags", [["--batch=5"], ["--batch=3", "--lora=4"], ["--batch=5", "--micro-batch=1"]]
)
def test_ranks_follow_one_process(run, finetune, tmp_path, flags):
    run(None, *finetune, tmp_path / "alone", "--steps=10", *flags)
    alone = saved(tmp_path / "alone")
    assert alone["progress.losses"][-1] < alone["progress.losses"][0]
    for ranks in (2, 3, 4):
        output = run(ranks, *finetune, tmp_path / str(ranks), "--steps=10", *flags)
        assert output.count("Wrote the") == 1
        together = saved(tmp_path / str(ranks))
        assert set(together) >= set(alone)
        for key in ("progress.losses", "progress.held_out_losses"):
            assert together[key] == pytest.approx(alone[key], rel=1e-5)


@pytest.mark.parametrize(
    ("rank", "fault", "cause"),
    [(0, signal.SIGKILL, "signal 9"), (2, signal.SIGSTOP, "has died or hangs")],
    ids=["dies", "hangs"],
)
def test_a_fault_loses_nothing_since_the_last_save(start, finetune, tmp_path, rank, fault, cause):
    def interrupted(ranks, out, step, victim, number, *flags):
        """Signals a rank once `step` is reached, and gives the output and the saved losses."""
        noted = f'echo $$ > "{tmp_path}/${{OMPI_COMM_WORLD_RANK:-0}}" && exec "$@"'
        command = [*finetune, tmp_path / out, "--steps=5000", "--batch=5", "--save-every=5", *flags]
        job = start(ranks, "sh", "-c", noted, "sh", *command, TENSLET_DISTRIBUTED_TIMEOUT="10")
        output = ""
        while max(map(int, re.findall(r"at step (\d+)", output)), default=0) < step:
            line = job.stdout.readline()
            assert line, output
            output += line
        os.kill(int((tmp_path / str(victim)).read_text()), number)
        output += job.communicate(timeout=200)[0]
        assert job.returncode != 0, output
        return output, saved(tmp_path / out)["progress.losses"]

    output, before = interrupted(3, "ranks", 15, rank, fault)
    assert cause in output
    assert len(before) >= 10

    output, resumed = interrupted(2, "ranks", len(before) + 10, 1, signal.SIGTERM, "--resume")
    assert f"Resuming after step {len(before)}" in output
    assert (resumed[: len(before)] == before).all()
    _, alone = interrupted(None, "alone", len(resumed), 0, signal.SIGTERM)
    assert resumed == pytest.approx(alone[: len(resumed)], rel=1e-4)
