"""whisper-tiny against transformers, on speech that espeak-ng makes."""

import difflib
import importlib
import itertools
import json
import re
import shutil
import subprocess
import sys

import numpy
import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

pytestmark = pytest.mark.other_checkpoints

RATE = 16000
ENGLISH = "My family lives in a small house near the river. They gave us flowers and chocolate."
FRENCH = "Bonjour mesdames et messieurs. Merci beaucoup pour votre attention."
STORY = """
My family lives in a small house near the river. Every morning my father makes coffee and reads the
newspaper. My mother works at the hospital in the middle of the city. She usually comes home at
seven in the evening. Last summer we decided to visit our friends in the mountains. The journey was
longer than we expected. We stopped at a little restaurant and ordered something to eat. The
children wanted to play outside in the garden. After dinner everybody was tired and went to sleep
early. The next day the weather was beautiful and the sky was completely clear. We walked through
the forest for several hours. My brother found an old camera under a tree. Nobody knew how long it
had been there. We took it to the police station in the village. The officer asked us many questions
and wrote down our address. A week later we received a letter from a woman in another country. She
explained that the camera belonged to her grandfather. He was a famous teacher at the university.
The pictures were very important to the whole family. She invited us to spend the winter holiday at
her home. Of course we were happy to accept the invitation. We bought our tickets on the internet
the same afternoon. My sister started to learn the language from a book. It was difficult at the
beginning, but she never gave up. When we finally arrived, many people were waiting at the airport.
They gave us flowers and chocolate. I will always remember that wonderful experience. Now we write
to each other every month. Next year they are going to stay with us for two weeks. We have already
painted the kitchen and cleaned all the windows. My father says that good things often begin with a
simple accident. I think that he is probably right.
"""


@pytest.fixture(scope="module")
def ts(build):
    sys.path.append(str(build / "python"))
    return importlib.import_module("tenslet")


@pytest.fixture(scope="module")
def whisper():
    patterns = ["*.json", "merges.txt", "model.safetensors"]
    return snapshot_download("openai/whisper-tiny", allow_patterns=patterns)


@pytest.fixture(scope="module")
def brief_whisper(whisper, tmp_path_factory):
    """The same weights with a window of six seconds, which a software adapter has time for."""
    folder = tmp_path_factory.mktemp("brief")
    shutil.copytree(whisper, folder, dirs_exist_ok=True)
    weights = load_file(folder / "model.safetensors")
    name = "model.encoder.embed_positions.weight"
    save_file(weights | {name: weights[name][:300]}, folder / "model.safetensors")
    for file, changes in [
        ("config.json", {"max_source_positions": 300}),
        ("preprocessor_config.json", {"chunk_length": 6, "n_samples": 96000, "nb_max_frames": 600}),
    ]:
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return folder


def speak(text, voice="en-us"):
    """A WAV file at 22,050 Hz."""
    command = ["espeak-ng", "-v", voice, "-s", "135", "--stdout", " ".join(text.split())]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def convert(wav, *output):
    command = ["sox", "-R", "-V1", "-t", "wav", "-", *output]
    return subprocess.run(command, input=wav, stdout=subprocess.PIPE, check=True).stdout


def samples_of(wav):
    return numpy.frombuffer(convert(wav, "-t", "f32", "-r", str(RATE), "-"), numpy.float32)


def reference(folder, samples, **options):
    """The features, the greedy tokens, and the logits after each of them."""
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    features = extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    model = WhisperForConditionalGeneration.from_pretrained(folder)
    ids = model.generate(features, force_unique_generate_call=True, **options)
    with torch.no_grad():
        return features, ids, model(features, decoder_input_ids=ids).logits


def words_of(text):
    return re.findall(r"[\w']+", text.lower())


def test_features_logits_and_tokens(ts, whisper, brief_whisper, device):
    is_software = ts.describe(device).is_software
    folder = brief_whisper if is_software else whisper
    samples = samples_of(speak("My family lives in a small house." if is_software else ENGLISH))
    features, ids, logits = reference(folder, samples, return_timestamps=not is_software)

    padded = numpy.pad(samples, (0, 160 * features.shape[-1] - len(samples)))
    ours = ts.models.LogMel(device=device)(ts.tensor(padded[None], device=device))
    numpy.testing.assert_allclose(ours.numpy(), features, rtol=0, atol=1e-3)
    model = ts.models.Whisper.load(folder, device=device)
    with ts.no_grad():
        actual = model(ours, ts.tensor(ids.numpy(), device=device))
    numpy.testing.assert_allclose(actual.numpy(), logits, rtol=0, atol=2e-3)
    transcriber = ts.models.load(folder, device=device)
    assert transcriber.greedy_tokens(samples, timestamps=not is_software) == ids[0].tolist()


