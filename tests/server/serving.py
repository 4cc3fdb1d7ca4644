"""Runs `tenslet serve` on loopback, and talks to it.

TENSLET_BUILD  the build folder (default: build/)
"""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

BUILD = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build").resolve()
TENSLET = BUILD / "bin/tenslet"
#: Only a test that fails waits so many seconds.
PATIENCE = 240
JSON = {"Content-Type": "application/json"}


def environment(key=None):
    variables = {name: value for name, value in os.environ.items() if name != "TENSLET_API_KEY"}
    return variables | ({"TENSLET_API_KEY": key} if key else {})


def run(*arguments, **options):
    """Another of the commands, or a `serve` that is to fail."""
    command = [TENSLET, "--device", "cpu", *map(str, arguments)]
    options = {"env": environment(), "timeout": PATIENCE} | options
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def events_of(response):
    """The data of each server-sent event, parsed unless it is [DONE]."""
    while line := response.readline():
        assert line.startswith(b"data: ") and response.readline() == b"\n"
        data = line.removeprefix(b"data: ").strip()
        yield "[DONE]" if data == b"[DONE]" else json.loads(data)


class Server:
    """On leaving its `with`, it must stop cleanly."""

    def __init__(self, *arguments, key=None, device="cpu"):
        self.authorization = {"Authorization": f"Bearer {key}"} if key else {}
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        command = [TENSLET, "serve", "--json", "--port", "0", "--device", device, *arguments]
        self.process = subprocess.Popen(
            map(str, command), stdout=subprocess.PIPE, stderr=self.log_file, env=environment(key)
        )
        line = self.process.stdout.readline()
        assert line, self.log()
        self.url = json.loads(line)["url"]
        self.address = (urlsplit(self.url).hostname, urlsplit(self.url).port)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        with self.process, self.log_file:
            self.process.send_signal(signal.SIGKILL if error else signal.SIGTERM)
            try:
                code = self.process.wait(PATIENCE)
            finally:
                self.process.kill()
            assert error or code == 0, self.log()[-4000:]

    def log(self):
        return Path(self.log_file.name).read_text(encoding="utf-8")

    def openai(self):
        import openai

        key = self.authorization.get("Authorization", "unused").removeprefix("Bearer ")
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def connect(self):
        return socket.create_connection(self.address, PATIENCE)

    def send(self, path, body=None, headers=None, method=None):
        """Gives the connection, with its response unread. A body that is not bytes goes as JSON."""
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = JSON | self.authorization | {"Connection": "close"} | (headers or {})
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def open(self, *arguments, **options):
        return self.send(*arguments, **options).getresponse()

    def call(self, *arguments, **options):
        """The status, and the JSON of the response."""
        with self.open(*arguments, **options) as response:
            return response.status, json.load(response)

    def answer(self, *arguments, **options):
        status, body = self.call(*arguments, **options)
        assert status == 200, body
        return body

    def metric(self, name, **labels):
        """The sum of its samples that have these labels."""
        with self.open("/metrics") as response:
            samples = re.findall(
                rf"^tenslet_{name}(\{{.*\}})? (\S+)$", response.read().decode(), re.M
            )
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(value) for own, value in samples if all(each in own for each in wanted))

    def wait_until_idle(self):
        wait_until(lambda: self.metric("running") == self.metric("waiting") == 0)
        assert self.metric("kv_cache_used_pages") == 0
