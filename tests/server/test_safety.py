"""Who may call the server, its limits, and how it stops."""

import contextlib
import gzip
import http.client
import json
import re
import signal
import socket

import pytest
from serving import Server, environment, events_of, run, wait_until

TEXT = "/v1/completions"
BRIEF = {"prompt": "a", "max_tokens": 2}
ENDLESS = {"prompt": "a", "max_tokens": 260_000, "ignore_eos": True}
HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@pytest.fixture(scope="module")
def server(tiny):
    with Server("-m", f"tiny={tiny}", "--allow-host", "Models.Internal") as running:
        yield running
        running.answer(TEXT, BRIEF)


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def status_of(server, request):
    with server.connect() as connection:
        connection.sendall(request)
        with response_on(connection) as response:
            return response.status


def is_closed(connection):
    try:
        return connection.recv(1) == b""
    except ConnectionError:
        return True


@pytest.mark.parametrize(
    ("arguments", "key", "message"),
    [
        (["--host", "0.0.0.0"], None, "needs an API key"),
        (["--host", "::"], None, "needs an API key"),
        (["--host", "models.internal"], None, "an IP address"),
        (["--no-api-key"], "sesame", "there is an API key"),
        ([], "open sesame", "one word"),
        (["--port", "65536"], None, "a port from 0 to 65535"),
        (["--allow-host", "a:80"], None, "without a port"),
        (["-m", "absent"], None, "a name of its own"),
    ],
)
def test_it_refuses_to_start_before_it_loads_a_model(arguments, key, message):
    result = run("serve", "-m", "absent", *arguments, env=environment(key))
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("option", ["--max-sequences", "--cache-tokens", "--step-tokens"])
def test_an_option_that_no_model_would_follow_is_refused(tiny_embedder, option):
    result = run("serve", "--port", 0, "-m", tiny_embedder, option, 256)
    assert result.returncode == 2 and option in result.stderr


def test_a_file_without_a_key_is_no_way_to_have_none(tmp_path):
    (tmp_path / "key").write_text(" \n")
    result = run("serve", "-m", "absent", "--api-key-file", tmp_path / "key")
    assert result.returncode == 1 and f"{tmp_path}/key" in result.stderr


def test_it_listens_on_loopback_and_says_if_the_port_is_taken(server):
    assert server.address[0] == "127.0.0.1"
    result = run("serve", "-m", "absent", "--port", server.address[1])
    assert result.returncode == 1 and "Address already in use" in result.stderr


def test_a_key_guards_all_but_the_page_and_the_health_check(tiny, tmp_path):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsesame \r\n\r\n")
    with Server("-m", tiny, "--api-key-file", tmp_path / "key") as server:
        for path, body in ((TEXT, BRIEF), ("/v1/models", None), ("/metrics", None), ("/x", None)):
            for wrong in ("", "Bearer", "Bearer sesam", "Bearer sesame1", "Basic sesame"):
                status, answer = server.call(path, body, {"Authorization": wrong})
                assert (status, answer["error"]["code"]) == (401, "invalid_api_key")
        server.answer(TEXT, BRIEF, {"Authorization": "bearer sesame"})
        assert server.answer("/health") == {"status": "ok"}
        with server.open("/") as page:
            assert page.status == 200
        assert "sesame" not in server.log()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "LOCALHOST:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "models.internal:1", "Origin": "https://models.internal:1"}, 200),
        ({"Origin": "https://models.internal"}, 200),
        ({"Host": "rebound.example:1", "Origin": "http://rebound.example:1"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
    ],
)
def test_only_its_own_origin_may_call_it(server, headers, status):
    with server.open(TEXT, BRIEF, headers) as response:
        assert response.status == status
        assert not any(name.lower().startswith("access-control") for name in response.headers)


def test_the_page_may_run_only_its_own_script(server):
    with server.open("/", headers={"Sec-Fetch-Site": "cross-site"}) as page:
        policy = page.headers["Content-Security-Policy"]
        assert page.status == 200 and page.headers.get_content_type() == "text/html"
    assert policy.startswith("default-src 'none'; script-src 'sha256-") and "unsafe" not in policy
    assert server.call("/", headers={"Host": "rebound.example"})[0] == 403


