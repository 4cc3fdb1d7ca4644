import functools

import pytest
import torch
from safetensors.torch import load_file, save_file

# Of the error's root mean square, against the output's.
TOLERANCES = {torch.float32: 1e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("gelu", ["none", "tanh"])
@pytest.mark.parametrize("norm_first", [False, True], ids=["norm_after", "norm_first"])
def test_block_matches_pytorch(probe, tmp_path, device, norm_first, gelu, compiled, dtype):
    torch.manual_seed(1)
    activation = functools.partial(torch.nn.functional.gelu, approximate=gelu)
    layer = torch.nn.TransformerEncoderLayer(
        192, 3, 320, dropout=0, activation=activation, batch_first=True, norm_first=norm_first
    )
    # Norms start as ones and zeros, which would hide a swap of the two.
    for parameter in layer.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    x = torch.randn(3, 77, 192).to(dtype)
    source, target = tmp_path / "block.safetensors", tmp_path / "output.safetensors"
    save_file({"input": x, **layer.to(dtype).state_dict()}, source)
    expected = layer.double()(x.double()).detach()

    options = {"heads": 3, "norm_first": norm_first, "gelu": gelu, "compiled": compiled}
    counts = probe("block", source=source, target=target, device=device, **options)
    error = load_file(target)["output"].double() - expected
    assert error.norm() <= TOLERANCES[dtype] * expected.norm()
    assert error.abs().max() <= 10 * TOLERANCES[dtype] * expected.abs().max()

    assert (counts["total"]["uploads"], counts["total"]["downloads"]) == (1, 1)
    assert (counts["inside"]["uploads"], counts["inside"]["downloads"]) == (0, 0)
    assert counts["inside"]["launches"] > 0
    if compiled and device.startswith("cuda"):
        assert counts["inside"]["launches"] <= 7
