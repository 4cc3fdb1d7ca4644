"""Streams completions from a server on loopback, for many clients at once, and times each token.

While the clients run, one thread only receives bytes and notes when. They are parsed afterwards, so
that the load generator is not what is measured.
"""

import bisect
import http.client
import io
import json
import selectors
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import cast

from children import Json, RowError

MOST_CLIENTS = 1024


@dataclass
class Stream:
    """One answer. Times are seconds of `time.perf_counter`."""

    sent: float
    # The choice of each chunk, and the arrival of each that has text.
    choices: list[Json]
    times: list[float]
    tokens: int


@dataclass
class Recording:
    """What one connection received. To `http.client`, it stands for the socket."""

    sent: float
    data: bytearray = field(default_factory=bytearray)
    # For each `recv`: the length of `data` after it, and its time.
    ends: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self.data))

    def events(self) -> list[tuple[float, bytes]]:
        """The data of each server-sent event, with the time at which it was whole."""
        response = http.client.HTTPResponse(cast(socket.socket, self))
        response.begin()
        if response.status != 200:
            raise RowError(f"status {response.status}: {response.read().decode()}")
        events = []
        for line in response:
            if line.startswith(b"data:"):
                arrival = self.times[bisect.bisect_left(self.ends, response.fp.tell())]
                events.append((arrival, line.removeprefix(b"data:").strip()))
        return events

    def parse(self) -> Stream:
        stream = Stream(self.sent, [], [], 0)
        for arrival, data in self.events():
            if data == b"[DONE]":
                return stream
            chunk = json.loads(data)
            if "error" in chunk:
                raise RowError(chunk["error"]["message"])
            stream.choices += chunk["choices"]
            stream.times += [arrival for choice in chunk["choices"] if choice["text"]]
            if chunk.get("usage"):
                stream.tokens = chunk["usage"]["completion_tokens"]
        raise RowError("a stream was cut off")


def http_request(port: int, fields: Json) -> bytes:
    body = json.dumps(fields | {"stream": True, "stream_options": {"include_usage": True}})
    return (
        f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


def record(port: int, requests: list[Json], timeout: float) -> list[Recording]:
    """Sends them all at once, each on a connection of its own, and waits for every answer."""
    if len(requests) > MOST_CLIENTS:
        raise ValueError(f"{len(requests)} clients are past the limit of {MOST_CLIENTS}")
    messages = [http_request(port, request) for request in requests]
    recordings = []
    deadline = time.perf_counter() + timeout
    with ExitStack() as cleanup:
        selector = cleanup.enter_context(selectors.DefaultSelector())
        for message in messages:
            recordings.append(Recording(time.perf_counter()))
            client = cleanup.enter_context(socket.create_connection(("127.0.0.1", port), timeout))
            client.sendall(message)
            client.setblocking(False)
            selector.register(client, selectors.EVENT_READ, (client, recordings[-1]))
        while selector.get_map():
            left = deadline - time.perf_counter()
            if left <= 0:
                raise RowError(f"the server has not finished within {timeout:g} s")
            for key, _ in selector.select(left):
                client, recording = key.data
                if piece := client.recv(1 << 16):
                    recording.data += piece
                    recording.ends.append(len(recording.data))
                    recording.times.append(time.perf_counter())
                else:
                    selector.unregister(client)
    return recordings
