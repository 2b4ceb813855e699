"""Collectives over the processes that `mpiexec` started: `mg.distributed`, under PyTorch's names."""

from __future__ import annotations

import datetime
import os
from collections.abc import Callable
from typing import Any

from minigrad import distributed as _native
from minigrad.distributed import ReduceOp, all_gather_object, broadcast_object_list
from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._wrapping import lift

__all__ = [
    "ReduceOp", "all_gather", "all_gather_into_tensor", "all_gather_object", "all_reduce", "barrier",
    "broadcast", "broadcast_object_list", "destroy_process_group", "gather", "get_rank", "get_world_size",
    "init_process_group", "is_available", "is_initialized", "reduce", "reduce_scatter", "scatter",
]  # fmt: skip
__getattr__ = module_getattr(__name__)

_joined = False


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _joined


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    device_id: Any = None,
) -> None:
    """Join the other processes. They meet through MPI, whichever `backend` and `init_method` are named."""
    global _joined
    _native.init(timeout=timeout or 1800)
    size = int(os.environ.get("WORLD_SIZE", -1)) if world_size < 0 else world_size
    if size not in (-1, _native.world_size()) or rank not in (-1, _native.rank()):
        raise unsupported(
            "init_process_group", "processes that mpiexec did not start", f"use mpiexec -n {size}"
        )
    _joined = True


def destroy_process_group() -> None:
    """MPI itself is left when the process ends."""
    global _joined
    _joined = False


def _in_world(function: Any) -> Callable[..., Any]:
    def call(*args: Any, group: Any = None, async_op: bool = False, **kwargs: Any) -> Any:
        if group is not None or async_op:
            raise unsupported(function.__name__, "group= or async_op=True")
        if not _joined:
            raise ValueError(f"{function.__name__}: there is no process group; call init_process_group first")
        return function(*args, **kwargs)

    return lift(call, function.__name__)


get_rank, get_world_size, barrier = map(_in_world, (_native.rank, _native.world_size, _native.barrier))
all_reduce, reduce, broadcast = map(_in_world, (_native.all_reduce, _native.reduce, _native.broadcast))
all_gather, gather, scatter = map(_in_world, (_native.all_gather, _native.gather, _native.scatter))
all_gather_into_tensor, reduce_scatter = map(
    _in_world, (_native.all_gather_into_tensor, _native.reduce_scatter)
)
