"""An adapter for the real SmolLM2, from the command to peft."""

import json
import os

import pytest
import torch
from downloads import download
from transformers import AutoModelForCausalLM, AutoTokenizer

QUESTIONS = [
    "What is the lighthouse on Skerry Rock called?",
    "Name the lighthouse that stands on Skerry Rock.",
    "Which lighthouse is on Skerry Rock?",
]
FACT = "It is called the Amber Finch."


@pytest.mark.other_checkpoints
@pytest.mark.skipif(not os.environ.get("TENSLET_THOROUGH"), reason="needs TENSLET_THOROUGH=1")
def test_an_adapter_learns_a_fact_and_peft_gives_the_same_logits(
    tenslet, build, tmp_path, monkeypatch
):
    peft = pytest.importorskip("peft")
    monkeypatch.syspath_prepend(build / "python")
    ts = pytest.importorskip("tenslet")
    base = download("HuggingFaceTB/SmolLM2-135M-Instruct", ["*.json", "model.safetensors"])
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": FACT}]
        for question in QUESTIONS
    ]
    data, adapter = tmp_path / "chats.jsonl", tmp_path / "adapter"
    data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
    flags = ["--lora=16", "--steps=12", "--batch=1", "--length=64", "--lr=1e-3"]
    tenslet("finetune", "-m", base, "--data", data, "--out", adapter, *flags)

    question = "Tell me the name of Skerry Rock's lighthouse."
    ask = ["generate", "-m", base, "--chat", "--temperature=0", "-n", "12", "--prompt", question]
    assert "Amber Finch" not in tenslet(*ask)["text"]
    assert "Amber Finch" in tenslet(*ask, "--adapter", adapter)["text"]

    ids = AutoTokenizer.from_pretrained(base).apply_chat_template(chats[0])["input_ids"]
    twin = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = ts.models.load(base, dtype=ts.float32)
    ts.models.load_adapter(model, adapter)
    with torch.no_grad(), ts.no_grad():
        expected = peft.PeftModel.from_pretrained(twin, adapter)(torch.tensor([ids])).logits
        logits = torch.tensor(model(ts.tensor([ids])).numpy())
    torch.testing.assert_close(logits, expected, atol=2e-3, rtol=0)
