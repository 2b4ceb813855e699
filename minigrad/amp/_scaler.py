"""Dynamic loss scaling, which keeps small float16 gradients from underflowing."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minigrad._base.casting import widen
from minigrad._base.devices import Device, activate, fault_word, is_gpu_array, namespace, to_host
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from minigrad._base.interrupts import atomic, uninterrupted
from minigrad._core.deferral import run_readers, stateful
from minigrad._core.modes import GradMode
from minigrad._core.op import op
from minigrad._core.storage import Storage
from minigrad._core.tensor import Tensor, describe, wrap
from minigrad._core.watching import announce, is_traced
from minigrad.nn._gradients import alike, grad_norm, rescale_grads, rewriting, stored_values
from minigrad.optim import Optimizer

# Between these, both the scale and its inverse are ordinary float32 numbers.
_SMALLEST, _LARGEST = 2.0**-126, 2.0**126
# A scale this many times below its start is checked for having collapsed.
_FALL = 16
# Far more overflows in a row than it takes to try every scale.
_MOST_SKIPS = 2000
_STATE = ("scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker")


class _Verdict:
    """Whether some gradients overflowed. The answer stays on its device until it is needed."""

    def __init__(self, flag: Array) -> None:
        self.flag = flag
        self.overflowed = None if is_gpu_array(flag) else bool(flag[0])


@op(amp="unchanged", name="scale_loss", pattern="elementwise")
def _scaled(x: Array, scale: Array) -> Array:
    return x * scale


_scaled.gradient("x")(lambda g, scale: g * scale)
# The scale is our own, so an earlier `float(loss)` cannot have fed it.
_scaled.takes_constants = lambda node: False  # type: ignore[method-assign]


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before a step.

    A step whose gradients are not all finite is skipped, and the scale shrinks by `backoff_factor`. After
    `growth_interval` good steps in a row it grows by `growth_factor`. If bad batches have driven it far
    lower than the gradients need, it starts again from `init_scale`. The scale lives on the host, so a
    scaler serves tensors on any device, whichever `device` names.
    """

    def __init__(
        self,
        device: Device | str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not re.fullmatch(r"cpu|cuda(:\d+)?", str(device)):
            raise ValueError(
                f'GradScaler: the first argument is the device, "cpu" or "cuda", got {device!r}; '
                "give the scale as init_scale="
            )
        self._enabled = bool(enabled)
        self._scale, self._growth_tracker = _checked_scale("init_scale", init_scale), 0
        self._init_scale, self._skips = self._scale, 0
        self._recovered_from: float | None = None
        self.set_growth_factor(growth_factor)
        self.set_backoff_factor(backoff_factor)
        self.set_growth_interval(growth_interval)
        self._start_round()

    def _start_round(self) -> None:
        self._verdicts: dict[Tensor, _Verdict] = {}  # by gradient, since optimizers may share parameters
        self._unscaled: dict[Optimizer, set[_Verdict]] = {}
        self._stepped: set[Optimizer] = set()
        self._cleared: set[Optimizer] = set()  # unscaled, and without gradients when a loss was next scaled
        self._repeated: set[Optimizer] = set()
        self._peaks: list[float] = []  # the largest scaled gradients, if the scale may have collapsed

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of an iterable of them, times the scale. 16-bit ones become float32."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            loss = widen(outputs)
            like = (np.result_type(loss.dtype, 1.0), loss.device) if is_traced() else None
            return _scaled.apply(loss, self._begin_backward(like))
        if not isinstance(outputs, Iterable) or isinstance(outputs, str | Mapping | np.ndarray):
            raise ValueError(
                f"GradScaler.scale: expected a tensor or a list of them, got {describe(outputs)}"
            )
        scaled = map(self.scale, outputs)
        if isinstance(outputs, list | tuple):
            return getattr(outputs, "_make", type(outputs))(scaled)
        return scaled

    @stateful
    def _begin_backward(self, like: tuple[DType, Device] | None) -> float | Tensor:
        """The scale. A trace would keep a number, so it gets a tensor of this dtype, on this device."""
        self._cleared.update(optimizer for optimizer in self._unscaled if not _gradients(optimizer))
        return self._scale if like is None else wrap(np.array(self._scale, like[0])).to(like[1])

    @stateful
    @atomic
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, for example to clip them.

        float16 gradients become float32, which can hold the quotient, until they are next cleared.
        """
        if not self._enabled:
            return
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(f"GradScaler: expected an optimizer, got {describe(optimizer)}")
        self._forget_unfinished(optimizer)
        if optimizer in self._unscaled:
            earlier = "step" if optimizer in self._stepped else "unscale_"
            raise RuntimeError(
                f"GradScaler.unscale_: {earlier}() has already been called for this optimizer since the last "
                "update(); call update() to end the iteration"
            )
        grads = _gradients(optimizer)
        suspect = self._scale * _FALL <= self._init_scale and (not self._growth_tracker or self._scale < 1)
        with GradMode(False):
            for group in alike(grad for grad in grads if grad not in self._verdicts):
                if suspect:
                    self._peaks.append(_peak(group))
                self._verdicts |= dict.fromkeys(group, _Verdict(_unscale(group, 1 / self._scale)))
        self._unscaled[optimizer] = {self._verdicts[grad] for grad in grads}

    def _forget_unfinished(self, optimizer: Optimizer) -> None:
        """After Ctrl-C a loop starts over with no `update`. Doing so twice means that it never calls one."""
        if optimizer not in self._cleared:
            return
        if optimizer in self._repeated:
            raise RuntimeError("GradScaler: iterations are passing without update(); call it after step()")
        del self._unscaled[optimizer]
        self._stepped.discard(optimizer)
        self._cleared.remove(optimizer)
        self._repeated.add(optimizer)

    @stateful
    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscale, unless that is done, and return `optimizer.step(...)`; or None if it has to be skipped."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if kwargs.get("closure") is not None or (args and callable(args[0])):
            raise RuntimeError("GradScaler.step: a closure is not supported; call backward before the step")
        with uninterrupted():
            self._forget_unfinished(optimizer)
            if optimizer in self._stepped:
                raise RuntimeError(
                    "GradScaler.step: step() has already been called for this optimizer since the last "
                    "update(); call update() to end the iteration"
                )
            if optimizer not in self._unscaled:
                self.unscale_(optimizer)
            self._stepped.add(optimizer)
        return None if self._overflowed(self._unscaled[optimizer]) else optimizer.step(*args, **kwargs)

    @stateful
    @atomic
    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration, once every optimizer has stepped: adjust the scale, or set it to `new_scale`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = self._init_scale = _checked_scale("new_scale", new_scale)
        elif not self._unscaled:
            raise RuntimeError("GradScaler.update: no gradients were checked; call step(optimizer) first")
        elif self._overflowed(set(self._verdicts.values())):
            self._scale = max(float(np.float32(self._scale * self._backoff_factor)), _SMALLEST)
            self._growth_tracker, self._skips = 0, self._skips + 1
        elif self._verdicts:
            self._grow()
        self._start_round()
        if self._skips >= _MOST_SKIPS:
            self._skips = 0
            raise FloatingPointError(
                f"GradScaler: {_MOST_SKIPS} steps in a row were skipped, because the gradients are not "
                "finite at any scale; find the cause with mg.detect_anomaly()"
            )

    def _grow(self) -> None:
        """After a good step. If no scaled gradient reaches 1, most of float16's range is going unused."""
        peak, self._skips = max(self._peaks, default=math.inf), 0
        # Coming straight back to one scale shows that something inside the model overflows above it.
        if peak == 0 or (peak < 1 and self._scale != self._recovered_from):
            self._recovered_from, self._scale, self._growth_tracker = self._scale, self._init_scale, 0
            return
        if self._scale != self._recovered_from:
            self._recovered_from = None
        self._growth_tracker += 1
        if self._growth_tracker >= self._growth_interval:
            self._scale = float(np.float32(min(self._scale * self._growth_factor, _LARGEST)))
            self._growth_tracker = 0

    def _overflowed(self, verdicts: set[_Verdict]) -> bool:
        """Waits at most once for each GPU, and then reads the verdicts on other optimizers too."""
        for verdict in verdicts:
            if verdict.overflowed is None:
                unread = {other for other in self._verdicts.values() if other.overflowed is None}
                _read([other for other in unread if other.flag.device.id == verdict.flag.device.id])
        return any(verdict.overflowed for verdict in verdicts)

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        """The current scale, or 1.0 if scaling is off. This does not wait for a GPU."""
        announce("untraceable", "it reads the scale, which changes from step to step")
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        if not new_factor > 1:
            raise ValueError(f"GradScaler: growth_factor must be above 1, got {new_factor}")
        self._growth_factor = float(new_factor)

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        if not 0 < new_factor < 1:
            raise ValueError(f"GradScaler: backoff_factor must be between 0 and 1, got {new_factor}")
        self._backoff_factor = float(new_factor)

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        if not hasattr(new_interval, "__index__") or new_interval < 1:
            raise ValueError(f"GradScaler: growth_interval must be an integer from 1, got {new_interval!r}")
        self._growth_interval = operator.index(new_interval)

    def state_dict(self) -> dict[str, Any]:
        """The scale and its schedule, under PyTorch's keys. It is empty if scaling is off."""
        return {key: getattr(self, f"_{key.lstrip('_')}") for key in _STATE} if self._enabled else {}

    @atomic
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over a `state_dict`. If it is not valid, nothing changes."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state dict is empty; was it saved with enabled=False?")
        if missing := [key for key in _STATE if key not in state_dict]:
            raise KeyError(f"GradScaler: the state dict has no {missing}")
        loaded = GradScaler("cpu", *(state_dict[key] for key in _STATE[:-1]))
        loaded._growth_tracker = int(state_dict["_growth_tracker"])
        vars(self).update(vars(loaded), _init_scale=self._init_scale)


