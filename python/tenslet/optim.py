"""Optimizers, clipping, schedules and loss scaling, none of which waits for the host.

Formulas, settings and defaults are PyTorch's. All that steps can be called inside `compile`.
"""

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, overload

from tenslet._core import Device, Tensor, _optim
from tenslet._core._optim import cosine_schedule, warmup_schedule
from tenslet.errors import ArgumentError

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Lamb",
    "LossScaler",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm",
    "cosine_schedule",
    "grad_norm",
    "warmup_schedule",
]

Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]]

# The defaults are those of the C++ option structs.
_SGD = _optim.SGDOptions()
_ADAM = _optim.AdamOptions()
_ADAMW = _optim.AdamWOptions()
_RMSPROP = _optim.RMSpropOptions()
_ADAGRAD = _optim.AdagradOptions()
_LAMB = _optim.LambOptions()
_SCALER = _optim.LossScalerOptions()


def _listed(operation: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, set | frozenset):
        raise ArgumentError(f"{operation}: parameters need an order, which a set does not keep")
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for parameter in listed:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"{operation}: expected tensors, but got {type(parameter).__name__}")
    return listed


def _shortest(value: float) -> float:
    """The shortest decimal that is the same float32, so that a rate reads back as it was set."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, 9))
    return next((x for x in candidates if struct.pack("f", x) == struct.pack("f", value)), value)


class Optimizer:
    """What all optimizers do.

    `params` holds tensors, or groups: dicts of "params" and any settings of their own. State is
    float32, and a half-precision parameter also gets a float32 master.
    """

    def __init__(
        self,
        kind: Callable[..., Any],
        options: Callable[[], Any],
        params: Parameters,
        **settings: object,
    ) -> None:
        self._options = options
        self._settings = settings
        whole = isinstance(params, Tensor | set | frozenset)
        given: Any = params if whole else list(params)
        if whole or not given or not all(isinstance(group, Mapping) for group in given):
            given = [{"params": given}]
        first, *rest = map(self._unpack, given)
        core = kind(*first)
        for group in rest:
            core.add_group(*group)
        self._core: _optim.Optimizer = core

    def _unpack(self, group: Mapping[str, Any]) -> tuple[list[Tensor], Any]:
        name = type(self).__name__
        settings = {**self._settings, **group}
        if "params" not in settings:
            raise ArgumentError(f"{name}: a group needs 'params', but has {list(group)}")
        parameters = _listed(name, settings.pop("params"))
        options = self._options()
        for key, value in settings.items():
            if key not in self._settings:
                raise ArgumentError(f"{name}: {key!r} is not among {list(self._settings)}")
            try:
                setattr(options, key, value)
            except TypeError:
                raise TypeError(f"{name}: {key} cannot be {value!r}") from None
        return parameters, options

    def add_group(self, params: Tensor | Iterable[Tensor], **settings: object) -> int:
        """Adds parameters whose settings differ from the constructor's, and numbers their group."""
        core: Any = self._core
        return int(core.add_group(*self._unpack({"params": params, **settings})))

    @overload
    def step(self, *, max_grad_norm: float, lr_factor: Tensor | None = None) -> Tensor: ...
    @overload
    def step(self, *, max_grad_norm: None = None, lr_factor: Tensor | None = None) -> None: ...
    def step(
        self, *, max_grad_norm: float | None = None, lr_factor: Tensor | None = None
    ) -> Tensor | None:
        """Updates the parameters that have a gradient, at their rates times `lr_factor`.

        With `max_grad_norm` it clips inside the update, and returns the norm before clipping.
        """
        return self._core.step(max_grad_norm, lr_factor)

    def zero_grad(self) -> None:
        """Sets the gradients to None."""
        self._core.zero_grad()

    def parameters(self) -> list[Tensor]:
        """Each parameter once, group after group."""
        return self._core.parameters()

    @property
    def lr(self) -> float:
        """The learning rate of every group. Reading it waits, and setting it does not."""
        rates = [self.get_lr(group) for group in range(self._core.group_count())]
        if len(set(rates)) > 1:
            raise ArgumentError(f"lr: the groups' rates differ, {rates}; use get_lr and set_lr")
        return rates[0]

    @lr.setter
    def lr(self, lr: float | Tensor) -> None:
        self.set_lr(lr)

    def get_lr(self, group: int = 0) -> float:
        """Waits, and returns one group's learning rate."""
        return _shortest(float(self._core.lr(group).item()))

    def set_lr(self, lr: float | Tensor, group: int | None = None) -> None:
        """Sets the rate of one group, or of all. A compiled step follows it with no new trace."""
        self._core.set_lr(lr, group)

    @property
    def steps(self) -> Tensor:
        """How many steps were taken, and not skipped: an int32 scalar on the device."""
        return self._core.steps()

    @property
    def device(self) -> Device:
        """Where the state is."""
        return self._core.device()

    def state_dict(self) -> dict[str, Tensor]:
        """The state itself, not copies, under flat names that `ts.save` takes."""
        return self._core.state_dict()

    def load_state_dict(self, values: Mapping[str, Tensor]) -> None:
        """Copies values in from any device. It refuses another optimizer's, and lists bad keys."""
        self._core.load_state_dict(values)

    def to(self, device: Device | str) -> Self:
        """Moves the state, and not the parameters."""
        self._core.to(device)
        return self


