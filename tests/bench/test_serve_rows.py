"""The serving rows, on a tiny model and a real server."""

import argparse
import json
import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "bench"))

import load_generator  # noqa: E402
import random_llama  # noqa: E402
import report  # noqa: E402
import serve  # noqa: E402
import tables  # noqa: E402
from children import RowError  # noqa: E402

TENSLET = Path(os.environ.get("TENSLET_BUILD") or ROOT / "build") / "bin/tenslet"


def recording_of(*pieces):
    """Piece n arrives at second n."""
    recording = load_generator.Recording(sent=0)
    for second, piece in enumerate(pieces):
        recording.data += piece
        recording.ends.append(len(recording.data))
        recording.times.append(second)
    return recording


def chunked(*events):
    data = b"".join(b"data: %s\n\n" % event.encode() for event in events)
    return b"%x\r\n%s\r\n" % (len(data), data)


def test_a_token_has_the_time_at_which_it_was_whole():
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    token, empty = (json.dumps({"choices": [{"text": text}]}) for text in ("a", ""))
    usage = json.dumps({"choices": [], "usage": {"completion_tokens": 3}})
    pieces = [head, chunked(token, token), chunked(token)[:20], chunked(token)[20:], chunked(empty)]
    stream = recording_of(*pieces, chunked(usage, "[DONE]") + b"0\r\n\r\n").parse()
    assert (stream.times, stream.tokens) == ([1, 1, 3], 3)
    with pytest.raises(RowError, match="cut off"):
        recording_of(*pieces, b"0\r\n\r\n").parse()
    with pytest.raises(RowError, match="status 503: full"):
        recording_of(b"HTTP/1.1 503 No\r\nContent-Length: 4\r\n\r\nfull").parse()


def test_percentiles():
    assert serve.percentiles_ms([*range(200, 0, -1)]) == [100_000, 198_000]


def test_each_row_is_checked_timed_and_reported(monkeypatch):
    monkeypatch.setitem(random_llama.MODELS, "tiny", random_llama.Llama(1, 128, 64, True, "bf16"))
    for name, job in serve.JOBS.items():
        tiny = serve.Job("tiny", job.flags, job.rate, prompt=70, tokens=6, clients=(1, 3))
        monkeypatch.setitem(serve.JOBS, name, tiny)
    names = serve.matching("serving")
    rows = [{"id": name, "on": "cpu"} | serve.describe(name, None) for name in names]
    for row in serve.measure(argparse.Namespace(tenslet=TENSLET, timeout=20), rows):
        assert "error" not in row
        assert [each["clients"] for each in row["loads"]] == [1, 3]
        assert row["rate"] == row["loads"][1]["rate"]
        assert "  3 at once: " in tables.format_row(row)
    page = report.write_page("# Performance\n", rows)
    assert "| serve-8b-fp8 | tiny, 3x70x6 | " in page and "| serve-8b | 3 | " in page
