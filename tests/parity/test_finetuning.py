"""The Trainer and LoRA on tiny random decoders, against PyTorch and peft. No network."""

import contextlib
import json
import math

import numpy as np
import pytest
import tenslet as ts
import torch
from safetensors.torch import load_file
from tiny_decoders import FAMILIES, write_decoder

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

IDS = np.random.default_rng(1).integers(4, 500, (2, 12), dtype=np.int32)
STEPS = 20
RATE = 3e-3


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_decoder(folder, "llama")
    return folder


def ours(folder, **options):
    return ts.models.load(folder, dtype=ts.float32, **options)


def theirs(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float64, attn_implementation="sdpa"
    )


def assert_same_logits(model, twin):
    with ts.no_grad(), torch.no_grad():
        got = model.eval()(ts.tensor(IDS)).numpy()
        want = twin.eval()(torch.tensor(IDS).long()).logits.numpy()
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)


def draw_examples(count=9):
    """Of unequal lengths, on both sides of longrope's original context."""
    random = np.random.default_rng(2)
    lengths = random.integers(4, 25, count).tolist()
    return [
        (random.integers(4, 500, n).tolist(), [at >= n // 3 for at in range(n)]) for n in lengths
    ]


def trainer_of(model, folder, **options):
    """Each step has all the examples, so their order does not matter."""
    examples = ts.models.Examples(model, ts.models.Tokenizer.load(folder))
    for tokens, is_target in draw_examples():
        examples.add_tokens(tokens, is_target)
    rows = ts.models.Trainer(model, examples, steps=1, length=40).training_rows
    assert 2 < rows < len(examples)
    return ts.models.Trainer(
        model, examples, steps=STEPS, batch=rows, length=40, lr=RATE, **options
    )


def loss_of(twin):
    """Each example runs alone."""
    losses = []
    for tokens, is_target in draw_examples():
        ids = torch.tensor(tokens)
        logits = twin(ids[None, :-1]).logits[0]
        each = torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")
        losses.append(each[torch.tensor(is_target[1:])])
    return torch.cat(losses).mean()


def train(twin):
    parameters = [each for each in twin.parameters() if each.requires_grad]
    matrices = {"params": [each for each in parameters if each.ndim > 1], "weight_decay": 0.01}
    vectors = {"params": [each for each in parameters if each.ndim == 1], "weight_decay": 0}
    optimizer = torch.optim.AdamW([matrices, vectors])
    losses = []
    for step in range(STEPS):
        progress = max(step - 1, 0) / (STEPS - 1)
        for group in optimizer.param_groups:
            group["lr"] = RATE * (0.1 + 0.45 * (1 + math.cos(math.pi * progress)))
        loss = loss_of(twin)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("rank", [None, 4])
def test_twenty_steps_follow_pytorch_and_peft(llama, device, tmp_path, rank):
    def start():
        model = ours(llama)
        if rank:
            ts.manual_seed(0)
            ts.nn.add_lora(model, rank=rank, alpha=8)
        return model

    twin = theirs(llama)
    if rank:
        ts.models.save_adapter(start(), tmp_path / "first")
        twin = peft.PeftModel.from_pretrained(twin, tmp_path / "first", is_trainable=True)
    expected = train(twin)
    assert expected[-1] < 0.8 * expected[0]

    for options in ({}, {"micro_batch": 1, "checkpoint_activations": True}):
        model = start()
        trainer = trainer_of(model, llama, **options)
        assert [trainer.step() for _ in range(STEPS)] == pytest.approx(expected, rel=1e-3)

    trainer.save_model(tmp_path / "tuned")
    if rank:
        assert_same_logits(model, peft.PeftModel.from_pretrained(theirs(llama), tmp_path / "tuned"))
    else:
        assert_same_logits(model, theirs(tmp_path / "tuned"))


def write_gpt2(folder):
    torch.manual_seed(0)
    sizes = {"vocab_size": 520, "n_positions": 64, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.2, bos_token_id=1, eos_token_id=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


@pytest.mark.parametrize("family", [*FAMILIES, "gpt2"])
def test_packed_examples_and_pefts_adapters_in_every_family(family, llama, cpu, tmp_path):
    base = tmp_path / "base"
    write_gpt2(base) if family == "gpt2" else write_decoder(base, family, pad_token_id=0)
    torch.manual_seed(0)
    # Of a packed layer, only some parts have an adapter in two of the families.
    targets = {"qwen2": ["q_proj", "v_proj"], "qwen3": ["k_proj", "up_proj", "down_proj"]}
    config = peft.LoraConfig(
        r=3,
        lora_alpha=5,
        target_modules=targets.get(family, "all-linear"),
        init_lora_weights=False,
        use_rslora=family == "mistral",
        fan_in_fan_out=family == "gpt2",
    )
    twin = peft.get_peft_model(theirs(base), config).eval()
    twin.float().save_pretrained(tmp_path / "theirs")

    model = ours(base)
    ts.models.load_adapter(model, tmp_path / "theirs")
    assert_same_logits(model, twin)
    assert trainer_of(model, llama).evaluate() == pytest.approx(loss_of(twin).item(), rel=1e-4)

    ts.models.save_adapter(model, tmp_path / "ours")
    assert_same_logits(model, peft.PeftModel.from_pretrained(theirs(base), tmp_path / "ours"))
    with pytest.raises(ts.UnsupportedError, match="merge_lora"):
        model.save(tmp_path / "merged")
    ts.nn.merge_lora(model)
    model.save(tmp_path / "merged")
    assert_same_logits(model, theirs(tmp_path / "merged"))
    assert_same_logits(model, twin)

    fresh = ours(base)
    ts.nn.add_lora(fresh, rank=3, targets=targets.get(family))
    ts.models.save_adapter(fresh, tmp_path / "fresh")
    got, want = (
        load_file(tmp_path / name / "adapter_model.safetensors") for name in ("fresh", "theirs")
    )
    assert {key: each.shape for key, each in got.items()} == {
        key: each.shape for key, each in want.items()
    }


def test_an_adapter_of_a_users_module_opens_in_peft(device, tmp_path):
    class Network(ts.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = ts.nn.Sequential(ts.nn.Linear(6, 8), ts.nn.ReLU())
            self.out = ts.nn.Linear(8, 2)

        def forward(self, x):
            return self.out(self.body(x))

    model, x = Network(), ts.randn((5, 6))
    twin = torch.nn.Sequential()
    twin.add_module("body", torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU()))
    twin.add_module("out", torch.nn.Linear(8, 2))
    twin.load_state_dict(
        {k: torch.tensor(v.detach().numpy()) for k, v in model.state_dict().items()}
    )
    compiled = ts.compile(model)
    before = compiled(x).detach().numpy()

    ts.nn.add_lora(model, rank=2, alpha=3)
    np.testing.assert_allclose(compiled(x).detach().numpy(), before, atol=1e-6)
    model(x).sum().backward()
    trained = [name for name, each in model.named_parameters() if each.grad is not None]
    assert trained == ["body.0.lora_A", "body.0.lora_B", "out.lora_A", "out.lora_B"]
    ts.optim.SGD(model.parameters(), lr=0.1).step()
    after = compiled(x).detach().numpy()
    assert np.abs(after - before).max() > 1e-2

    ts.models.save_adapter(model, tmp_path)
    expected = peft.PeftModel.from_pretrained(twin, tmp_path)(torch.tensor(x.numpy()))
    np.testing.assert_allclose(after, expected.detach().numpy(), atol=1e-5)
    ts.nn.merge_lora(model)
    assert len(model.parameters()) == 4
    np.testing.assert_allclose(compiled(x).detach().numpy(), after, atol=1e-5)


def test_an_adapters_dropout_acts_in_training_and_is_saved(device, tmp_path):
    def layer():
        model = ts.nn.Sequential(ts.nn.Linear(1, 1, bias=False))
        ts.nn.init.zeros_(model[0].weight)
        return model

    first = layer()
    ts.nn.add_lora(first, rank=1, alpha=1, dropout=0.2)
    for parameter in first.parameters()[1:]:
        ts.nn.init.ones_(parameter)
    ts.models.save_adapter(first, tmp_path)
    assert peft.LoraConfig.from_pretrained(tmp_path).lora_dropout == 0.2

    model, x = layer(), ts.ones((4000, 1))
    ts.models.load_adapter(model, tmp_path)
    compiled = ts.compile(model)
    values = compiled(x).detach().numpy()
    assert np.unique(values) == pytest.approx([0, 1.25])
    assert values.mean() == pytest.approx(1, abs=0.05)
    with ts.no_grad():
        assert (compiled(x).numpy() == 1).all()
    model.eval()
    assert (compiled(x).detach().numpy() == 1).all()
    ts.nn.merge_lora(model.train())
    assert (compiled(x).detach().numpy() == 1).all()


def test_bfloat16_training_resumes_with_the_same_bits(llama, device, tmp_path):
    first, second = (trainer_of(ours(llama), llama, dtype=ts.bfloat16) for _ in range(2))
    for step in range(4):
        if step == 2:
            first.save(tmp_path / "checkpoint")
        first.step()
    second.resume(tmp_path / "checkpoint")
    assert [second.step(), second.step()] == first.losses[2:]
    for name, master in second.weights().items():
        np.testing.assert_array_equal(master.numpy(), first.weights()[name].numpy())
        assert (master != master.to(ts.bfloat16)).any()


def test_an_adapters_dropout_is_repeated_by_checkpointing_and_resuming(llama, cpu, tmp_path):
    def start(dropout=0.3, **options):
        model = ours(llama)
        ts.manual_seed(0)
        ts.nn.add_lora(model, rank=4, dropout=dropout)
        return trainer_of(model, llama, micro_batch=2, **options)

    def run(trainer):
        trainer.fit_memory()
        return [trainer.step() for _ in range(3)]

    expected = run(start())
    assert run(start(0)) != pytest.approx(expected, rel=1e-4)
    first = start(checkpoint_activations=True)
    assert run(first) == pytest.approx(expected, rel=1e-5)
    first.save(tmp_path / "checkpoint")
    later = run(first)
    second = start()
    second.resume(tmp_path / "checkpoint")
    assert run(second) == later


@pytest.mark.parametrize("dtype", [ts.float32, ts.bfloat16])
def test_a_run_that_was_found_to_fit_steps_and_saves(cpu, tmp_path, dtype):
    sizes = {"vocabulary": 512, "width": 256, "layers": 3, "heads": 4, "hidden": 512}
    model = ts.models.Llama(ts.models.LlamaConfig(**sizes), dtype=dtype)
    trainer = ts.models.Trainer(model, list(range(200)), steps=2, batch=1, length=16)
    ts.release_cached_memory()
    try:
        for mebibytes in range(8, 100, 2):
            ts.set_memory_limit(ts.reserved_bytes() + (mebibytes << 20))
            with contextlib.suppress(ts.OutOfMemoryError):
                trainer.fit_memory()
                break
        assert 8 < mebibytes < 98
        trainer.evaluate()
        trainer.step()
        trainer.save(tmp_path / "checkpoint")
        trainer.save_model(tmp_path / "model")
        trainer.step()
    finally:
        ts.set_memory_limit(None)


def test_a_largest_norm_of_zero_turns_clipping_off(llama, cpu):
    off, high = (trainer_of(ours(llama), llama, max_grad_norm=norm) for norm in (0, 1e9))
    assert [off.step() for _ in range(3)] == pytest.approx([high.step() for _ in range(3)])
    with pytest.raises(ts.ArgumentError, match="max_grad_norm"):
        trainer_of(ours(llama), llama, max_grad_norm=-1)


def test_qlora_follows_lora_and_resumes_with_the_same_bits(llama, device, tmp_path):
    def start(quantize):
        model = ours(llama, quantize=quantize)
        ts.manual_seed(0)
        ts.nn.add_lora(model, rank=4)
        return model, trainer_of(model, llama, micro_batch=2)

    floats, (model, quantized), resumed = start(None)[1], start("q8_0"), start("q8_0")[1]
    for step in range(6):
        if step == 3:
            quantized.save(tmp_path / "checkpoint")
        assert quantized.step() == pytest.approx(floats.step(), rel=2e-2)
    resumed.resume(tmp_path / "checkpoint")
    assert [resumed.step() for _ in range(3)] == quantized.losses[3:]
    saved = [name for name in load_file(tmp_path / "checkpoint") if name.startswith("model.")]
    assert all("lora_" in name for name in saved)
    with pytest.raises(ts.ArgumentError, match="is quantized"):
        ts.nn.merge_lora(model)


@pytest.mark.parametrize(("is_tied", "dtype"), [(False, ts.float32), (True, ts.bfloat16)])
def test_the_loss_never_holds_all_the_logits(device, is_tied, dtype):
    batch, length, vocabulary = 32, 64, 2048
    sizes = {"width": 8, "layers": 1, "heads": 1, "hidden": 8, "tied_head": is_tied}
    stream = np.random.default_rng(0).integers(0, 50, (batch + 1) * length + 1).tolist()

    def losses_and_peak(micro_batch):
        ts.manual_seed(0)
        model = ts.models.Llama(ts.models.LlamaConfig(vocabulary=vocabulary, **sizes), dtype=dtype)
        trainer = ts.models.Trainer(
            model, stream, steps=3, batch=batch, length=length, lr=0.05, micro_batch=micro_batch
        )
        ts.reset_peak_bytes()
        before = ts.stats().bytes_in_use
        return [trainer.step() for _ in range(3)], ts.stats().peak_bytes - before

    losses, peak = losses_and_peak(batch)
    assert peak < batch * length * vocabulary * (4 if dtype == ts.float32 else 2) / 2
    # So few tokens go through the head at once.
    assert losses == pytest.approx(losses_and_peak(4)[0], rel=1e-4 if dtype == ts.float32 else 1e-2)
    assert losses[-1] < losses[0] - 0.5


@pytest.mark.parametrize(
    "setting",
    [
        {"use_dora": True},
        {"modules_to_save": ["lm_head"]},
        {"rank_pattern": {"q_proj": 2}},
        {"bias": "all"},
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"kasa_config": {"beta": 1e-4}},
        {"use_a_later_variant": True},
    ],
)
def test_what_goes_beyond_plain_lora_is_refused_by_name(llama, cpu, tmp_path, setting):
    model = ours(llama)
    ts.nn.add_lora(model)
    ts.models.save_adapter(model, tmp_path)
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    with pytest.raises(ts.UnsupportedError, match=next(iter(setting))):
        ts.models.load_adapter(ours(llama), tmp_path)


def test_a_bad_target_or_adapter_changes_nothing(llama, cpu, tmp_path):
    write_decoder(tmp_path / "other", "llama", intermediate_size=64)
    other = ours(tmp_path / "other")
    ts.nn.add_lora(other)
    ts.models.save_adapter(other, tmp_path / "adapter")
    with pytest.raises(ts.ArgumentError, match="has an adapter already"):
        ts.nn.add_lora(other)

    model = ours(llama)
    names = list(model.state_dict())
    with pytest.raises(ts.ArgumentError, match=r"'query'.*k_proj"):
        ts.nn.add_lora(model, targets=["q_proj", "query"])
    with pytest.raises(ts.FileError, match=r"does not fit this model.*mlp"):
        ts.models.load_adapter(model, tmp_path / "adapter")
    assert list(model.state_dict()) == names
    assert all(parameter.requires_grad for parameter in model.parameters())
