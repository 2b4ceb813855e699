"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_count
from minigrad._base.dtypes import Array, accumulator
from minigrad._core.modes import GradMode
from minigrad._core.tensor import Tensor, wrap
from minigrad.optim._batches import admit
from minigrad.optim._line_search import Point, strong_wolfe
from minigrad.optim._optimizer import Group, Optimizer, Parameters, State


def _dot(a: Array, b: Array) -> float:
    """A complex number counts as two real ones."""
    return float(np.vdot(a, b).real)


def _sizes(x: Array) -> Array:
    return np.abs(x.view(x.real.dtype))


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth losses on the whole data. A step is up to `max_iter` moves.

    All parameters are one group on one device. `line_search_fn="strong_wolfe"` chooses each move's length.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = as_count("LBFGS", "max_iter", max_iter, 1) * 5 // 4 if max_eval is None else max_eval
        limits = {"lr": lr, "max_iter": max_iter, "max_eval": max_eval, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, limits | tolerances | {"line_search_fn": line_search_fn})

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: takes only one parameter group, since it moves all parameters as one")
        super().add_param_group(param_group)

    def _check(self, group: Group) -> None:
        self._require_nonnegative(group, "lr", "max_eval")
        as_count("LBFGS", "history_size", group["history_size"], 1)
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', got {search!r}")

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """`closure` clears the gradients, computes them and returns the loss. This returns the first."""
        (group,), losses = self.param_groups, list[Any]()
        state = self.state[group["params"][0]]
        for key, start in {"func_evals": 0, "n_iter": 0, "old_dirs": [], "old_stps": [], "ro": []}.items():
            state.setdefault(key, start)

        def evaluate() -> tuple[float, Array]:
            with GradMode(True):
                loss = closure()
            if loss is None:
                raise TypeError("LBFGS: the closure must return the loss")
            losses.append(None if losses else loss)
            state["func_evals"] += 1
            admit("LBFGS", group["params"], False)
            grads = [_ops.zeros_like(p) if p.grad is None else p.grad for p in group["params"]]
            return loss.item() if hasattr(loss, "item") else float(loss), _flat(grads)

        with GradMode(False):
            loss, grad = evaluate()
            for moves in range(1, group["max_iter"] + 1):
                if _sizes(grad).max() <= group["tolerance_grad"]:
                    break
                state["n_iter"] += 1
                direction = _direction(state, grad, group["history_size"])
                first = min(1.0, 1 / float(_sizes(grad).sum())) if state["n_iter"] == 1 else 1.0
                here = Point(0.0, loss, _dot(grad, direction), grad)
                state.update(d=wrap(direction), t=first * float(group["lr"]), prev_flat_grad=wrap(grad))
                state["prev_loss"], scale = loss, float(_sizes(direction).max())
                if here.slope > -group["tolerance_change"]:
                    break
                move = _Line(group["params"], direction, evaluate)
                if group["line_search_fn"]:
                    tries = group["max_eval"] - len(losses)
                    state["t"], loss, _, grad = strong_wolfe(move.evaluate, here, state["t"], scale, tries)
                move.to(state["t"])
                if not group["line_search_fn"] and moves < group["max_iter"]:
                    loss, grad = evaluate()
                stalled = abs(loss - here.loss) < group["tolerance_change"]
                if (
                    stalled
                    or abs(state["t"]) * scale <= group["tolerance_change"]
                    or len(losses) >= group["max_eval"]
                ):
                    break
        return losses[0]


def _flat(tensors: list[Tensor]) -> Array:
    parts = [x.detach().tostype("dense").ravel() for x in tensors]
    flat = _ops.concatenate(parts)
    return flat.astype(accumulator(flat.dtype))._array


class _Line:
    """The parameters as they were, moved some way along `direction`."""

    def __init__(
        self, params: list[Tensor], direction: Array, measure: Callable[[], tuple[float, Array]]
    ) -> None:
        self.params, self.start, self.direction, self.measure = params, _flat(params), direction, measure

    def to(self, length: float) -> None:
        values, start = wrap(self.start + length * self.direction), 0
        for p in self.params:
            part = values[start : (start := start + p.size)].reshape(p.shape)
            p[...] = part if p.dtype.kind == "c" else part.real

    def evaluate(self, length: float) -> Point:
        self.to(length)
        try:
            loss, grad = self.measure()
        except BaseException:
            self.to(0.0)  # a trial may be far worse than where it began
            raise
        return Point(length, loss, _dot(grad, self.direction), grad)


def _direction(state: State, grad: Array, remembered: int) -> Array:
    """Learn from the last move, and apply the estimated inverse Hessian by the two-loop recursion."""
    changes, moves, weights = state["old_dirs"], state["old_stps"], state["ro"]
    if "d" in state:
        change, move = grad - state["prev_flat_grad"]._array, state["d"]._array * float(state["t"])
        if (curvature := _dot(change, move)) > 1e-10:
            for history, newest in (changes, wrap(change)), (moves, wrap(move)), (weights, 1 / curvature):
                history[:] = [*history, newest][-remembered:]
            state["H_diag"] = curvature / _dot(change, change)
    pairs = [(y._array, s._array, float(w)) for y, s, w in zip(changes, moves, weights, strict=True)]
    direction, shares = -grad, []
    for change, move, weight in reversed(pairs):
        shares.append(_dot(move, direction) * weight)
        direction -= shares[-1] * change
    direction *= float(state.setdefault("H_diag", 1))
    for change, move, weight in pairs:
        direction += (shares.pop() - _dot(change, direction) * weight) * move
    return direction
