"""Tenslet and huggingface_hub share one cache. The hub here is a server that the test starts."""

import hashlib
import http.server
import os
import threading

import huggingface_hub
import pytest

COMMIT = "0123456789" * 4


@pytest.fixture
def hub(minilm):
    """Serves MiniLM under any name, and notes the files that are downloaded."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.split("/", 5)[-1]
            found = (minilm / name).is_file()
            body = (minilm / name).read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("Content-Length", len(body))
            if found:
                self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            else:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command == "GET":
                server.downloads.append(name)
                self.wfile.write(body)

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.downloads = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_huggingface_hub_reads_what_tenslet_cached(tenslet, hub, minilm, tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables.pop("TRANSFORMERS_OFFLINE", None)
    variables |= {
        "HF_HOME": str(tmp_path),
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "no_proxy": "*",
    }
    tenslet("embed", "--device", "cpu", "--model", "owner/mini", "cat", env=variables)
    assert "model.safetensors" in hub.downloads

    cache = tmp_path / "hub"
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings
    (repository,) = scan.repos
    assert repository.refs["main"].commit_hash == COMMIT
    assert repository.nb_files == len(hub.downloads)
    for name in hub.downloads:
        path = huggingface_hub.try_to_load_from_cache("owner/mini", name, cache)
        with open(path, "rb") as file:
            assert file.read() == (minilm / name).read_bytes()
