"""A LoRA adapter that `finetune` wrote, behind the server."""

from serving import Server, run


def test_an_adapter_answers_as_it_does_in_generate(tiny, tmp_path):
    (tmp_path / "text.txt").write_text("ab" * 2000)
    adapter = tmp_path / "adapter"
    options = ("--lora", 4, "--steps", 10, "--length", 16, "--lr", 0.05, "--out", adapter)
    trained = run("finetune", "-m", tiny, "--data", tmp_path / "text.txt", *options)
    assert trained.returncode == 0, trained.stderr

    def answer(*flags):
        with Server("-m", tiny, *flags) as server:
            body = {"prompt": "a", "max_tokens": 8, "temperature": 0}
            return server.answer("/v1/completions", body)["choices"][0]["text"]

    adapted = answer("--adapter", adapter)
    assert adapted != answer()
    greedy = ("--prompt", "a", "--max-tokens", 8, "--temperature", 0)
    assert adapted in run("generate", "-m", tiny, "--adapter", adapter, *greedy).stdout

    refused = run("serve", "--port", 0, "-m", f"a={tiny}", "-m", f"b={tiny}", "--adapter", adapter)
    assert refused.returncode == 2 and "one model that generates, but got 2" in refused.stderr
