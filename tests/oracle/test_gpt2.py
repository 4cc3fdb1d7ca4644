import random
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from samples import SENTENCES
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

LICENCE = Path(__file__).parents[2] / "LICENSE"
STEPS = 20
RATE = 1e-3


@pytest.fixture(scope="module")
def twenty_steps(tmp_path_factory):
    """A small random GPT-2, its batches, and the losses of training it in float64."""
    folder = tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    sizes = {"vocab_size": 301, "n_positions": 160, "n_embd": 128, "n_layer": 2, "n_head": 2}
    config = GPT2Config(**sizes, embd_pdrop=0, attn_pdrop=0, resid_pdrop=0)
    config.bos_token_id = config.eos_token_id = 300
    model = GPT2LMHeadModel(config)
    model.save_pretrained(folder)
    # Runs of consecutive tokens, so that there is something to learn.
    batches = (torch.randint(40, (STEPS, 2, 1)) + torch.arange(141)) % 40
    save_file({"ids": batches}, folder / "batches.safetensors")

    model.double().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=RATE)
    losses = []
    for ids in batches:
        loss = torch.nn.functional.cross_entropy(model(ids[:, :-1]).logits.mT, ids[:, 1:])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    return folder, losses


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 1e-2)])
def test_twenty_steps_follow_pytorch(probe, twenty_steps, device, dtype, tolerance):
    folder, expected = twenty_steps
    request = {"model": folder, "batches": folder / "batches.safetensors", "lr": RATE}
    first, second = (probe("train_gpt2", device=device, dtype=dtype, **request) for _ in range(2))
    assert first["losses"] == pytest.approx(expected, rel=tolerance)
    assert first == second


@pytest.mark.other_checkpoints
@pytest.mark.parametrize("files", [["tokenizer.json"], ["vocab.json", "merges.txt"]])
def test_token_ids_and_texts_match(probe, distilgpt2, tmp_path, files):
    for name in files:
        shutil.copy(distilgpt2 / name, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(distilgpt2)
    generator = random.Random(0)
    pieces = [
        *" \n\t\r\x0b\x1c\x85\xa0\u2028\u3000'sStrevmld1²٣.,é中😀\u0301",
        "<|endoftext|>",
        "  ",
    ]
    texts = [*SENTENCES, LICENCE.read_text()]
    texts += ["".join(generator.choices(pieces, k=generator.randrange(20))) for _ in range(3000)]
    ids = [[generator.randrange(generator.choice([256, 50257])) for _ in range(9)] for _ in texts]

    reply = probe("tokenize", model=tmp_path, texts=texts, ids=ids)
    assert reply["ids"] == tokenizer(texts)["input_ids"]
    assert reply["texts"] == tokenizer.backend_tokenizer.decode_batch(ids)


@pytest.mark.other_checkpoints
def test_greedy_text_equals_transformers(tenslet, distilgpt2, device):
    prompt, count = "The lighthouse keeper opened the café door and", 12
    tokenizer = AutoTokenizer.from_pretrained(distilgpt2)
    inputs = tokenizer(prompt, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(distilgpt2)
    expected = model.generate(**inputs, max_new_tokens=count, do_sample=False)[0, -count:].tolist()

    arguments = ["--model", distilgpt2, "--prompt", prompt, "--max-tokens", str(count)]
    reply = tenslet("generate", "--device", device, "--temperature", "0", *arguments)
    assert reply == {"tokens": expected, "text": tokenizer.decode(expected)}


@pytest.mark.other_checkpoints
def test_tuning_lowers_held_out_loss_and_transformers_opens_it(tenslet, distilgpt2, tmp_path):
    length, out = 64, tmp_path / "tuned"
    arguments = ["--model", distilgpt2, "--data", LICENCE, "--out", out, "--length", str(length)]
    reply = tenslet("finetune", "--dtype", "f32", "--steps", "8", "--batch", "2", *arguments)
    assert reply["held_out_after"] < reply["held_out_before"] - 0.1

    model, report = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    ids = AutoTokenizer.from_pretrained(out)(LICENCE.read_text().lstrip("\n"))["input_ids"]
    sequences = torch.tensor(ids).unfold(0, length + 1, length)
    held_out = sequences[-(len(sequences) // 20) :]
    with torch.no_grad():
        loss = model(held_out, labels=held_out).loss.item()
    assert reply["held_out_after"] == pytest.approx(loss, rel=1e-4)
