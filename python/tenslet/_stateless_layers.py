"""Activations, losses and changes of shape as modules."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from tenslet import _core
from tenslet._core import Tensor
from tenslet._core._nn import Module
from tenslet._stateless import Stateless, calls


class Identity(Module):
    """Gives its input. As in PyTorch, it takes any arguments, to stand in for any layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, x: Any) -> Any:
        return x


@calls(_core.flatten)
class Flatten(Stateless):
    start_axis: int = 1
    end_axis: int = -1


@calls(_core.unflatten)
class Unflatten(Stateless):
    axis: int
    sizes: Sequence[int]


@calls(_core.relu)
class ReLU(Stateless):
    inplace: bool = False


@calls(_core.relu6)
class ReLU6(Stateless):
    inplace: bool = False


@calls(_core.leaky_relu)
class LeakyReLU(Stateless):
    negative_slope: float = 0.01
    inplace: bool = False


@calls(_core.gelu)
class GELU(Stateless):
    approximate: str = "none"


@calls(_core.silu)
class SiLU(Stateless):
    inplace: bool = False


@calls(_core.mish)
class Mish(Stateless):
    inplace: bool = False


@calls(_core.elu)
class ELU(Stateless):
    alpha: float = 1.0
    inplace: bool = False


@calls(_core.celu)
class CELU(Stateless):
    alpha: float = 1.0
    inplace: bool = False


@calls(_core.selu)
class SELU(Stateless):
    inplace: bool = False


@calls(_core.sigmoid)
class Sigmoid(Stateless):
    pass


@calls(_core.logsigmoid)
class LogSigmoid(Stateless):
    pass


@calls(_core.tanh)
class Tanh(Stateless):
    pass


@calls(_core.tanhshrink)
class Tanhshrink(Stateless):
    pass


@calls(_core.softsign)
class Softsign(Stateless):
    pass


@calls(_core.softplus)
class Softplus(Stateless):
    beta: float = 1.0
    threshold: float = 20.0


@calls(_core.hardtanh)
class Hardtanh(Stateless):
    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False


@calls(_core.hardsigmoid)
class Hardsigmoid(Stateless):
    inplace: bool = False


@calls(_core.hardswish)
class Hardswish(Stateless):
    inplace: bool = False


@calls(_core.threshold)
class Threshold(Stateless):
    threshold: float
    value: float
    inplace: bool = False


@calls(_core.hardshrink)
class Hardshrink(Stateless):
    lambd: float = 0.5


@calls(_core.softshrink)
class Softshrink(Stateless):
    lambd: float = 0.5


@calls(_core.glu)
class GLU(Stateless):
    axis: int = -1


@calls(_core.softmax)
class Softmax(Stateless):
    axis: int = -1


@calls(_core.log_softmax)
class LogSoftmax(Stateless):
    axis: int = -1


@calls(_core.softmin)
class Softmin(Stateless):
    axis: int = -1


@calls(_core.cosine_similarity)
class CosineSimilarity(Stateless):
    axis: int = 1
    eps: float = 1e-8


@calls(_core.mse_loss)
class MSELoss(Stateless):
    _: KW_ONLY
    reduction: str = "mean"


@calls(_core.l1_loss)
class L1Loss(Stateless):
    _: KW_ONLY
    reduction: str = "mean"


@calls(_core.smooth_l1_loss)
class SmoothL1Loss(Stateless):
    _: KW_ONLY
    reduction: str = "mean"
    beta: float = 1.0


@calls(_core.huber_loss)
class HuberLoss(Stateless):
    reduction: str = "mean"
    delta: float = 1.0


@calls(_core.kl_div)
class KLDivLoss(Stateless):
    _: KW_ONLY
    reduction: str = "mean"
    log_target: bool = False


@calls(_core.binary_cross_entropy)
class BCELoss(Stateless):
    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"


@calls(_core.binary_cross_entropy_with_logits)
class BCEWithLogitsLoss(Stateless):
    weight: Tensor | None = None
    _: KW_ONLY
    reduction: str = "mean"
    pos_weight: Tensor | None = None


@calls(_core.nll_loss)
class NLLLoss(Stateless):
    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    axis: int | None = None


@calls(_core.cross_entropy)
class CrossEntropyLoss(Stateless):
    weight: Tensor | None = None
    _: KW_ONLY
    ignore_index: int = -100
    reduction: str = "mean"
    label_smoothing: float = 0.0
    axis: int | None = None
