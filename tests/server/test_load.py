"""Many clients at once. With TENSLET_THOROUGH, the soak has 10,000 requests."""

import json
import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving import BUILD, Server, events_of, run, wait_until
from tiny_models import random_model

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
REQUESTS = 10_000 if os.environ.get("TENSLET_THOROUGH") else 600
#: Of resident memory, from the end of the soak's first fifth.
MOST_GROWTH = 24 << 20


def text_of(stream):
    *events, done = events_of(stream)
    assert done == "[DONE]"
    return "".join(event["choices"][0]["text"] for event in events)


def logit_of(server, query):
    body = {"query": query, "documents": ["a"], "raw_scores": True}
    return server.answer("/v1/rerank", body)["results"][0]["relevance_score"]


def test_256_streams_share_their_steps(tiny):
    body = {"prompt": "a", "max_tokens": 40, "temperature": 0, "ignore_eos": True}
    with Server("-m", tiny, "--max-sequences", 256) as server:
        expected = server.answer(TEXT, body)["choices"][0]["text"]
        # These hold all the places until the streams are waiting.
        holders = [server.send(TEXT, body | {"max_tokens": 200_000, "n": 128}) for _ in range(2)]
        wait_until(lambda: server.metric("running") == 256)
        streams = [server.send(TEXT, body | {"stream": True}) for _ in range(256)]
        wait_until(lambda: server.metric("waiting") == 256)
        steps = server.metric("steps_total")
        for holder in holders:
            holder.close()
        assert [text_of(stream.getresponse()) for stream in streams] == [expected] * 256
        assert server.metric("steps_total") - steps < 256 * 40 / 8
        server.wait_until_idle()


def test_a_stream_goes_on_while_a_long_prompt_is_read(tiny):
    body = {"prompt": "a", "max_tokens": 200_000, "ignore_eos": True, "stream": True}
    with Server("-m", tiny) as server, server.open(TEXT, body) as stream:
        events = events_of(stream)
        next(events)
        long = server.send(TEXT, {"prompt": "ab" * 100_000, "max_tokens": 1})
        wait_until(lambda: server.metric("running") == 2)
        for _ in range(int(server.metric("generated_tokens_total")) + 10):
            next(events)
        assert server.metric("running") == 2
        long.close()


def test_a_gpu_gives_the_cpus_answer(tiny):
    devices = [entry["device"] for entry in json.loads(run("devices", "--json").stdout)["devices"]]
    if len(devices) == 1:
        pytest.skip("there is no GPU")
    body = {"prompt": ["One", "Two", "Three"], "temperature": 0}
    answers = []
    for device in devices:
        with Server("-m", tiny, "--max-sequences", 2, device=device) as server:
            answers.append(server.answer(TEXT, body)["choices"])
    assert all(answer == answers[0] for answer in answers)


@pytest.mark.skipif(not (BUILD / "fake-cuda").is_dir(), reason="needs the CUDA driver's double")
def test_caches_share_a_cuda_device_and_bound_the_context(tiny_embedder, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "fake-cuda"))
    config = json.loads((random_model(tmp_path) / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1 << 30}))

    def contexts(*others):
        with Server("-m", f"a={tmp_path}", *others, "--no-warm-up", device="cuda") as server:
            models = [each for each in server.answer("/v1/models")["data"] if each["chat"]]
            sizes = [each["max_model_len"] for each in models]
            assert sum(sizes) == 64 * server.metric("kv_cache_pages")
            status, answer = server.call(
                TEXT, {"model": "a", "prompt": "a", "max_tokens": sizes[0]}
            )
            assert (status, answer["error"]["code"]) == (400, "context_length_exceeded")
            return sizes

    [whole] = contexts()
    assert contexts("-m", tiny_embedder) == pytest.approx([whole * 3 / 4], rel=0.01)
    assert contexts("-m", f"b={tmp_path}") == pytest.approx([whole / 2] * 2, rel=0.15)


