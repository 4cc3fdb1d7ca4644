"""OpenAI's client drives each endpoint of one server, and gets what the other commands give."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy
import openai
import pytest
from serving import Server, run, wait_until

QUESTION = "What is a lighthouse?"
CHAT = {"model": "chat", "messages": [{"role": "user", "content": QUESTION}]}
GREEDY = {"temperature": 0, "max_tokens": 12}
TEXTS = ["A cat sleeps.", "Ёжик идёт домой.", "", "A small boat left the harbour at dawn. " * 9]


@pytest.fixture(scope="module")
def server(smollm2, minilm, cross_encoder, whisper):
    models = ["-m", f"chat={smollm2}", "-m", f"embed={minilm}", "-m", f"speech={whisper}"]
    with Server(*models, "-m", f"rank={cross_encoder}", "--dtype", "f32", key="sesame") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as opened:
        yield opened


def output_of(*arguments):
    result = run("--json", "--dtype", "f32", *arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def generate(model, *arguments):
    return output_of("generate", "-m", model, "--temperature", 0, "-n", 12, *arguments)


def test_models(client):
    listed = {model.id: model.task for model in client.models.list()}
    assert listed == {
        "chat": "generate",
        "embed": "embed",
        "speech": "transcribe",
        "rank": "rerank",
    }
    assert client.models.retrieve("chat").max_model_len == 8192
    with pytest.raises(openai.NotFoundError, match="'gpt-4' does not exist"):
        client.chat.completions.create(**CHAT | {"model": "gpt-4"})
    with pytest.raises(openai.BadRequestError, match="has the task 'embed'"):
        client.chat.completions.create(**CHAT | {"model": "embed"})
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="barley").models.list()


def test_a_greedy_chat_is_generates_alone_and_among_32_others(server, client, smollm2):
    expected = generate(smollm2, "--chat", "--prompt", QUESTION)
    alone = client.chat.completions.create(**CHAT, **GREEDY)
    assert alone.choices[0].message.content == expected["text"]
    assert alone.usage.completion_tokens == len(expected["tokens"])

    endless = {"model": "chat", "max_tokens": 8000, "ignore_eos": True}
    others = [server.send("/v1/completions", endless | {"prompt": f"{n} is"}) for n in range(32)]
    wait_until(lambda: server.metric("running") == 32)
    with client.chat.completions.stream(**CHAT, **GREEDY) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
    assert server.metric("running") >= 32
    for other in others:
        other.close()
    assert text == expected["text"]
    server.wait_until_idle()


def test_a_greedy_completion_is_generates(client, smollm2):
    prompt = "The lighthouse keeper"
    answer = client.completions.create(model="chat", prompt=prompt, logprobs=2, **GREEDY).choices[0]
    assert answer.text == generate(smollm2, "--prompt", prompt)["text"]
    assert "".join(answer.logprobs.tokens) == answer.text
    assert answer.logprobs.token_logprobs == [
        max(top.values()) for top in answer.logprobs.top_logprobs
    ]


def test_constrained_answers_validate(client):
    properties = {"has_lamp": {"type": "boolean"}, "colour": {"enum": ["red", "white"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    schema["additionalProperties"] = False
    wanted = {"type": "json_schema", "json_schema": {"name": "lighthouse", "schema": schema}}
    answer = client.chat.completions.create(
        **CHAT, response_format=wanted, n=3, seed=1, max_tokens=60
    )
    for choice in answer.choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), schema)


def test_tools_are_refused_where_the_template_has_none(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(
            **CHAT, tools=[{"type": "function", "function": {"name": "f"}}]
        )
    assert refusal.value.param == "tools"


def vectors_of(answer):
    assert [entry.index for entry in answer.data] == list(range(len(answer.data)))
    return numpy.array([entry.embedding for entry in answer.data], numpy.float32)


def test_embeddings_are_the_commands(client, minilm):
    expected = numpy.array(output_of("embed", "-m", minilm, *TEXTS)["embeddings"], numpy.float32)
    # The client asks for base64 unless it is told otherwise.
    packed = client.embeddings.create(model="embed", input=TEXTS)
    floats = client.embeddings.create(model="embed", input=TEXTS, encoding_format="float")
    numpy.testing.assert_allclose(vectors_of(packed), expected, atol=1e-6)
    numpy.testing.assert_array_equal(vectors_of(floats), vectors_of(packed))

    short = client.embeddings.create(model="embed", input=TEXTS[0], dimensions=31)
    first = expected[:1, :31]
    numpy.testing.assert_allclose(vectors_of(short), first / numpy.linalg.norm(first), atol=1e-5)
    assert short.usage.prompt_tokens == short.usage.total_tokens == 6


def test_a_text_that_is_too_long_is_cut_only_if_asked(client):
    texts = ["short", "word " * 300]
    with pytest.raises(openai.BadRequestError, match="256 tokens in its text at index 1"):
        client.embeddings.create(model="embed", input=texts)
    answer = client.embeddings.create(model="embed", input=texts, extra_body={"truncate": True})
    assert answer.usage.prompt_tokens == 3 + 256
    with pytest.raises(openai.BadRequestError, match="must be text"):
        client.embeddings.create(model="embed", input=[[1, 2]])


def test_concurrent_embeddings_share_batches(server, client):
    texts = [f"text {number}" for number in range(600)]
    batches = server.metric("batches_total", model="embed")
    with ThreadPoolExecutor(25) as pool:
        large = pool.submit(client.embeddings.create, model="embed", input=texts)
        wait_until(lambda: server.metric("batches_total", model="embed") > batches)
        small = pool.map(lambda text: server.answer("/v1/embeddings", {"input": text}), texts[::25])
        vectors = [answer["data"][0]["embedding"] for answer in small]
    numpy.testing.assert_allclose(vectors, vectors_of(large.result())[::25], atol=1e-5)
    assert server.metric("batches_total", model="embed") - batches < 2 + len(vectors)


def test_reranking_is_the_commands(client, cross_encoder):
    query, documents = (
        "Where does the cat sleep?",
        ["Rain is due.", "The cat sleeps on a mat.", "A cat."],
    )
    expected = output_of("rerank", "-m", cross_encoder, "--query", query, *documents)["documents"]

    def rerank(**fields):
        body = {"model": "rank", "query": query, "documents": documents} | fields
        return client.post("/rerank", body=body, cast_to=object)["results"]

    logits = rerank(raw_scores=True)
    assert [each["index"] for each in logits] == [1, 2, 0]
    scores = [expected[each["index"]]["score"] for each in logits]
    assert [each["relevance_score"] for each in logits] == pytest.approx(scores, abs=1e-4)
    [best] = rerank(
        top_n=1, return_documents=True, documents=[{"text": text} for text in documents]
    )
    assert best["document"] == {"text": documents[1]}
    assert best["relevance_score"] == pytest.approx(1 / (1 + numpy.exp(-scores[0])))
    with pytest.raises(openai.BadRequestError, match="512 tokens in its text at index 1"):
        rerank(documents=["short", "word " * 600])


def test_requests_to_rerank_share_batches_whatever_their_queries(server):
    def send(query, documents=("A cat sleeps on a mat.",)):
        return server.send("/v1/rerank", {"query": query, "documents": documents})

    def score(connection):
        with connection.getresponse() as response:
            return json.load(response)["results"][0]["relevance_score"]

    queries = ["Where is the cat?", "What sleeps?", "Is it raining?"]
    alone = [score(send(query)) for query in queries]
    batches = server.metric("batches_total", model="rank")
    large = send("Which?", ["A small boat left the harbour."] * 300)
    wait_until(lambda: server.metric("batches_total", model="rank") > batches)
    together = [send(query) for query in queries]
    assert [score(each) for each in together] == pytest.approx(alone, rel=1e-3)
    assert server.metric("batches_total", model="rank") - batches < 1 + len(queries)
    large.close()


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    path = tmp_path_factory.mktemp("speech") / "talk.wav"
    words = "Good morning, and thank you for coming to the meeting."
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "135", "-w", path, words], check=True)
    return path


def test_transcriptions_are_the_commands(client, whisper, talk):
    [expected] = output_of("transcribe", "-m", whisper, talk)["files"]
    assert "morning" in expected["text"]

    def transcribe(**options):
        return client.audio.transcriptions.create(model="speech", file=talk, **options)

    verbose = transcribe(response_format="verbose_json", timestamp_granularities=["segment"])
    assert (verbose.text, verbose.language) == (expected["text"], "en")
    assert verbose.duration == pytest.approx(expected["seconds"])
    assert [each.tokens for each in verbose.segments] == [s["tokens"] for s in expected["segments"]]
    assert transcribe(response_format="text", temperature=0) == expected["text"] + "\n"
    *deltas, done = transcribe(stream=True, language="en")
    assert "".join(event.delta for event in deltas) == done.text == expected["text"]
    assert "morning" in client.audio.translations.create(model="speech", file=talk).text


def test_subtitles_and_the_times_of_words(client, whisper, talk):
    def transcribe(**options):
        return client.audio.transcriptions.create(model="speech", file=talk, **options)

    for kind in ("srt", "vtt"):
        expected = run("transcribe", "-m", whisper, "--format", kind, talk).stdout
        assert "-->" in expected and transcribe(response_format=kind) == expected
    timed = transcribe(response_format="verbose_json", timestamp_granularities=["word", "segment"])
    assert " ".join(word.word for word in timed.words) == timed.text
    assert 0 <= timed.words[0].start < timed.words[-1].start < timed.duration


def test_a_long_recording_goes_a_window_at_a_time(client, talk, tmp_path):
    long = tmp_path / "long.flac"
    subprocess.run(["sox", talk, "-r", "8000", long, "pad", "0", "320", "repeat", "1"], check=True)
    options = {"language": "en", "response_format": "verbose_json"}
    answer = client.audio.transcriptions.create(model="speech", file=long, **options)
    starts = [segment.start for segment in answer.segments if "morning" in segment.text]
    assert starts == pytest.approx([0, answer.duration / 2], abs=1)


def test_concurrent_recordings_share_batches_and_keep_their_own_faults(server, client, talk):
    floats = subprocess.run(
        ["sox", talk, "-e", "float", "-t", "wav", "-"], capture_output=True
    ).stdout
    files = [talk.read_bytes()] * 7 + [floats[:-4000] + b"\xff" * 4000]

    def transcribe(file):
        return client.audio.transcriptions.create(model="speech", file=("talk.wav", file)).text

    batches = server.metric("batches_total", model="speech")
    with ThreadPoolExecutor(len(files)) as pool:
        *good, bad = [pool.submit(transcribe, file) for file in files]
    assert server.metric("batches_total", model="speech") - batches < len(files)
    assert [future.result() for future in good] == [transcribe(files[0])] * len(good)
    assert isinstance(bad.exception(), openai.BadRequestError)


def test_a_recording_that_is_cut_short_gets_a_warning(client, talk):
    half = ("talk.wav", talk.read_bytes()[:20_000])
    answer = client.audio.transcriptions.create(model="speech", file=half, language="en")
    assert answer.warning.startswith("it is cut short")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "Hello"}, "'prompt' is not supported"),
        ({"temperature": 0.5}, "'temperature' is not supported"),
        ({"language": "Klingon"}, "no language 'Klingon'"),
        ({"response_format": "diarized_json"}, "'response_format' cannot be"),
        ({"file": ("talk.wav", b"no sound")}, "'file' cannot be read"),
    ],
)
def test_a_transcription_is_refused_by_name(client, talk, options, message):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        client.audio.transcriptions.create(**{"model": "speech", "file": talk} | options)
    assert "/proc" not in refusal.value.message


def test_an_upload_cannot_name_a_file(client, talk):
    playlist = ("list.txt", f"ffconcat version 1.0\nfile '{talk}'\n".encode())
    for upload in (playlist, (str(talk), b"")):
        with pytest.raises(openai.BadRequestError, match="'file' cannot be read"):
            client.audio.transcriptions.create(model="speech", file=upload)


@pytest.mark.parametrize(
    ("boundary", "body", "message"),
    [
        ('"', b'--"--', "needs a boundary"),
        ("b" * 71, b"", "needs a boundary"),
        ("b", b"", "does not hold its boundary"),
        ("b", b"--b\r\nContent-Disposition: form-data; name=file\r\n\r\nRIFF", "is cut short"),
        ("b", b"--b\r\nContent-Type: text/plain\r\n\r\n\r\n--b--", "without a name"),
        ("b", b"--b\r\nContent-Disposition: form-data; name=a\r\n\r\n\r\n" * 66, "more than 64"),
        ('"b"; charset=utf-8', b"--b--", "'file' is required"),
        (
            "b",
            b'--b\r\ncontent-disposition: x; filename=";name=a"; name=file\r\n\r\n\r\n--b--',
            "read",
        ),
    ],
)
def test_a_bad_form(server, boundary, body, message):
    headers = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    status, answer = server.call("/v1/audio/transcriptions", body, headers)
    assert status == 400 and message in answer["error"]["message"]


def test_int8_is_what_the_command_gives(minilm):
    options = ["--dtype", "int8", "--device", "cpu"]
    with Server("-m", f"embed={minilm}", "--dtype", "int8") as running, running.openai() as opened:
        served = opened.embeddings.create(model="embed", input=TEXTS[0]).data[0].embedding
    printed = json.loads(run("embed", "--json", "-m", minilm, *options, TEXTS[0]).stdout)
    numpy.testing.assert_allclose(served, printed["embeddings"][0], rtol=0, atol=1e-6)
    exact = output_of("embed", "-m", minilm, TEXTS[0])["embeddings"][0]
    assert 0.99 < numpy.dot(served, exact) < 0.99999