def _gradients(optimizer: Optimizer) -> list[Tensor]:
    return [p._grad for group in optimizer.param_groups for p in group["params"] if p._grad is not None]


def _peak(grads: list[Tensor]) -> float:
    """The largest magnitude in gradients of one device and dtype."""
    with activate(grads[0].device), np.errstate(all="ignore"):
        return float(to_host(grad_norm([stored_values(grad) for grad in grads], order=math.inf)))


def _checked_scale(name: str, scale: float | Tensor) -> float:
    value = float(scale.item() if isinstance(scale, Tensor) else scale)
    if not _SMALLEST <= value <= _LARGEST:
        raise ValueError(f"GradScaler: {name} must be from 2**-126 to 2**126, got {value}")
    return float(np.float32(value))


def _unscale(grads: list[Tensor], factor: float) -> Array:
    """Multiply gradients of one device and dtype by `factor`, and flag any product that is not finite."""
    with activate(grads[0].device):
        on_device = namespace(stored_values(grads[0])).full((), factor, FLOAT64)
        if grads[0].dtype != FLOAT16:
            with rewriting("GradScaler.unscale_", grads) as arrays:
                return rescale_grads(arrays, None, on_device)
        arrays = [stored_values(grad) for grad in grads]
        widened = [np.empty_like(array, FLOAT32) for array in arrays]
        flag = rescale_grads(arrays, widened, on_device)
    for grad, values in zip(grads, widened, strict=True):
        run_readers(grad._storage)
        grad._array = values if grad.stype == "dense" else grad._array.with_values(values)
        grad._storage, grad._node, grad._view = Storage(), None, None
    return flag


def _read(verdicts: list[_Verdict]) -> None:
    """Fetch verdicts from one GPU in a single transfer, along with any fault that it has to report."""
    flags = [verdict.flag for verdict in verdicts]
    with flags[0].device:
        *found, fault = namespace(flags[0]).concatenate([*flags, fault_word(flags[0])]).get()
    if fault:
        to_host(flags[0])  # raises it
    for verdict, overflowed in zip(verdicts, found, strict=True):
        verdict.overflowed = bool(overflowed)
