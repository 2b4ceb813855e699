"""DistributedDataParallel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from minigrad._base.devices import DeviceLike, as_device
from minigrad._base.interrupts import contextmanager
from minigrad._core.modes import recording
from minigrad._core.operands import tensors_in
from minigrad.distributed._job import group
from minigrad.distributed._replicas import Replica
from minigrad.nn import Module
from minigrad.random._streams import in_replica


class DistributedDataParallel(Module):
    """`module`, with rank 0's starting values, whose gradients `backward` averages over the ranks.

    They are sent while backward still runs, in buckets of about `bucket_cap_mb` MiB (25 by default). With
    `broadcast_buffers`, each such pass ends by copying rank 0's buffers. The forward pass sends nothing,
    and each rank draws its own random numbers in it.

    The tape always shows which parameters are unused, so `find_unused_parameters` changes nothing.
    `device_ids` may name the one GPU that `module` is on.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike | int] | None = None,
        *,
        broadcast_buffers: bool = True,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
    ) -> None:
        caller, megabytes = "DistributedDataParallel", 25 if bucket_cap_mb is None else bucket_cap_mb
        if not isinstance(module, Module):
            raise TypeError(f"{caller}: expected an nn.Module, got {type(module).__name__}")
        if not isinstance(megabytes, int | float) or not megabytes >= 0:
            raise ValueError(f"{caller}: bucket_cap_mb must be a number from 0, got {bucket_cap_mb!r}")
        for name, parameter in module.named_parameters():
            if parameter.stype != "dense":
                raise TypeError(f"{caller}: parameters must be dense, but {name} is {parameter.stype}")
        if device_ids:
            named = [as_device(f"cuda:{x}" if isinstance(x, int) else x) for x in device_ids]
            if len(named) > 1 or any(p.device != named[0] for p in module.parameters()):
                raise ValueError(
                    f"{caller}: device_ids must name the one device that the module is on, got {named}. "
                    "Move the module there first, and start a process for each GPU."
                )
        self.module = module
        self._replica = Replica(module, megabytes * 2**20, broadcast_buffers)
        if group().size > 1:
            self._replica.check_alike()
            self._replica.copy_from_first(self._replica.parameters)
            self._replica.sync_buffers()
            self._replica.register()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with in_replica():
            result, replica = self.module(*args, **kwargs), self._replica
        if group().size > 1 and recording.get():
            if set(self.module.parameters()) != set(replica.parameters):
                raise RuntimeError(
                    "DistributedDataParallel: the module's parameters have been replaced or added to since "
                    "it was wrapped, so the ranks would drift apart. Wrap it again."
                )
            # A rank that uses none of the parameters still has to take part in the backward pass.
            replica.outputs = {node.time for x in tensors_in(result) if (node := x._current_node())}
            replica.register()  # a deep copy has not yet
        return result

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Keep the gradients of backward passes on this rank. The next pass outside averages their total."""
        before, self._replica.syncing = self._replica.syncing, False
        try:
            yield
        finally:
            self._replica.syncing = before