class Soak:
    """Each method is a kind of request, and checks its answer."""

    def __init__(self, server):
        self.server = server
        words = random.Random(0)
        self.bodies = [
            {
                "prompt": "".join(words.choices("abcdef ", k=words.randrange(1, 130))),
                "max_tokens": words.randrange(1, 80),
                "temperature": 0,
            }
            for _ in range(24)
        ]
        self.texts = [server.answer(TEXT, body)["choices"][0]["text"] for body in self.bodies]
        self.vector = self.embedding()
        self.logits = [logit_of(server, str(at)) for at in range(24)]

    def embedding(self):
        return self.server.answer("/v1/embeddings", {"input": "a"})["data"][0]["embedding"]

    def whole(self, at):
        choices = self.server.answer(TEXT, self.bodies[at] | {"n": 2})["choices"]
        assert [choice["text"] for choice in choices] == [self.texts[at]] * 2

    def streamed(self, at):
        with self.server.open(TEXT, self.bodies[at] | {"stream": True}) as stream:
            assert text_of(stream) == self.texts[at]

    def stopped(self, at):
        stop = self.texts[at][-2:] or "x"
        [choice] = self.server.answer(TEXT, self.bodies[at] | {"stop": stop})["choices"]
        assert choice["text"] == self.texts[at].split(stop)[0]

    def constrained(self, at):
        wanted = {"type": "json_schema", "json_schema": {"schema": {"enum": [f"{at}a", f"{at}b"]}}}
        body = {"messages": [{"role": "user", "content": "Pick"}], "response_format": wanted}
        [choice] = self.server.answer(CHAT, body | {"presence_penalty": 1})["choices"]
        assert json.loads(choice["message"]["content"])[:-1] == str(at)

    def embedded(self, _):
        assert self.embedding() == pytest.approx(self.vector, abs=1e-5)

    def reranked(self, at):
        assert logit_of(self.server, str(at)) == pytest.approx(self.logits[at], abs=1e-5)

    def left_at_once(self, at):
        self.server.send(TEXT, self.bodies[at]).close()

    def left_midway(self, at):
        body = self.bodies[at] | {"stream": True, "max_tokens": 200, "ignore_eos": True}
        with self.server.open(TEXT, body) as stream:
            assert next(events_of(stream))["choices"]

    def left_while_sending(self, _):
        self.server.send(TEXT, b"{", {"Content-Length": "100"}).close()

    def malformed(self, at):
        body = json.dumps(self.bodies[at]).encode()
        assert self.server.call(TEXT, body[: 2 * at])[0] == 400

    def too_long(self, at):
        status, answer = self.server.call(TEXT, self.bodies[at] | {"max_tokens": 1000})
        assert (status, answer["error"]["code"]) == (400, "context_length_exceeded")


def resources_of(server):
    """Its resident bytes, threads and open files, once no client is left."""
    server.wait_until_idle()
    wait_until(lambda: server.metric("connections") == 1)
    process = Path(f"/proc/{server.process.pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (process / "status").read_text()))
    return int(status["VmRSS"]) << 10, int(status["Threads"]), len(os.listdir(process / "fd"))


def test_a_soak_loses_no_answer_no_page_and_no_memory(tiny, tiny_embedder, tiny_reranker):
    models = ["-m", tiny, "-m", tiny_embedder, "-m", tiny_reranker]
    with Server(*models, "--cache-tokens", 512) as server:
        soak, draws = Soak(server), random.Random(1)
        kinds = [soak.whole, soak.streamed, soak.stopped, soak.constrained, soak.embedded]
        kinds += [soak.left_at_once, soak.left_midway, soak.left_while_sending]
        kinds += [soak.reranked, soak.malformed, soak.too_long]
        resources, counts = [], Counter()
        with ThreadPoolExecutor(24) as pool:
            for _ in range(5):
                chosen = draws.choices(kinds, k=REQUESTS // 5)
                counts.update(kind.__name__ for kind in chosen)
                for future in [pool.submit(kind, draws.randrange(24)) for kind in chosen]:
                    future.result()
                resources.append(resources_of(server))

        print(resources, counts, "preemptions:", server.metric("preemptions_total"))
        (memory, threads, files), last = resources[0], resources[-1]
        # The connection that asked for the metrics may not yet be gone.
        assert last[1] <= threads + 2 and last[2] <= files + 2
        # TSan keeps a history of its own.
        has_tsan = "libtsan" in Path(f"/proc/{server.process.pid}/maps").read_text()
        assert has_tsan or last[0] - memory < MOST_GROWTH
        assert server.metric("preemptions_total") > 0 and server.metric("kv_cache_pages") == 8
        assert (
            server.metric("requests_total", status=400) == counts["malformed"] + counts["too_long"]
        )
        assert not re.search("status=5", server.log())
