"""ResNet-50, its processor and `tenslet classify`, against transformers and Pillow."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageOps
from transformers.image_utils import load_image

BUILD = Path(os.environ.get("TENSLET_BUILD") or Path(__file__).parents[2] / "build").resolve()
sys.path.insert(0, str(BUILD / "python"))

import tenslet as ts  # noqa: E402

ORIENTATION = 0x0112


def scene(width=333, height=250):
    """Shapes on a shaded, grainy ground. No turn or mirror leaves it the same."""
    random = np.random.default_rng(0)
    y, x = np.mgrid[:height, :width]
    ground = np.stack([x / width, y / height, 1 - x / width], -1) * 200
    image = Image.fromarray((ground + random.uniform(0, 55, ground.shape)).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    draw.ellipse([width * 0.2, height * 0.2, width * 0.6, height * 0.7], "yellow", "black", 3)
    draw.rectangle([width * 0.65, height * 0.5, width * 0.8, height * 0.9], "white")
    return image


@pytest.fixture(scope="module")
def reference(resnet_50, tmp_path_factory):
    """A file, and transformers' pixels, logits and labels for it."""
    path = tmp_path_factory.mktemp("pictures") / "scene.jpg"
    scene().save(path)
    processor = transformers.ConvNextImageProcessorPil.from_pretrained(resnet_50)
    model = transformers.AutoModelForImageClassification.from_pretrained(resnet_50)
    pixels = processor(load_image(str(path)), return_tensors="pt").pixel_values
    with torch.no_grad():
        return path, pixels, model(pixels).logits[0], model.config.id2label


@pytest.mark.other_checkpoints
def test_logits_on_the_same_pixels(resnet_50, reference, device):
    _, pixels, logits, _ = reference
    model = ts.models.ResNet.load(resnet_50, device=device)
    with ts.no_grad():
        got = ts.compile(model)(ts.from_dlpack(pixels).to(device))
    np.testing.assert_allclose(got.numpy()[0], logits, rtol=0, atol=1e-3)


