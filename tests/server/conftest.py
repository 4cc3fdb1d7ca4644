import pytest

pytest.register_assert_rewrite("serving")

from tiny_models import random_encoder, random_model  # noqa: E402


def pytest_configure(config):
    # OpenAI's client says so of /v1/completions.
    config.addinivalue_line("filterwarnings", "ignore:deprecated$:DeprecationWarning")


def download(model_id, *files):
    from huggingface_hub import snapshot_download

    ignored = ["onnx/*", "openvino/*", "data_config.json"]
    patterns = ["*.json", "model.safetensors", *files]
    return snapshot_download(model_id, allow_patterns=patterns, ignore_patterns=ignored)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return random_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny_embedder(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("embedder"))


@pytest.fixture(scope="session")
def tiny_reranker(tmp_path_factory):
    return random_encoder(tmp_path_factory.mktemp("reranker"), reranks=True)


@pytest.fixture(scope="session")
def smollm2():
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def minilm():
    return download("sentence-transformers/all-MiniLM-L6-v2", "vocab.txt")


@pytest.fixture(scope="session")
def cross_encoder():
    return download("cross-encoder/ms-marco-MiniLM-L6-v2", "vocab.txt")


@pytest.fixture(scope="session")
def whisper():
    return download("openai/whisper-tiny", "merges.txt")