@pytest.mark.parametrize("task", ["transcribe", "translate"])
def test_another_language_is_detected(ts, whisper, task):
    samples = samples_of(speak(FRENCH, "fr"))
    _, ids, _ = reference(whisper, samples, task=task, return_timestamps=False)
    model = ts.models.load(whisper)
    assert model.greedy_tokens(samples, task=task, timestamps=False) == ids[0].tolist()
    transcript = model.transcribe(samples, task=task, timestamps=False)
    assert transcript.language == "fr"
    text = AutoTokenizer.from_pretrained(whisper).decode(ids[0], skip_special_tokens=True)
    assert transcript.text == text.strip()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_gives_the_same_words(ts, whisper, dtype):
    model = ts.models.load(whisper, dtype=ts.DType[dtype])
    assert words_of(model.transcribe(samples_of(speak(ENGLISH))).text) == words_of(ENGLISH)


def noise_of(colour, seconds, decibels):
    """At that root mean square, against full scale."""
    command = f"sox -R -n -r {RATE} -t f32 - synth {seconds} {colour}noise vol 0.5".split()
    noise = numpy.frombuffer(subprocess.check_output(command), numpy.float32)
    return noise * 10 ** (decibels / 20) / noise.std()


@pytest.mark.parametrize("colour", ["white", "pink", "brown"])
def test_steady_noise_has_no_text(ts, whisper, colour):
    model = ts.models.load(whisper)
    for seconds, decibels in itertools.product([2, 45], [-55, -40, -15]):
        assert model.transcribe(noise_of(colour, seconds, decibels)).segments == []


def test_without_voice_activity_detection_the_model_gets_the_noise(ts, whisper):
    assert ts.models.load(whisper).transcribe(noise_of("pink", 10, -55), vad=False).text


@pytest.mark.parametrize(("speech", "noise"), [(-55, -75), (-45, -55), (-20, -30)])
def test_quiet_speech_and_speech_in_noise_are_transcribed(ts, whisper, speech, noise):
    samples = samples_of(speak("My family lives in a small house near the river."))
    mixed = noise_of("white", 20, noise)
    mixed[9 * RATE :][: len(samples)] += samples * 10 ** (speech / 20) / samples.std()
    transcript = ts.models.load(whisper).transcribe(mixed, language="en")
    assert words_of(transcript.text)[:3] == ["my", "family", "lives"]
    assert words_of(transcript.text)[-1] == "river"


@pytest.mark.parametrize("timestamps", [True, False])
def test_a_segment_starts_with_its_speech_after_any_pause(ts, whisper, timestamps):
    sentences = {
        "My family lives in a small house near the river.": 15,
        "They gave us flowers and chocolate.": 3,
        "We walked through the forest for several hours.": 9,
        "The pictures were very important to the whole family.": 41,
    }
    samples, starts = numpy.zeros(0), []
    for sentence, pause in sentences.items():
        starts.append(len(samples) / RATE + pause)
        samples = numpy.hstack([samples, numpy.zeros(pause * RATE), samples_of(speak(sentence))])
    samples += noise_of("pink", 100, -55)[: len(samples)]
    segments = ts.models.load(whisper).transcribe(samples, timestamps=timestamps).segments
    assert [words_of(each.text)[0] for each in segments] == ["my", "they", "we", "the"]
    assert [segment.start for segment in segments] == pytest.approx(starts, abs=1)


def test_an_opening_of_music_does_not_decide_the_language(ts, whisper):
    command = f"sox -R -n -r {RATE} -t f32 - synth 0.5 pluck C3 vol 0.3 repeat 69".split()
    music = numpy.frombuffer(subprocess.check_output(command), numpy.float32)
    transcript = ts.models.load(whisper).transcribe(
        numpy.hstack([music, samples_of(speak(FRENCH, "fr"))])
    )
    assert transcript.language == "fr"
    assert "bonjour" in words_of(transcript.text)


def test_every_name_that_transformers_has_for_a_language(ts, whisper):
    model = ts.models.load(whisper)
    for name, code in TO_LANGUAGE_CODE.items():
        if code in model.languages:
            assert ts.models.Transcriber.Stream(model, language=name).language == code


def test_floats_on_the_scale_of_integers_give_the_same_words(ts, whisper):
    transcript = ts.models.load(whisper).transcribe(32768 * samples_of(speak(ENGLISH)))
    assert words_of(transcript.text) == words_of(ENGLISH)


def test_the_command_transcribes_a_stereo_file(tenslet, whisper, tmp_path):
    convert(speak(ENGLISH), "-r", "44100", "-c", "2", tmp_path / "talk.ogg")
    (reply,) = tenslet("transcribe", "--model", whisper, tmp_path / "talk.ogg")["files"]
    assert (reply["language"], words_of(reply["text"])) == ("en", words_of(ENGLISH))


def test_a_stereo_file_with_one_channel_inverted_gives_its_words(ts, tenslet, whisper, tmp_path):
    path = tmp_path / "talk.flac"
    convert(speak(ENGLISH), "-r", "44100", path, "remix", "1", "1i")
    (reply,) = tenslet("transcribe", "--model", whisper, path)["files"]
    assert (reply["language"], words_of(reply["text"])) == ("en", words_of(ENGLISH))
    assert ts.models.load(whisper).transcribe(path).text == reply["text"]


