"""Whisper at whisper-tiny's real sizes, with random weights, against transformers. No network."""

import json
import signal
import warnings

import numpy
import pytest
import tenslet as ts
import torch
from parity import tenslet_dtype, to_tenslet, to_torch

transformers = pytest.importorskip("transformers")

END, START, ENGLISH, GERMAN, TRANSCRIBE, NO_TIMESTAMPS = 50257, 50258, 50259, 50261, 50359, 50363
GENERATION = {
    "decoder_start_token_id": START,
    "eos_token_id": END,
    "pad_token_id": END,
    "is_multilingual": True,
    "lang_to_id": {"<|en|>": ENGLISH, "<|de|>": GERMAN},
    "task_to_id": {"translate": 50358, "transcribe": TRANSCRIBE},
    "no_timestamps_token_id": NO_TIMESTAMPS,
    "max_initial_timestamp_index": 50,
    "max_new_tokens": 12,
    "begin_suppress_tokens": [220, END],
    "suppress_tokens": list(range(1, 50000, 2)),
}
# Past 128 tokens, the cache takes its second compiled step.
LENGTH = 131


@pytest.fixture(scope="module")
def samples():
    """Seven seconds of a rising tone in noise that swells."""
    time = torch.arange(7 * 16000) / 16000
    noise = torch.randn(time.shape, generator=torch.Generator().manual_seed(0))
    return (0.3 * torch.sin(900 * time**2) + 0.05 * noise * torch.sin(3 * time)).numpy()


def features_of(samples, bands=80):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bands)
    return extractor(samples, sampling_rate=16000, return_tensors="pt").input_features


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    torch.manual_seed(0)
    sizes = {"d_model": 384, "vocab_size": 51865, "num_mel_bins": 80}
    for stack in "encoder", "decoder":
        sizes |= {f"{stack}_layers": 4, f"{stack}_attention_heads": 6, f"{stack}_ffn_dim": 1536}
    model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes)).eval()
    with torch.no_grad():
        # A fresh model's biases are zero and its attention is even, which would hide mistakes.
        for parameter in model.parameters():
            parameter += 0.04 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "generation_config.json").write_text(json.dumps(GENERATION))
    model.generation_config = transformers.GenerationConfig(**GENERATION)

    # Tokens past the 256 bytes decode to nothing.
    visible = [*range(33, 127), *range(161, 173), *range(174, 324)]
    (folder / "vocab.json").write_text(json.dumps({chr(c): at for at, c in enumerate(visible)}))
    (folder / "merges.txt").write_text("")
    return folder, model