class SGD(Optimizer):
    """Gradient descent, with momentum if asked."""

    def __init__(
        self,
        params: Parameters,
        lr: float = _SGD.lr,
        momentum: float = _SGD.momentum,
        dampening: float = _SGD.dampening,
        weight_decay: float = _SGD.weight_decay,
        nesterov: bool = _SGD.nesterov,
        *,
        maximize: bool = _SGD.maximize,
    ) -> None:
        super().__init__(
            _optim.SGD,
            _optim.SGDOptions,
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )


class Adam(Optimizer):
    """Weight decay is added to the gradient."""

    def __init__(
        self,
        params: Parameters,
        lr: float = _ADAM.lr,
        betas: tuple[float, float] = _ADAM.betas,
        eps: float = _ADAM.eps,
        weight_decay: float = _ADAM.weight_decay,
        amsgrad: bool = _ADAM.amsgrad,
        *,
        maximize: bool = _ADAM.maximize,
    ) -> None:
        super().__init__(
            _optim.Adam,
            _optim.AdamOptions,
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )


class AdamW(Optimizer):
    """Adam, with weight decay applied to the weights directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float = _ADAMW.lr,
        betas: tuple[float, float] = _ADAMW.betas,
        eps: float = _ADAMW.eps,
        weight_decay: float = _ADAMW.weight_decay,
        amsgrad: bool = _ADAMW.amsgrad,
        *,
        maximize: bool = _ADAMW.maximize,
    ) -> None:
        super().__init__(
            _optim.AdamW,
            _optim.AdamWOptions,
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )


class RMSprop(Optimizer):
    """Divides the gradient by the root of its recent mean square."""

    def __init__(
        self,
        params: Parameters,
        lr: float = _RMSPROP.lr,
        alpha: float = _RMSPROP.alpha,
        eps: float = _RMSPROP.eps,
        weight_decay: float = _RMSPROP.weight_decay,
        momentum: float = _RMSPROP.momentum,
        centered: bool = _RMSPROP.centered,
        *,
        maximize: bool = _RMSPROP.maximize,
    ) -> None:
        super().__init__(
            _optim.RMSprop,
            _optim.RMSpropOptions,
            params,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares."""

    def __init__(
        self,
        params: Parameters,
        lr: float = _ADAGRAD.lr,
        lr_decay: float = _ADAGRAD.lr_decay,
        weight_decay: float = _ADAGRAD.weight_decay,
        initial_accumulator_value: float = _ADAGRAD.initial_accumulator_value,
        eps: float = _ADAGRAD.eps,
        *,
        maximize: bool = _ADAGRAD.maximize,
    ) -> None:
        super().__init__(
            _optim.Adagrad,
            _optim.AdagradOptions,
            params,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
        )


class Lamb(Optimizer):
    """AdamW's update, scaled for each tensor by |weights| / |update|."""

    def __init__(
        self,
        params: Parameters,
        lr: float = _LAMB.lr,
        betas: tuple[float, float] = _LAMB.betas,
        eps: float = _LAMB.eps,
        weight_decay: float = _LAMB.weight_decay,
        *,
        maximize: bool = _LAMB.maximize,
    ) -> None:
        super().__init__(
            _optim.Lamb,
            _optim.LambOptions,
            params,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            maximize=maximize,
        )


def grad_norm(parameters: Tensor | Iterable[Tensor]) -> Tensor:
    """The Euclidean norm of all the gradients together, as a float32 scalar on their device."""
    return _optim.grad_norm(_listed("grad_norm", parameters))


def clip_grad_norm(parameters: Tensor | Iterable[Tensor], max_norm: float) -> Tensor:
    """Scales the gradients in place to a norm of at most `max_norm`, and returns what it was."""
    return _optim.clip_grad_norm(_listed("clip_grad_norm", parameters), max_norm)


class LossScaler:
    """Keeps float16 gradients from underflowing.

    Write `scaler.scale(loss).backward()`, and then `scaler.step(optimizer)`.
    """

    def __init__(
        self,
        init_scale: float = _SCALER.init_scale,
        growth_factor: float = _SCALER.growth_factor,
        backoff_factor: float = _SCALER.backoff_factor,
        growth_interval: int = _SCALER.growth_interval,
        device: Device | str | None = None,
    ) -> None:
        self._core = _optim.LossScaler(
            init_scale, growth_factor, backoff_factor, growth_interval, device
        )

    def scale(self, loss: Tensor) -> Tensor:
        """The loss, as float32, times the scale."""
        return self._core.scale(loss)

    def step(
        self,
        *optimizers: Optimizer,
        max_grad_norm: float | None = None,
        lr_factor: Tensor | None = None,
    ) -> Tensor:
        """Steps with the unscaled gradients, unless one is not finite, and adjusts the scale.

        Returns their norm before clipping, which is not finite if the step was skipped.
        """
        return self._core.step([each._core for each in optimizers], max_grad_norm, lr_factor)

    @property
    def current_scale(self) -> Tensor:
        """A float32 scalar on the device."""
        return self._core.current_scale()

    def state_dict(self) -> dict[str, Tensor]:
        """The state itself, not copies."""
        return self._core.state_dict()

    def load_state_dict(self, values: Mapping[str, Tensor]) -> None:
        """Copies values in from any device."""
        self._core.load_state_dict(values)

    def to(self, device: Device | str) -> Self:
        """Moves the state."""
        self._core.to(device)
        return self


# Their values are in the signatures. As globals, they would outlive the extension at exit.
del _SGD, _ADAM, _ADAMW, _RMSPROP, _ADAGRAD, _LAMB, _SCALER
