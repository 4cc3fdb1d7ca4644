"""Real checkpoints, through the Hugging Face cache."""

from pathlib import Path


def download(model_id, patterns):
    from huggingface_hub import snapshot_download

    ignored = ["onnx/*", "openvino/*", "coreml/*", "data_config.json"]
    return Path(snapshot_download(model_id, allow_patterns=patterns, ignore_patterns=ignored))
