"""The configurations of Whisper's other checkpoints, small and random, against transformers.

Each keeps its vocabulary, special tokens and mel bands, and the proportion of its layers.
"""

import itertools
import json
import string

import numpy
import pytest
import tenslet as ts
import torch
from parity import to_tenslet, to_torch

transformers = pytest.importorskip("transformers")

RATE, SECONDS, POSITIONS, TOKENS = 16000, 2, 100, 10
V3 = {"vocab_size": 51866, "num_mel_bins": 128}
VARIANTS = {
    "large-v3": V3 | {"encoder_layers": 3, "decoder_layers": 3},
    "large-v3-turbo": V3 | {"encoder_layers": 4, "decoder_layers": 2},
    "distil-large-v3": V3 | {"encoder_layers": 4, "decoder_layers": 1},
    "distil-small.en": {"vocab_size": 51864, "encoder_layers": 3, "decoder_layers": 1},
    "tiny.en": {"vocab_size": 51864, "encoder_layers": 2, "decoder_layers": 2},
}


def generation_config(sizes):
    """Cantonese, the hundredth language, moves every later token up by one."""
    no_timestamps = sizes["vocab_size"] - 1502
    is_english = sizes["vocab_size"] == 51864
    end = 50256 if is_english else 50257
    config = {
        "decoder_start_token_id": end + 1,
        "eos_token_id": end,
        "pad_token_id": end,
        "no_timestamps_token_id": no_timestamps,
        "max_initial_timestamp_index": 50,
        "max_new_tokens": TOKENS,
        "begin_suppress_tokens": [220, end],
        "alignment_heads": [[0, 1], [sizes["decoder_layers"] - 1, 0]],
        "is_multilingual": not is_english,
    }
    if is_english:
        return config | {"forced_decoder_ids": [[1, no_timestamps]]}
    return config | {
        "lang_to_id": {"<|en|>": 50259, "<|de|>": 50261, "<|yue|>": 50358},
        "task_to_id": {"translate": 50359, "transcribe": 50360},
        "forced_decoder_ids": [[1, None], [2, 50360]],
    }