@pytest.mark.other_checkpoints
def test_labels_from_the_same_file(tenslet, resnet_50, reference):
    path, _, logits, names = reference
    scores, indices = logits.softmax(0).topk(5)
    printed = tenslet("classify", "--device=cpu", "-m", resnet_50, path)["images"][0]["labels"]
    returned = ts.models.load(resnet_50, device="cpu").classify(path)
    for labels in (
        [(p["label"], p["score"]) for p in printed],
        [(p.label, p.score) for p in returned],
    ):
        assert [label for label, _ in labels] == [names[int(index)] for index in indices]
        np.testing.assert_allclose([score for _, score in labels], scores, rtol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"size": 224, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]},
        {"size": {"shortest_edge": 50}, "crop_pct": 0.95, "resample": 2, "do_normalize": False},
        {"size": 33, "crop_pct": 1, "resample": 1, "do_rescale": False},
        {},
    ],
)
def test_the_processor_gives_pillows_pixels(settings, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    ours = ts.models.ImageProcessor.load(tmp_path)
    theirs = transformers.ConvNextImageProcessorPil.from_pretrained(tmp_path)
    sizes = (333, 250), (250, 333), (256, 256), (1500, 997), (17, 9), (1, 1), (5, 200), (300, 900)
    for size in sizes:
        image = scene(*size)
        # One step of a byte is a thousand times this.
        want = theirs(image).pixel_values[0]
        np.testing.assert_allclose(ours(image).numpy(), want, rtol=1e-6, atol=1e-6)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    config = ts.models.ResNetConfig(stem_width=8, widths=[32], depths=[1], labels=list("abcde"))
    ts.models.ResNet(config, device="cpu").save(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 64}')
    return folder


def on_white(image):
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def save_every_kind(folder):
    """Yields each file that it writes, and the picture that the file stands for."""

    def saved(name, image, **options):
        image.save(folder / name, **options)
        with Image.open(folder / name) as opened:
            return folder / name, on_white(ImageOps.exif_transpose(opened))

    image = scene(120, 90)
    for mode in "RGB", "L", "CMYK":
        yield saved(f"{mode}.jpg", image.convert(mode))
    yield saved("progressive.JPEG", image, progressive=True, subsampling=0)
    for mode, extension in itertools.product(["RGB", "1", "L", "P"], ["png", "bmp", "tif", "gif"]):
        yield saved(f"{mode}.{extension}", image.convert(mode))
    for mode in "RGB", "1", "L":
        yield saved(f"{mode}.pnm", image.convert(mode))
    for compression in "tiff_lzw", "tiff_adobe_deflate", "jpeg":
        yield saved(f"{compression}.tif", image, compression=compression)
    yield saved("big.tif", image, big_tiff=True)
    for extension in "gif", "webp", "tif":
        more = {"save_all": True, "append_images": [image.rotate(9)], "lossless": True}
        yield saved(f"several.{extension}", image, **more)

    yield saved("few colours.png", image.quantize(4), bits=2, transparency=1)
    yield saved("few colours.gif", image.quantize(4), transparency=1)
    yield saved("keyed.png", image, transparency=(255, 255, 0))
    for mode, extension in itertools.product(["RGB", "L"], ["png", "tif", "webp"]):
        veiled = image.convert(mode)
        veiled.putalpha(image.getchannel("R"))
        yield saved(f"{mode}A.{extension}", veiled, lossless=True)

    grey = image.convert("L")
    levels = np.asarray(grey)
    for name, twin in {
        "deep.png": levels.astype(np.uint16) * 257,
        "deep.pgm": levels.astype(np.uint16) * 257,
        "deep.tif": levels.astype(np.uint16) * 257,
        "wide.tif": levels.astype(np.int32) * 257,
        "floats to 1.tif": levels.astype(np.float32) / 255,
        "floats to 255.tif": levels.astype(np.float32),
    }.items():
        Image.fromarray(twin).save(folder / name)
        yield folder / name, grey.convert("RGB")

    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[ORIENTATION] = orientation
        yield saved(f"turned {orientation}.jpg", image, exif=exif)
        yield saved(f"turned {orientation}.png", image, exif=exif)
        yield saved(f"turned {orientation}.webp", image, exif=exif, lossless=True)
        if 1 <= orientation <= 8:
            yield saved(f"turned {orientation}.tif", image, exif=exif, compression="tiff_lzw")


def test_every_kind_of_file_is_the_picture_that_pillow_sees_on_white(tenslet, tiny, tmp_path):
    paths, pictures = zip(*save_every_kind(tmp_path), strict=True)
    classifier = ts.models.load(tiny, device="cpu")
    for path, picture in zip(paths, pictures, strict=True):
        np.testing.assert_array_equal(ts.media.read_picture(path), picture, err_msg=path.name)
        with Image.open(path) as opened:
            got, want = (classifier.processor(each).numpy() for each in (opened, picture))
        np.testing.assert_array_equal(got, want, err_msg=path.name)

    expected = classifier.classify([np.asarray(picture) for picture in pictures])
    printed = tenslet("classify", "--device=cpu", "-m", tiny, *paths)["images"]
    for image, opened, want in zip(printed, classifier.classify(paths), expected, strict=True):
        scores = [prediction.score for prediction in want]
        assert [prediction.score for prediction in opened] == scores, image["file"]
        got = [label["score"] for label in image["labels"]]
        np.testing.assert_allclose(got, scores, rtol=1e-5, err_msg=image["file"])


def test_lossy_webp_is_within_a_level_of_pillow(tmp_path):
    image = scene(333, 251)
    for _ in "opaque", "transparent":
        image.save(tmp_path / "a.webp")
        theirs = np.asarray(on_white(Image.open(tmp_path / "a.webp")), int)
        assert np.abs(ts.media.read_picture(tmp_path / "a.webp") - theirs).max() <= 1
        image.putalpha(image.getchannel("R"))


def test_black_lines_in_a_transparent_array_lie_on_white(tiny):
    lines = np.zeros((64, 64, 4), np.uint8)
    lines[::8, :, 3] = 255
    processor = ts.models.ImageProcessor.load(tiny)
    np.testing.assert_array_equal(processor(lines).numpy(), processor(255 - lines[..., 3]).numpy())


def test_a_file_cut_anywhere_is_an_error(tiny, tmp_path):
    paths = []
    for name, options in ("a.jpg", {}), ("b.jpg", {"progressive": True}), ("c.png", {}):
        scene(60, 40).save(tmp_path / name, **options)
        whole = (tmp_path / name).read_bytes()
        for length in range(1, len(whole) - 2, 53):
            paths.append(tmp_path / f"{length}{name}")
            paths[-1].write_bytes(whole[:length])
    command = [BUILD / "bin/tenslet", "classify", "--device=cpu", "--json", "-m", tiny, *paths]
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 1
    for path, image in zip(paths, json.loads(done.stdout)["images"], strict=True):
        assert image["error"].startswith(f"{path}: cannot decode")

    classifier = ts.models.load(tiny, device="cpu")
    with pytest.raises(ts.FileError, match=paths[20].name):
        classifier.classify(paths[20])
    with pytest.raises(ts.ArgumentError, match="uint8"):
        classifier.classify(np.zeros((8, 8, 3)))
