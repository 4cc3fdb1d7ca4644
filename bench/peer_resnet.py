"""ResNet-50 in PyTorch, for peer.py. Its weights have the names and shapes of Tenslet's."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Json = dict[str, Any]
Tensors = dict[str, Tensor]
Compiler = Callable[[Callable[[Tensor], Tensor]], Callable[..., Tensor]]

DEPTHS = (3, 4, 6, 3)
LABELS = 1000


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.normalization: nn.Module = nn.BatchNorm2d(outputs)

    def fold(self) -> None:
        assert isinstance(self.normalization, nn.BatchNorm2d)
        self.convolution = fuse_conv_bn_eval(self.convolution, self.normalization)
        self.normalization = nn.Identity()

    def forward(self, x: Tensor) -> Any:
        return self.normalization(self.convolution(x))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        inner = outputs // 4
        self.shortcut = Unit(inputs, outputs, 1, stride) if inputs != outputs else nn.Identity()
        self.layer = nn.ModuleList(
            [Unit(inputs, inner, 1), Unit(inner, inner, 3, stride), Unit(inner, outputs, 1)]
        )

    def forward(self, x: Tensor) -> Tensor:
        narrow, spatial, widen = self.layer
        return F.relu(widen(F.relu(spatial(F.relu(narrow(x))))) + self.shortcut(x))


class ResNet(nn.Module):
    """Takes pictures whose last axis is the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = Unit(3, width, 7, 2)
        self.stages = nn.Sequential()
        inputs = width
        for stage, depth in enumerate(DEPTHS):
            outputs = 4 * width << stage
            first = Bottleneck(inputs, outputs, 2 if stage else 1)
            rest = [Bottleneck(outputs, outputs) for _ in range(depth - 1)]
            self.stages.append(nn.Sequential(first, *rest))
            inputs = outputs
        self.head = nn.Linear(inputs, LABELS)

    def forward(self, x: Tensor) -> Any:
        x = F.max_pool2d(F.relu(self.stem(x.permute(0, 3, 1, 2))), 3, 2, 1)
        return self.head(self.stages(x).mean((2, 3)))


def own_name(name: str) -> str:
    name = name.replace("resnet.embedder.embedder", "stem").replace("classifier.1", "head")
    return name.removeprefix("resnet.encoder.").replace(".layers.", ".")


def loaded(row: Json, tensors: Tensors, dtype: torch.dtype) -> ResNet:
    model = ResNet(row["sizes"][0]).to(row["on"], dtype).train(row["kind"] == "resnet_step")
    model.load_state_dict({own_name(name): value for name, value in tensors.items() if "." in name})
    return model


def expected(row: Json, tensors: Tensors) -> Any:
    """The logits, in float64."""
    return loaded(row, tensors, torch.float64)(tensors["x"])


def gradients(row: Json, tensors: Tensors, dtype: torch.dtype) -> Tensors:
    """Of the mean loss."""
    model = loaded(row, tensors, dtype)
    loss = F.cross_entropy(model(tensors["x"].to(dtype)), tensors["targets"].long())
    names = {own_name(name): name for name in tensors}
    parameters = {names[name]: parameter for name, parameter in model.named_parameters()}
    return dict(zip(parameters, torch.autograd.grad(loss, list(parameters.values())), strict=True))


def channels_last(model: ResNet, row: Json, dtype: torch.dtype) -> Any:
    return model.to(row["on"], dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def inference(row: Json, compiler: Compiler) -> Callable[..., Tensor]:
    """With each batch norm folded into its convolution."""
    model = ResNet(row["sizes"][0]).eval()
    for module in list(model.modules()):
        if isinstance(module, Unit):
            module.fold()
    return compiler(channels_last(model, row, getattr(torch, row["dtype"])))


def training_step(row: Json, compiler: Compiler) -> Callable[..., Tensor]:
    """With float32 weights under autocast, and fused SGD."""
    width, batch, _ = row["sizes"]
    model = channels_last(ResNet(width), row, torch.float32)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    targets = torch.randint(LABELS, (batch,), device=row["on"])
    forward = compiler(lambda x: F.cross_entropy(model(x), targets))
    dtype = getattr(torch, row["dtype"])

    def step(x: Tensor) -> Tensor:
        optimizer.zero_grad()
        with torch.enable_grad():
            with torch.autocast(x.device.type, dtype, dtype != torch.float32, False):
                loss = forward(x)
            torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


def function_of(row: Json, compiler: Compiler) -> Callable[..., Tensor]:
    return (training_step if row["kind"] == "resnet_step" else inference)(row, compiler)
