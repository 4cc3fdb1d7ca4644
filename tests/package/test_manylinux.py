"""The wheel that ./dev wheel has left in dist/, in a fresh environment."""

import http.server
import json
import os
import re
import ssl
import subprocess
import sys
import threading

import numpy as np
import pytest
from consumer import BUILD, ROOT, assert_no_binary_searches_the_current_folder, run
from PIL import Image

PYTHON = os.environ.get("TENSLET_WHEEL_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="TENSLET_WHEEL_PYTHON is not set")


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    (wheel,) = ROOT.glob("dist/tenslet-*-cp312-abi3-manylinux_*.whl")
    run(PYTHON, "-m", "venv", folder)
    run(folder / "bin/pip", "install", wheel)
    return folder


@pytest.fixture(scope="module")
def site(venv):
    (folder,) = {path.resolve() for path in venv.glob("lib/*/site-packages")}
    return folder


def test_it_takes_only_the_c_and_cpp_libraries_and_zlib_from_the_system(site):
    assert_no_binary_searches_the_current_folder(site / "tenslet", site / "tenslet.libs")
    from_system = set()
    for binary in site / "tenslet/bin/tenslet", *site.glob("tenslet/**/*.so"):
        for name, path in re.findall(r"lib(\S+?)\.so\S* => (.*)", run("ldd", binary)):
            if not path.startswith(str(site)):
                from_system.add(name)
    assert from_system <= {"c", "dl", "gcc_s", "m", "pthread", "rt", "stdc++", "z"}


def test_ffmpeg_is_under_the_lgpl_and_the_licences_come_too(site):
    (library,) = site.glob("tenslet.libs/libavcodec*")
    assert b"libavcodec license: LGPL version 2.1 or later" in library.read_bytes()
    (licences,) = site.glob("tenslet-*.dist-info/licenses/bundled")
    assert "LESSER GENERAL PUBLIC" in (licences / "ffmpeg/COPYING.LGPLv2.1").read_text()
    assert "Apache License" in (licences / "libssl/Apache-2.0").read_text()
    assert re.search(r"^  ffmpeg \d", (licences / "README").read_text(), re.MULTILINE)


def test_the_command_and_the_package_generate_the_builds_text(venv):
    model, prompt = "distilbert/distilgpt2", "The lighthouse keeper"
    words = (
        "--json",
        "generate",
        "--device=cpu",
        "--temperature=0",
        "-n8",
        "-m",
        model,
        "-p",
        prompt,
    )
    expected = json.loads(run(BUILD / "bin/tenslet", *words))
    assert json.loads(run(venv / "bin/tenslet", *words)) == expected
    program = f"""import tenslet as ts
model = ts.models.load({model!r}, device="cpu")
prompt = ts.models.Tokenizer.load({model!r}).encode({prompt!r})
print(ts.models.generate(model, prompt, 8, temperature=0))"""
    assert json.loads(run(venv / "bin/python", "-c", program)) == expected["tokens"]


RECORDINGS = {
    "wav": ["pcm_s24le", "pcm_mulaw", "adpcm_ms"],
    "flac": ["flac"],
    "ogg": ["libvorbis", "libopus"],
    "mp3": ["libmp3lame"],
    "m4a": ["aac", "alac"],
    "aac": ["aac"],
    "aiff": ["pcm_s16be"],
    "caf": ["pcm_f32le"],
    "wma": ["wmav2"],
    "wv": ["wavpack"],
}
VIDEOS = {"mp4": "aac", "webm": "libopus", "avi": "ac3", "flv": "aac", "mpg": "mp2", "ts": "eac3"}

READ_ALL = """
import sys, numpy, pathlib, tenslet as ts
found = {path.name: ts.media.read_audio(path) for path in pathlib.Path().glob("sound*")}
found |= {path.name: ts.media.read_picture(path) for path in pathlib.Path().glob("picture*")}
numpy.savez(sys.argv[1], **found)
"""


def test_it_reads_the_media_that_the_systems_libraries_read(venv, tmp_path):
    tone = "ffmpeg", "-v", "error", "-f", "lavfi", "-i", "sine=d=1:r=48000"
    for extension, codecs in RECORDINGS.items():
        for codec in codecs:
            run(*tone, "-c:a", codec, tmp_path / f"sound-{codec}.{extension}")
    for extension, codec in VIDEOS.items():
        video = "-f", "lavfi", "-i", "testsrc=d=1:s=64x64"
        run(*tone, *video, "-c:a", codec, tmp_path / f"sound.{extension}")
    picture = Image.radial_gradient("L").convert("RGB")
    for extension in "bmp", "gif", "jpg", "png", "ppm", "webp":
        picture.save(tmp_path / f"picture.{extension}")
    for compression in "tiff_lzw", "tiff_adobe_deflate", "jpeg", "zstd":
        picture.save(tmp_path / f"picture-{compression}.tif", compression=compression)
    count = len(list(tmp_path.iterdir()))

    run(sys.executable, "-c", READ_ALL, "build", cwd=tmp_path, PYTHONPATH=str(BUILD / "python"))
    run(venv / "bin/python", "-c", READ_ALL, "wheel", cwd=tmp_path)
    expected, found = np.load(tmp_path / "build.npz"), np.load(tmp_path / "wheel.npz")
    assert len(found) == count
    for name, values in expected.items():
        # Without FFmpeg's assembly, floats round differently.
        np.testing.assert_allclose(found[name], values, rtol=0, atol=1e-5, err_msg=name)


@pytest.fixture
def hub(tmp_path):
    """The address of a server that has no models, with its own certificate in tmp_path."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=hub -keyout key -out certificate"
    run(*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", cwd=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("place", "is_trusted"),
    [
        ("ssl/certs/ca-certificates.crt", True),
        ("pki/ca-trust/extracted/pem/tls-ca-bundle.pem", True),
        ("ssl/ca-bundle.pem", True),
        ("elsewhere.pem", False),
    ],
)
def test_it_finds_the_certificates_of_each_distribution(venv, hub, tmp_path, place, is_trusted):
    certificates = tmp_path / "etc" / place
    certificates.parent.mkdir(parents=True)
    (tmp_path / "certificate").rename(certificates)
    with_own_etc = "unshare", "-rm", "sh", "-c", 'mount --bind etc /etc && exec "$@"', "-"
    done = subprocess.run(
        [*with_own_etc, venv / "bin/tenslet", "generate", "-m", "no/model"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HF_HOME": tmp_path, "HF_ENDPOINT": hub},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert ("has no such model" if is_trusted else "SSL certificate problem") in done.stderr