def test_a_file_that_is_cut_short_gives_its_text_and_a_warning(ts, whisper, tmp_path):
    path = tmp_path / "talk.wav"
    convert(speak(ENGLISH), "-r", str(RATE), path)
    path.write_bytes(path.read_bytes()[: 44 + 2 * 3 * RATE])
    with pytest.warns(UserWarning, match="talk.wav: it is cut short, and ends at 3.0 seconds"):
        assert ts.models.load(whisper).transcribe(path).text.endswith("house near the river.")


def test_two_minutes_lose_no_words_at_the_edges(ts, whisper):
    samples = samples_of(speak(STORY))
    assert len(samples) > 120 * RATE
    stream = ts.models.Transcriber.Stream(ts.models.load(whisper))
    pieces = [stream.push(samples[at : at + RATE]) for at in range(0, len(samples), RATE)]
    windows = [*filter(None, pieces), stream.finish()]
    assert len(windows) >= 5
    assert windows[-1][-1].end == pytest.approx(len(samples) / RATE, abs=1.5)

    # The model mishears a few words of this voice anywhere. But the two words that meet at each
    # edge must both be right, and be neighbours in the story.
    texts = [words_of("".join(segment.text for segment in window)) for window in windows]
    heard = [word for text in texts for word in text]
    matcher = difflib.SequenceMatcher(None, heard, words_of(STORY), autojunk=False)
    for edge in itertools.accumulate(map(len, texts[:-1])):
        runs = matcher.get_matching_blocks()
        assert any(run.a < edge < run.a + run.size for run in runs), heard[edge - 3 : edge + 3]
    assert matcher.ratio() > 0.9


def test_batches_give_the_text_of_a_stream(ts, whisper, device):
    if ts.describe(device).is_software:
        pytest.skip("whole windows are too slow on a software adapter")
    recordings = [samples_of(speak(STORY[:700])), samples_of(speak(FRENCH, "fr"))]
    model = ts.models.load(whisper, device=device)
    for samples, transcript in zip(recordings, model.transcribe_many(recordings), strict=True):
        stream = ts.models.Transcriber.Stream(model)
        assert transcript.segments == stream.push(samples) + stream.finish()
        assert transcript.language == stream.language


def test_word_timestamps_are_transformers(ts, whisper):
    samples = samples_of(speak(ENGLISH))
    extractor = WhisperFeatureExtractor.from_pretrained(whisper)
    inputs = extractor(samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
    theirs = WhisperForConditionalGeneration.from_pretrained(whisper, attn_implementation="eager")
    result = theirs.generate(
        **inputs, return_token_timestamps=True, force_unique_generate_call=True
    )
    tokens, ends = result["sequences"][0, 4:-1].tolist(), result["token_timestamps"][0, 4:-1]
    pieces = AutoTokenizer.from_pretrained(whisper).batch_decode([[token] for token in tokens])
    # A token's time there is its end, and so the start of the word that follows it.
    starts = [ends[at - 1].item() for at in range(1, len(tokens)) if pieces[at].startswith(" ")]

    options = {"timestamps": False, "vad": False, "word_timestamps": True}
    (segment,) = ts.models.load(whisper).transcribe(samples, **options).segments
    assert segment.tokens == tokens
    assert [word.text.strip() for word in segment.words] == "".join(pieces).split()
    # transformers aligns no token with the first word, so that one ends at zero there.
    assert [word.start for word in segment.words[2:]] == pytest.approx(starts[1:], abs=0.041)


def test_a_word_starts_with_its_sound_after_a_pause(ts, whisper):
    phrases = ["My family lives in a small house.", "They gave us flowers.", "We walked for hours."]
    samples, starts = numpy.zeros(0), []
    for phrase, pause in zip(phrases, [4, 1.5, 40], strict=True):
        starts.append(len(samples) / RATE + pause)
        samples = numpy.hstack([samples, numpy.zeros(int(pause * RATE)), samples_of(speak(phrase))])
    segments = ts.models.load(whisper).transcribe(samples, word_timestamps=True).segments
    words = {word.text.strip(): word for segment in segments for word in segment.words}
    assert [words[each].start for each in ("My", "They", "We")] == pytest.approx(starts, abs=0.2)
    assert max(word.end - word.start for word in words.values()) < 1.2


def test_a_language_without_spaces_is_split_between_characters(ts, whisper):
    samples = samples_of(speak("ni3 hao3, wo3 shi4 zhong1 guo2 ren2. xie4 xie4 da4 jia1.", "cmn"))
    transcript = ts.models.load(whisper).transcribe(samples, language="zh", word_timestamps=True)
    words = [word.text for segment in transcript.segments for word in segment.words]
    assert "".join(words).strip() == transcript.text
    assert len(words) > 3 and all(word.strip()[0].isalnum() for word in words), words
