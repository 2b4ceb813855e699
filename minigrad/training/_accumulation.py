"""Gathering the gradient of one large batch from several small ones."""

from __future__ import annotations

from minigrad import _ops
from minigrad._base.dtypes import FLOAT64
from minigrad._core.deferral import stateful
from minigrad._core.modes import no_grad
from minigrad._core.tensor import Tensor
from minigrad.nn._gradients import alike, rescale_grads, rewriting
from minigrad.optim import Optimizer


class Accumulation:
    """Keeps the optimizer's gradients at the weighted mean over a step's batches so far.

    A sum divided at the end would be simpler, but overflows float16 where the large batch does not.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self.begin()

    def begin(self) -> None:
        self._total = 0.0
        self.took_latest = False  # whether the latest batch had a backward pass

    def add(self, loss: Tensor, weight: float | Tensor) -> None:
        """Take in the gradient of `loss`, a mean whose denominator is `weight`."""
        weight = weight.detach().item() if isinstance(weight, Tensor) else weight
        before, self._total = self._total, self._total + weight
        self.took_latest = bool(weight or not before)
        if not before:
            self._optimizer.zero_grad()  # a mean over nothing may have left NaN
            loss.backward()
        elif weight:
            _scale_gradients(self._optimizer, before / self._total)
            # As a tensor, so that `mg.compile` does not take each share for a new constant.
            loss.backward(_ops.asarray(weight / self._total, loss.dtype, device=loss.device))


@stateful
@no_grad
def _scale_gradients(optimizer: Optimizer, factor: float) -> None:
    for group in alike(p._grad for p in optimizer._parameters() if p._grad is not None):
        with rewriting("fit", group) as arrays:
            rescale_grads(arrays, None, _ops.asarray(factor, FLOAT64, device=group[0].device)._array)
