"""The worker of job-classify: a random ResNet-50, and a folder of JPEGs of 500 x 375."""

import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tenslet as ts
import torch
import transformers
from children import Json, require_within
from job_worker import JobWorker, seconds_of, serve_job
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

PICTURES = 8400
# The others are links to these.
DISTINCT_PICTURES = 500
CHECKED_PICTURES = 32
PEER_BATCH = 64
# Of the logarithm of a score, in half precision. Two pictures differ by ten times as much.
TOLERANCE = 1e-2
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def write_picture(path: Path, seed: int) -> None:
    """Noise at every scale, of which the coarse is the stronger, as in a photograph."""
    draw = np.random.default_rng(seed)
    pixels = np.zeros((375, 500, 3), np.float32) + draw.uniform(80, 170, 3)
    for cell, strength in (125, 90), (25, 45), (5, 24), (2, 16):
        noise = draw.integers(0, 256, (375 // cell, 500 // cell, 3), np.uint8)
        layer = Image.fromarray(noise).resize((500, 375), Image.Resampling.BICUBIC)
        pixels += (np.asarray(layer, np.float32) / 128 - 1) * strength
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)


class Files(Dataset[Tensor]):
    """Gives bytes, so that the peer too normalises on the device."""

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, at: int) -> Tensor:
        picture = Image.open(self.paths[at]).convert("RGB")
        width = 256 * picture.width // picture.height
        left = (width - 224) // 2
        resized = picture.resize((width, 256), Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(resized.crop((left, 16, left + 224, 240))))


class Classify(JobWorker):
    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self.units = max(round(PICTURES * request["scale"]), 2)
        self.sizes = [self.units, 500, 375]
        self.pictures = self.folder / "pictures"
        self.pictures.mkdir()
        self.paths = [self.pictures / f"{at:07}.jpg" for at in range(self.units)]
        with ThreadPoolExecutor() as threads:
            list(threads.map(write_picture, self.paths, range(DISTINCT_PICTURES)))
        for at in range(DISTINCT_PICTURES, self.units):
            self.paths[at].hardlink_to(self.paths[at % DISTINCT_PICTURES])

        self.checked = list(range(self.units))[:: -max(self.units // CHECKED_PICTURES - 1, 1)]
        files = Files(self.paths)
        sample = torch.stack([files[at] for at in self.checked])
        config = transformers.ResNetConfig(num_labels=1000)
        self.peer: Any = transformers.ResNetForImageClassification(config)
        self.peer.to(self.peer_device, memory_format=torch.channels_last)
        for name, module in self.peer.named_modules():
            # The norms take the sample's statistics, and a branch's last is small, as when trained.
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
                module.weight.fill_(0.2 if ".layer.2." in name else 1)
        self.logits_of(sample)
        self.expected = self.logits_of(sample, training=False).log_softmax(1).cpu().numpy()
        state = {name: value.contiguous() for name, value in self.peer.state_dict().items()}
        self.peer.save_pretrained(self.model, state_dict=state)
        settings = {"size": 224, "image_mean": MEAN, "image_std": DEVIATION}
        (self.model / "preprocessor_config.json").write_text(json.dumps(settings))

    @functools.cached_property
    def levels(self) -> Tensor:
        return 255 * torch.tensor([MEAN, DEVIATION], device=self.peer_device)

    def logits_of(self, batch: Tensor, *, training: bool = True) -> Tensor:
        if self.peer.training != training:
            self.peer.train(training)
        pixels = (batch.to(self.peer_device, non_blocking=True) - self.levels[0]) / self.levels[1]
        logits: Tensor = self.peer(pixels.to(self.peer.dtype).permute(0, 3, 1, 2)).logits
        return logits

    @functools.cached_property
    def loaded(self) -> Any:
        return ts.models.load(self.model, dtype=self.dtype, device=self.on)

    def classify_folder(self) -> None:
        self.run("classify", "--jsonl", self.pictures)

    def check(self, results: list[list[tuple[int, float]]]) -> Json:
        """Each score must be its label's, and the labels must be the best."""
        difference = 0.0
        for at, expected in zip(self.checked, self.expected, strict=True):
            indices, scores = zip(*results[at], strict=True)
            for wanted in expected[list(indices)], np.sort(expected)[::-1][: len(indices)]:
                difference = max(difference, float(np.abs(np.log(scores) - wanted).max()))
        require_within("scores", difference, TOLERANCE)
        return {"difference": difference}

    def check_command(self) -> Json:
        self.classify_folder()
        records = map(json.loads, (self.folder / "printed").read_text().splitlines())
        return self.check([[(p["index"], p["score"]) for p in each["labels"]] for each in records])

    def check_python(self) -> Json:
        results = self.loaded.classify(self.paths)
        return self.check([[(p.index, p.score) for p in each] for each in results])

    def time_command(self) -> Json:
        return self.without_start(self.classify_folder, lambda: self.run("classify", self.paths[0]))

    def time_python(self) -> Json:
        return {"seconds": seconds_of(lambda: self.loaded.classify(self.paths))}

    def time_peer(self) -> Json:
        """A loader on each core but one. Its first pass starts them and tunes the convolutions."""
        torch.backends.cudnn.benchmark = True
        self.peer.to(self.peer_dtype)
        loader = DataLoader(
            Files(self.paths),
            PEER_BATCH,
            num_workers=max(len(os.sched_getaffinity(0)) - 1, 1),
            pin_memory=self.peer_device != "cpu",
            persistent_workers=True,
        )

        def run() -> None:
            best = [self.logits_of(batch, training=False).softmax(1).topk(5) for batch in loader]
            torch.cat([each.indices for each in best]).cpu()

        run()
        return {"seconds": seconds_of(run)}


if __name__ == "__main__":
    serve_job(Classify)