def test_no_request_names_a_file_or_a_model_to_load(server, tiny):
    assert server.call(TEXT, BRIEF | {"model": str(tiny)})[0] == 404
    assert server.call(f"/../..{tiny}/config.json")[0] == 404
    assert server.call(TEXT)[0] == 405


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "is not JSON"),
        (b'{"prompt": "a"} x', "is not JSON"),
        (b'{"prompt": "a"}\0x', "is not JSON"),
        (b'{"prompt": "\xff"}', "is not JSON in UTF-8"),
        (b'{"prompt": "\\ud800"}', "is not JSON"),
        (b'{"temperature": 1e999}', "is not JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"prompt": "a", "prompt": "b"}', "'prompt' twice"),
        (b"[" * 1_000_000, "nested more than 80 deep"),
        (b"[" + b"0," * 1_000_001, "more than 1000000 values"),
        (json.dumps(BRIEF | dict.fromkeys(range(300_000), 0)).encode(), "'0' is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body(server, body, message):
    status, answer = server.call(TEXT, body)
    assert status == 400 and message in answer["error"]["message"]


def test_a_compressed_body_is_refused_as_such(server):
    body = gzip.compress(json.dumps(BRIEF).encode())
    status, answer = server.call(TEXT, body, {"Content-Encoding": "gzip"})
    assert status == 415 and "Content-Encoding" in answer["error"]["message"]


def chunked(*pieces):
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (*pieces, b""))
    return HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + body


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (chunked(b'\xef\xbb\xbf{"prompt"', b': "a"}'), 200),
        (chunked(*[b" " * (1 << 20)] * 9), 413),
        (HEAD + b"Content-Length: 8388609\r\n\r\n", 413),
        (HEAD + b"Content-Length: 8388609\r\nExpect: 100-continue\r\n\r\n", 413),
        (HEAD + b"Content-Length: -1\r\n\r\n", 400),
        (HEAD + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400),
        (HEAD + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (HEAD + b"Transfer-Encoding: gzip\r\n\r\n", 400),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (HEAD + b"Host: other.example\r\n\r\n", 403),
        (HEAD + b"Padding: " + b"x" * 33_000 + b"\r\n\r\n", 431),
        (b"GET /health HTTP/1.1\r\n\r\n", 400),
        (b"GET /health HTTP/1.0\r\n\r\n", 200),
        (b"HEAD /health HTTP/1.1\r\nHost: localhost\r\n\r\n", 200),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_the_framing_of_a_request(server, request_bytes, status):
    assert status_of(server, request_bytes) == status


def test_headers_around_the_limit_cost_only_their_own_connection(server):
    for name, unit in ((b"Padding", b"xxxxx"), (b"Cookie", b"a=b; "), (b"A", b"\r\nA:b")):
        for count in (*range(200, 700, 3), *range(6400, 6600)):
            # libmicrohttpd may have no room left for its response.
            with contextlib.suppress(ConnectionError):
                head = HEAD + name + b": " + unit * count + b"\r\nContent-Length: 2\r\n\r\n"
                assert status_of(server, head + b"{}") in (400, 431, 500)
    server.answer(TEXT, BRIEF)


def test_large_bodies_cannot_fill_memory_or_keep_small_ones_out(server):
    wordy = BRIEF | {"n": 128, "logprobs": 20, "max_tokens": 20, "ignore_eos": True}
    size, connections = 8 << 20, []
    # The probe's own bytes may get one of these refused, so another follows until it is full.
    while len(connections) < 33 or server.call(TEXT, b" " * (1 << 20))[0] != 503:
        assert len(connections) < 64
        connections.append(server.connect())
        connections[-1].sendall(HEAD + b"Content-Length: %d\r\n\r\n" % size + b" " * (size - 1))
    assert server.call(TEXT, wordy)[0] == 503
    server.answer(TEXT, BRIEF)
    for connection in connections:
        connection.close()
    wait_until(lambda: server.call(TEXT, b" " * (1 << 20))[0] == 400)
    server.answer(TEXT, wordy)


def test_a_client_that_drips_its_request_is_cut_off_but_not_one_that_waits(tiny):
    with Server("-m", tiny, "--client-timeout", 1) as server:
        waiting = server.send(TEXT, ENDLESS)
        for start in (HEAD + b"Padding: ", HEAD + b"Content-Length: 1000000\r\n\r\n"):
            with server.connect() as connection, pytest.raises(ConnectionError):
                connection.sendall(start)
                wait_until(lambda: connection.send(b" ") == 0)  # noqa: B023
        with server.connect() as idle:
            assert is_closed(idle)
        assert server.metric("requests_total", status=408) == 1
        assert server.metric("running") == 1
        waiting.close()


def test_a_client_that_does_not_read_its_stream_is_cut_off(tiny):
    with Server("-m", tiny, "--client-timeout", 1) as server:
        deaf = server.send(TEXT, ENDLESS | {"stream": True, "n": 16, "logprobs": 20})
        wait_until(lambda: server.metric("requests_total", status=408) == 1)
        server.wait_until_idle()
        deaf.close()


def test_a_stream_that_is_far_ahead_of_its_client_ends_with_an_error(tiny):
    body = ENDLESS | {"stream": True, "n": 128, "logprobs": 20}
    with Server("-m", tiny, "--client-timeout", 3600) as server, server.open(TEXT, body) as stream:
        wait_until(lambda: server.metric("generated_tokens_total") > 0)
        server.wait_until_idle()
        assert server.metric("generated_tokens_total") < 200_000
        *_, last = events_of(stream)
        assert last["error"]["code"] == "too_slow"


def test_connections_past_the_limit_get_a_503(tiny):
    with Server("-m", tiny, "--max-connections", 2) as server:
        first, second = (server.open(TEXT, ENDLESS | {"stream": True}) for _ in range(2))
        status, answer = server.call("/health")
        assert (status, answer["error"]["code"]) == (503, "overloaded")
        assert next(events_of(first))["choices"]
        first.close()
        second.close()
        wait_until(lambda: server.call("/health")[0] == 200)


@pytest.mark.parametrize("start", [b"", HEAD + b"Content-Length: 9\r\n\r\n"], ids=["idle", "body"])
def test_a_client_that_stalls_gives_way_at_the_limit(tiny, start):
    options = ["--max-connections", 1, "--client-timeout", 3600]
    with Server("-m", tiny, *options) as server, server.connect() as stalled:
        stalled.sendall(start)
        wait_until(lambda: server.call("/health")[0] == 200)
        assert is_closed(stalled)


def test_a_text_far_past_the_context_is_refused_by_its_size(tiny):
    text = "a" * (32 * 64 + 1)
    chat = {"messages": [{"role": "user", "content": text}]}
    with Server("-m", tiny, "--cache-tokens", 64) as server:
        for path, body in ((TEXT, {"prompt": text}), ("/v1/chat/completions", chat)):
            error = server.call(path, body)[1]["error"]
            assert error["code"] == "context_length_exceeded" and "2048 bytes" in error["message"]


def test_a_full_queue_gives_a_503(tiny):
    with Server("-m", tiny, "--max-sequences", 1, "--max-queue", 2) as server:
        held = server.send(TEXT, ENDLESS | {"n": 2})
        wait_until(lambda: server.metric("running") == 1)
        queued = server.send(TEXT, BRIEF)
        wait_until(lambda: server.metric("waiting") == 2)
        with server.open(TEXT, BRIEF) as response:
            assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert server.call(TEXT, BRIEF | {"n": 4})[0] == 400
        held.close()
        with queued.getresponse() as response:
            assert response.status == 200
        server.answer(TEXT, BRIEF | {"n": 3})


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_leaves_frees_its_pages(server, streams):
    before = server.metric("requests_total", status=499)
    connection = server.send(TEXT, ENDLESS | {"stream": streams, "n": 2})
    wait_until(lambda: server.metric("kv_cache_used_pages") > 0)
    connection.close()
    wait_until(lambda: server.metric("requests_total", status=499) == before + 1)
    server.wait_until_idle()


def test_the_log_has_a_line_for_each_request_and_none_of_its_text(tiny):
    with Server("-m", f'a "b"={tiny}') as server:
        server.answer(
            TEXT + "?secret",
            {"prompt": "secret", "user": "secret", "max_tokens": 3, "ignore_eos": True},
        )
        server.call(TEXT, {"prompt": "a", "model": "secret"})
        server.call(TEXT, {"prompt": "a", "secret": 1})
        server.call("/secret%0Astatus=200", method="SECRET")
        wait_until(lambda: server.log().count("\n") == 4)
        log = server.log()
        assert "secret" not in log.lower()
        assert sorted(re.findall(r"status=(\d+)", log)) == ["200", "400", "404", "404"]
        assert r'model="a \"b\"" input_tokens=6 output_tokens=3 first_token_seconds=' in log

        assert server.metric("output_tokens_total", model=r"a \"b\"") == 3
        assert server.metric("time_to_first_token_seconds_bucket", le="+Inf") == 1
        assert server.metric("requests_total", route="other", status=404) == 1


def test_sigterm_lets_a_request_finish_and_refuses_new_ones(tiny):
    with Server("-m", tiny, "--max-sequences", 1, "--drain-timeout", 3600) as server:
        ahead = server.open(TEXT, ENDLESS | {"stream": True})
        behind = server.open(TEXT, BRIEF | {"stream": True})
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: server.call("/health")[0] == 503)
        assert server.call(TEXT, BRIEF)[1]["error"]["code"] == "shutting_down"
        ahead.close()
        assert list(events_of(behind))[-1] == "[DONE]"
        assert server.process.wait() == 0


def test_requests_that_outlast_the_limit_end_with_an_error(tiny):
    with Server("-m", tiny, "--drain-timeout", 0.1) as server:
        whole = server.send(TEXT, ENDLESS)
        stream = server.open(TEXT, ENDLESS | {"stream": True})
        unfinished = server.connect()
        unfinished.sendall(HEAD + b"Content-Length: 9\r\n\r\n")
        wait_until(lambda: server.metric("running") == 2)
        server.process.send_signal(signal.SIGINT)
        assert list(events_of(stream))[-1]["error"]["code"] == "shutting_down"
        assert whole.getresponse().status == 503
        assert server.process.wait() == 0
        unfinished.close()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="there is no IPv6")
def test_ipv6_loopback_needs_no_key(tiny):
    with Server("-m", tiny, "--host", "::1") as server:
        assert server.url.startswith("http://[::1]:")
        server.answer(TEXT, BRIEF)
