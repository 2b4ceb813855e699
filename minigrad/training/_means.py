"""How much a batch's mean counts for in an epoch's: the denominator that it was taken over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigrad import _ops
from minigrad._base.devices import is_gpu_array
from minigrad._core.tensor import Tensor, raw
from minigrad._core.watching import Watcher
from minigrad.nn._loss.base import _average
from minigrad.nn._loss.cross_entropy import _charge_all
from minigrad.nn._loss.elementwise_ops import _total_penalty


class _Reduction(NamedTuple):
    name: str
    operand: Tensor
    result: Tensor


class Denominators(Watcher):
    """Notes what a loss or a metric divides by. A lambda hides its options, but not its ops."""

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._lengths = {samples}  # of first axes that run over the batch: flattened, or masked
        self._of_losses: list[Any] = []
        self._reductions: list[_Reduction] = []
        self._divisor: Any = None

    def on_op(
        self, proceed: Callable[..., Any], op: Any, inputs: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        results = proceed(op, inputs, options)
        if results[0].ndim:
            if op.pattern == "moves" and _length(inputs[0]) in self._lengths:
                self._lengths.add(len(results[0]))
            return results
        if op is _average:
            # A total of weights may come scaled, as `mse_loss`'s does, so the sum that made it is taken.
            summed = not inputs[1].ndim and self._reductions and self._reductions[-1].name == "sum"
            self._of_losses.append(self._reductions[-1].result if summed else inputs[1])
        elif op is _charge_all and options["mean"]:
            self._of_losses.append(int((inputs[1]._array != options["ignore_index"]).sum()))
        elif op is _total_penalty and options["count"] != 1:
            count = options["count"]  # which is a fraction if it was scaled
            self._of_losses.append(count if count > 1 else max(x.size for x in inputs))
        elif op.name == "divide":
            self._divisor = inputs[1]
        elif _length(inputs[0]) is not None:
            name = "sum" if op in (_charge_all, _total_penalty) else op.name
            self._reductions.append(_Reduction(name, inputs[0], results[0]))
        return results

    def total(self) -> float | Tensor:
        """The denominator, or the number of samples if the function was no mean of a kind that is known."""
        if self._of_losses:
            first, *others = (x if isinstance(x, int | float) else _sum(x) for x in self._of_losses)
            return sum(others, first)
        match self._reductions:
            case [("mean", values, _)] if len(values) in self._lengths:
                return int(values.size)
            case [("sum", _, a), ("sum", _, b)] if self._divisor is a or self._divisor is b:
                return self._divisor
            case [("sum", mask, count), ("mean", values, _)] if (mask.dtype.kind, mask.shape) == (
                "b",
                values.shape,
            ):
                return count  # mean(where=mask)
        return self._samples


def _length(x: Any) -> int | None:
    return len(x) if isinstance(x, Tensor) and x.ndim else None


def _sum(counts: Any) -> float | Tensor:
    """A number if that needs no wait, since a number is cheaper to keep."""
    values = raw(counts)
    return _ops.asarray(counts).sum() if is_gpu_array(values) else float(values.sum())
