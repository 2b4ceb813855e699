"""How much a batch's mean counts for in an epoch's: the denominator that it was taken over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minigrad import _ops
from minigrad._base.devices import is_gpu_array
from minigrad._core.deferral import waiting
from minigrad._core.tensor import Tensor, raw
from minigrad._core.watching import Watcher
from minigrad._ops._moments import _mean
from minigrad._ops._reductions import _sum
from minigrad.nn._loss.base import _average
from minigrad.nn._loss.cross_entropy import _charge_all
from minigrad.nn._loss.elementwise_ops import _total_penalty


class _Reduction(NamedTuple):
    op: Any
    operand: Tensor
    result: Tensor


class Denominators(Watcher):
    """Notes what a loss or a metric divides by. A lambda hides its options, but not its ops."""

    passive = True

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._lengths = {samples}  # of first axes that run over the batch: flattened, or masked
        self._of_losses: list[Any] = []
        self._reductions: list[_Reduction] = []
        self._origins: dict[Tensor, Tensor] = {}  # the reduction that a number comes from, as `n + eps` does
        self._quotient: Sequence[Any] = ()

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
            summed = not inputs[1].ndim and self._reductions and self._reductions[-1].op is _sum
            self._of_losses.append(self._reductions[-1].result if summed else inputs[1])
        elif op is _charge_all and options["mean"]:
            self._of_losses.append(int((inputs[1]._array != options["ignore_index"]).sum()))
        elif op is _total_penalty and options["count"] != 1:
            count = options["count"]  # which is a fraction if it was scaled
            self._of_losses.append(count if count > 1 else max(x.size for x in inputs))
        elif op is _ops.divide:
            self._quotient = inputs
        elif _length(inputs[0]) is not None:
            kind = _sum if op in (_charge_all, _total_penalty) else op
            self._reductions.append(_Reduction(kind, inputs[0], results[0]))
            self._origins[results[0]] = results[0]
        elif len(origins := {self._origin(x) for x in inputs} - {None}) == 1:
            self._origins[results[0]] = origins.pop()
        return results

    def _origin(self, x: Any) -> Any:
        return self._origins.get(x) if isinstance(x, Tensor) else None

    def _divides(self, total: Tensor, count: Tensor) -> bool:
        """Whether it took `total / count`, perhaps with a guard against 0 such as `max(count, 1)`."""
        if not self._quotient or self._origin(self._quotient[0]) is not total:
            return False
        if (origin := self._origin(divisor := self._quotient[1])) is not None:
            return origin is count
        number, divisor = count.item(), _ops.asarray(divisor).item()  # it has been read, so there is no wait
        return bool(abs(divisor - number) < 1e-3 or number < divisor == 1)

    def total(self) -> float | Tensor:
        """The denominator, or the number of samples if the function was no mean of a kind that is known."""
        if len(self._of_losses) > 1:  # no one denominator serves them all
            return self._samples
        if self._of_losses:
            return x if isinstance(x := self._of_losses[0], int | float) else _total(x)
        kinds = [reduction.op for reduction in self._reductions]
        if kinds == [_mean] and len(values := self._reductions[0].operand) in self._lengths:
            return int(values.size)
        if kinds == [_sum, _sum]:
            a, b = (reduction.result for reduction in self._reductions)
            return b if self._divides(a, b) else a if self._divides(b, a) else self._samples
        if kinds == [_sum, _mean]:
            (_, mask, count), (_, values, _) = self._reductions
            if (mask.dtype.kind, mask.shape) == ("b", values.shape):
                return count  # mean(where=mask)
        return self._samples


def _length(x: Any) -> int | None:
    return len(x) if isinstance(x, Tensor) and x.ndim else None


def _total(counts: Any) -> float | Tensor:
    """A number if that needs no wait, since a number is cheaper to keep."""
    if waiting or is_gpu_array(values := raw(counts)):
        return _ops.asarray(counts).sum()
    return float(values.sum())