@pytest.fixture(scope="module")
def expected(saved, samples):
    ids = torch.randint(51865, (1, LENGTH), generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        result = saved[1](features_of(samples), decoder_input_ids=ids)
    return ids, result.encoder_last_hidden_state, result.logits


def skip_if_software(device):
    if ts.describe(device).is_software:
        pytest.skip("a whole window is too slow on a software adapter")


def assert_near(actual, expected, share):
    """The root mean square error is within a share of the values', and no one error stands out."""
    error = to_torch(actual).float() - expected
    bound = share * expected.square().mean().sqrt()
    assert error.square().mean().sqrt() < bound
    assert error.abs().max() < 10 * bound


@pytest.mark.parametrize("bands", [80, 128])
def test_features(samples, bands, device):
    padded = torch.nn.functional.pad(torch.from_numpy(samples), (0, 480000 - len(samples)))
    # Each clip has its own floor.
    clips = torch.stack([padded, padded.flip(0) / 30])
    mel = ts.models.LogMel(bands)
    for function in mel, ts.compile(mel):
        actual = to_torch(function(to_tenslet(clips)))
        torch.testing.assert_close(actual, features_of(clips.numpy(), bands), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("dtype", "share"), [(torch.float32, 2e-5), (torch.float16, 4e-3), (torch.bfloat16, 3e-2)]
)
def test_logits_whole_and_cached(saved, samples, expected, dtype, share, device):
    skip_if_software(device)
    ids, hidden, logits = expected
    model = ts.models.Whisper.load(saved[0], dtype=tenslet_dtype(dtype))
    features = to_tenslet(features_of(samples))
    with ts.no_grad():
        assert_near(model.encode(features), hidden, share)
        assert_near(model(features, to_tenslet(ids)), logits, share)

    decoder = ts.models.Whisper.Decoder(model)
    decoder.listen(features[0])
    for count in 1, 1, 1, 123, 1, 1, 1, 1, 1:
        actual = decoder.feed(ids[0, decoder.length : decoder.length + count].tolist())
        assert_near(actual, logits[0, decoder.length - 1], share)


@pytest.mark.parametrize("timestamps", [True, False])
def test_greedy_tokens(saved, samples, timestamps, device):
    skip_if_software(device)
    folder, theirs = saved
    expected = theirs.generate(
        features_of(samples),
        task="transcribe",
        return_timestamps=timestamps,
        force_unique_generate_call=True,
    )
    actual = ts.models.load(folder).greedy_tokens(samples, timestamps=timestamps)
    assert actual == expected[0].tolist()


def test_int8(saved, samples, expected, cpu):
    ids, _, logits = expected
    model = ts.models.Whisper.load(saved[0], dtype=ts.int8)
    assert model.state_dict()["decoder.embed_tokens.weight"].dtype == ts.uint8
    features = to_tenslet(features_of(samples))
    with ts.no_grad():
        assert_near(model(features, to_tenslet(ids)), logits, 6e-2)
    decoder = ts.models.Whisper.Decoder(model)
    decoder.listen(features[0])
    for at in range(3):
        assert_near(decoder.feed([int(ids[0, at])]), logits[0, at], 6e-2)


def test_samples_must_be_one_channel_of_floats(saved, samples, cpu):
    model = ts.models.Transcriber.load(saved[0])
    assert model.languages == ["de", "en"]
    for bad in samples.reshape(2, -1), (samples * 32767).astype("int16"):
        with pytest.raises(ts.ArgumentError, match="one channel of float"):
            model.transcribe(bad)
    with pytest.raises(ts.ArgumentError, match="not finite"):
        model.transcribe([0.0, float("nan")])
    with pytest.raises(ts.ArgumentError, match="translate"):
        model.transcribe(samples, task="summarise")
    for silence in [], ts.zeros(16000), torch.zeros(32000, dtype=torch.float64)[::2]:
        transcript = model.transcribe(silence)
        assert (transcript.text, transcript.language, transcript.segments) == ("", None, [])


@pytest.mark.parametrize("call", ["transcribe", "push", "finish"])
def test_ctrl_c_stops_a_transcription_within_a_window(saved, samples, call, cpu):
    model = ts.models.Transcriber.load(saved[0])
    stream = ts.models.Transcriber.Stream(model)
    stream.push(samples)
    started = ts.stats().downloads

    def interrupt_once_under_way(*_):
        if ts.stats().downloads > started:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    calls = {
        "transcribe": lambda: model.transcribe(samples),
        "push": lambda: stream.push(numpy.tile(samples, 9)),
        "finish": stream.finish,
    }
    previous = signal.signal(signal.SIGALRM, interrupt_once_under_way)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            calls[call]()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    # Each token's logits are one download.
    assert ts.stats().downloads - started < GENERATION["max_new_tokens"]


def test_samples_are_converted_as_numpy_asks(saved, cpu, monkeypatch):
    """From 2.6 on, NumPy warns about several requirements in one string."""
    require = numpy.require

    def strict(array, dtype, requirements):
        assert not isinstance(requirements, str)
        return require(array, dtype, requirements)

    monkeypatch.setattr(numpy, "require", strict)
    with warnings.catch_warnings(action="error"):
        assert ts.models.Transcriber.load(saved[0]).transcribe([0.0] * 16000).text == ""


def test_a_transcriber_refuses_an_embedding_of_another_size(saved, samples, cpu):
    transcriber = ts.models.Transcriber.load(saved[0])
    transcriber.model.decoder.embed_tokens = ts.nn.Embedding(START + 1, 384)
    with pytest.raises(ts.ArgumentError, match="51865 rows"):
        transcriber.transcribe(samples)
