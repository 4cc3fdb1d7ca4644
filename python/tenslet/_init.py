"""nn.init. Each function overwrites a tensor without recording a history, and returns it."""

import math
from typing import Literal

from tenslet._core import DType, Tensor, no_grad, rand_like, randn_like, where
from tenslet.errors import ArgumentError

_Mode = Literal["fan_in", "fan_out"]

_LINEAR = ["linear", *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"sigmoid": 1, "tanh": 5 / 3, "relu": 2**0.5, "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a function. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(f"calculate_gain: there is no gain for {nonlinearity!r}")
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    with no_grad():
        return tensor.copy_(a + (b - a) * rand_like(tensor, dtype=DType.float32))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    with no_grad():
        return tensor.copy_(mean + std * randn_like(tensor, dtype=DType.float32))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Normal values within [a, b], which must hold at least 1% of the distribution."""
    low, high = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (a, b))
    inside = (high - low) / 2
    if not inside >= 0.01:
        raise ArgumentError(f"trunc_normal_: [{a}, {b}] holds less than 1% of the distribution")
    # Values outside are drawn again, so often that one in a billion is left to be clamped.
    draws = math.ceil(math.log(1e-9) / math.log(max(1 - inside, 1e-9)))
    values = mean + std * randn_like(tensor, dtype=DType.float32)
    for _ in range(draws - 1):
        values = where((values < a) | (values > b), mean + std * randn_like(values), values)
    with no_grad():
        return tensor.copy_(values.clamp(a, b))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    return normal_(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: _Mode = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    bound = calculate_gain(nonlinearity, a) * math.sqrt(3 / _fan(tensor, mode))
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: _Mode = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    return normal_(tensor, std=calculate_gain(nonlinearity, a) / math.sqrt(_fan(tensor, mode)))


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (_fan(tensor, "fan_in") + _fan(tensor, "fan_out")))


def _fan(tensor: Tensor, mode: _Mode) -> int:
    """How many inputs an output of a weight [out, in, ...] has, or outputs an input."""
    if tensor.ndim < 2:
        raise ArgumentError(f"init: a weight needs at least two axes, but got {tensor.shape}")
    if mode not in ("fan_in", "fan_out"):
        raise ArgumentError(f"init: expected 'fan_in' or 'fan_out', but got {mode!r}")
    return max(1, tensor.shape[1 if mode == "fan_in" else 0] * math.prod(tensor.shape[2:]))
