"""Training on several devices, with a process to each, started by `mpirun` or `srun`.

Every rank makes the same collective calls, in the same order. If one does not make a call within
the timeout, the others get DeviceError, and the group is lost.
"""

from collections.abc import Iterable
from typing import Literal

from tenslet import _nvrtc
from tenslet._core import Device, Tensor, _distributed
from tenslet._core._distributed import Group
from tenslet.optim import Optimizer, _listed

__all__ = ["DataParallel", "Group", "gather_state_dict", "init", "shard_state"]


def init(device: Device | str | None = None, timeout: float | None = None) -> Group:
    """Joins the job that the launcher started, and makes the rank's device the default.

    On CUDA a rank takes the card of its local rank. `timeout` is how many seconds it waits for the
    others: by default TENSLET_DISTRIBUTED_TIMEOUT, or else 600. A process that was started alone
    gets a group of one, and needs neither MPI nor NCCL.
    """
    _nvrtc.find_nccl()
    return _distributed.init(None if device is None else str(device), timeout)


class DataParallel:
    """Keeps a model's replicas equal, by giving each the same gradients.

    It first gives the parameters rank 0's values. List them in the order of the forward pass, as
    a module's `parameters()` does. Gradients travel as float32, in buckets of `bucket_bytes`.
    """

    def __init__(
        self,
        group: Group,
        parameters: Tensor | Iterable[Tensor],
        *,
        op: Literal["mean", "sum"] = "mean",
        bucket_bytes: int = _distributed.bucket_bytes,
    ) -> None:
        listed = _listed("DataParallel", parameters)
        self._core = _distributed.DataParallel(group, listed, op, bucket_bytes)

    def backward(self, loss: Tensor) -> None:
        """`loss.backward()`, with each bucket of gradients reduced as soon as it is complete.

        To accumulate, call `loss.backward()` for every micro-batch but the last.
        """
        self._core.backward(loss)

    def reduce_gradients(self) -> None:
        """Reduces the gradients as they are. One that is None counts as zeros."""
        self._core.reduce_gradients()


def shard_state(optimizer: Optimizer, group: Group) -> None:
    """Gives each parameter's state to one rank, which then updates and broadcasts it.

    `load_state_dict` takes a whole state and keeps its share. Save with `gather_state_dict`.
    """
    _distributed.shard_state(optimizer._core, group)


def gather_state_dict(optimizer: Optimizer, group: Group) -> dict[str, Tensor]:
    """On rank 0, the `state_dict` that one process would have, and on the others an empty one."""
    return _distributed.gather_state_dict(optimizer._core, group)