def write_tokenizer(folder, count):
    """The first `count` tokens are letters, and about half of them start a word."""
    letters = ["Ġ", *string.ascii_letters]
    longer = (
        "".join(word)
        for rest in (1, 2)
        for word in itertools.product(letters, *[string.ascii_letters] * rest)
    )
    # The other bytes come last, and are suppressed.
    visible = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    tokens = [*letters, *itertools.islice(longer, count - len(letters))]
    tokens += [byte for byte in visible if byte not in letters]
    merges = [f"{token[0]} {token[1:]}" for token in tokens if len(token) > 1]
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("\n".join(merges), encoding="utf-8")


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    sizes = VARIANTS[request.param]
    generation = generation_config(sizes)
    widths = {"d_model": 32, "max_source_positions": POSITIONS, "max_target_positions": 32}
    for stack in "encoder", "decoder":
        widths |= {f"{stack}_attention_heads": 2, f"{stack}_ffn_dim": 48}
    torch.manual_seed(0)
    config = transformers.WhisperConfig(**sizes, **widths, attn_implementation="eager")
    model = transformers.WhisperForConditionalGeneration(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.25 * torch.randn_like(parameter)
        # A timestamp then comes only where the rules ask for one.
        model.proj_out.weight[-1501:] *= 0.1
    model.save_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor(config.num_mel_bins, chunk_length=SECONDS)
    extractor.save_pretrained(folder)
    # What is left is the text that the tokenizer has, and the timestamps within a window.
    first_time = generation["no_timestamps_token_id"] + 1
    write_tokenizer(folder, 5000)
    generation["suppress_tokens"] = [
        *range(5000, first_time),
        *range(first_time + POSITIONS + 1, config.vocab_size),
    ]
    (folder / "generation_config.json").write_text(json.dumps(generation))
    model.generation_config = transformers.GenerationConfig(**generation)

    def features_of(samples):
        return extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features

    return folder, model, features_of


def clip(seed, seconds=SECONDS):
    random = numpy.random.default_rng(seed)
    time = numpy.arange(int(seconds * RATE)) / RATE
    tone = numpy.sin(random.uniform(500, 9000) * time**2) * numpy.sin(random.uniform(3, 20) * time)
    return (0.3 * tone + random.normal(0, 10.0 ** -(1 + seed % 4), time.shape)).astype("float32")


def task_of(model):
    return {"task": "transcribe"} if model.generation_config.is_multilingual else {}


def test_logits(variant, device):
    folder, theirs, features_of = variant
    ids = torch.randint(theirs.config.vocab_size, (1, 9), generator=torch.manual_seed(1))
    features = ts.models.LogMel(theirs.config.num_mel_bins)(ts.tensor(clip(0)[None]))
    with torch.no_grad(), ts.no_grad():
        expected = theirs(features_of(clip(0)), decoder_input_ids=ids).logits
        actual = to_torch(ts.models.Whisper.load(folder)(features, to_tenslet(ids)))
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("timestamps", [True, False])
def test_greedy_tokens(variant, timestamps, device):
    folder, theirs, features_of = variant
    ours = ts.models.load(folder)
    extra_language = [{"language": "cantonese", "task": "translate"}] if task_of(theirs) else []
    for options in task_of(theirs), *extra_language:
        expected = theirs.generate(
            features_of(clip(0)),
            return_timestamps=timestamps,
            force_unique_generate_call=True,
            **options,
        )
        assert ours.greedy_tokens(clip(0), timestamps=timestamps, **options) == expected[0].tolist()


def test_a_batch_of_recordings_gives_each_its_own_tokens_and_words(variant, device):
    folder, theirs, features_of = variant
    # More than one batch of the encoder on a GPU, and more than the slots elsewhere.
    clips = [clip(seed, 1.2 + seed % 3 * 0.4) for seed in range(11)]
    transcripts = ts.models.load(folder).transcribe_many(
        clips, timestamps=False, vad=False, word_timestamps=True
    )
    batch = theirs.generate(
        features_of(clips),
        return_timestamps=False,
        force_unique_generate_call=True,
        **task_of(theirs),
    )
    assert len({tuple(ids) for ids in batch.tolist()}) > 1
    for samples, ids, transcript in zip(clips, batch, transcripts, strict=True):
        (segment,) = transcript.segments
        assert segment.tokens == ids[-TOKENS:].tolist()
        times = token_times(theirs, features_of(samples), ids, len(samples) // 160)
        assert {round(word.start, 2) for word in segment.words} <= set(times)
        assert segment.words[-1].end == pytest.approx(times[-1])
        assert "".join(word.text for word in segment.words) == segment.text


def token_times(model, features, ids, frames):
    """transformers' alignment, from the row that foretells the first token of the text."""
    with torch.no_grad():
        attentions = model(features, decoder_input_ids=ids[None], output_attentions=True)
    outputs = transformers.generation.GenerateEncoderDecoderOutput(
        sequences=ids[None], cross_attentions=(attentions.cross_attentions,)
    )
    first = len(ids) - TOKENS - 1
    times = model._extract_token_timestamps(
        outputs, model.generation_config.alignment_heads, num_frames=frames, num_input_ids=first
    )
    return [round(time, 2) for time in times[0, first:-1].tolist()]


def test_a_bad_recording_is_returned_as_its_error(variant, tmp_path, cpu):
    model = ts.models.load(variant[0])
    updates = []
    recordings = [clip(0, 5), tmp_path / "absent.wav", [0.0, float("inf")], clip(1)]
    first, absent, infinite, last = model.transcribe_many(
        recordings, timestamps=False, on_update=updates.append
    )
    assert isinstance(absent, ts.Error) and "absent.wav" in str(absent)
    assert isinstance(infinite, ts.ArgumentError) and "not finite" in str(infinite)
    assert last.segments == model.transcribe(clip(1), timestamps=False).segments
    assert [update.recording for update in updates if update.is_last] == [0, 1, 2, 3]
    streamed = [each for update in updates if update.recording == 0 for each in update.segments]
    assert streamed == first.segments != []
    with pytest.raises(ts.ArgumentError, match="one path"):
        model.transcribe_many("talk.wav")
    with pytest.raises(ZeroDivisionError):
        model.transcribe_many([clip(0, 30)] * 3, on_update=lambda _: 1 / 0)
