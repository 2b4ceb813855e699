"""The backward pass, and the modes that say whether ops are recorded for it."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import minigrad as mg
from minigrad._core.modes import GradMode, Mode, recording
from minigrad.autograd._gradients import accumulate
from minigrad.torch._missing import unsupported
from minigrad.torch._tensor import Tensor, with_shared_grad, wrap
from minigrad.torch._wrapping import quietly

_inferring: ContextVar[tuple[bool, ...]] = ContextVar("minigrad.torch.inference_modes", default=(False,))


class _Fixed(GradMode):
    """A mode that also decorates a function without being called first, as in `@torch.no_grad`."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return cls()(function) if callable(function) else super().__new__(cls)


class no_grad(_Fixed):
    """Stop recording, in a `with` block or a decorated function."""

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_Fixed):
    """Record again inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_Fixed):
    """`no_grad`. What is made in it may be used later like any other tensor."""

    def __new__(cls, mode: Any = True) -> Any:
        return super().__new__(cls, mode)

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)

    def __enter__(self) -> None:
        _inferring.set((*_inferring.get(), not self._enabled))
        super().__enter__()

    def __exit__(self, *exception: object) -> None:
        _inferring.set(_inferring.get()[:-1] or (False,))
        super().__exit__(*exception)


def is_inference_mode_enabled() -> bool:
    return _inferring.get()[-1]


class set_grad_enabled(Mode):
    """Turn recording on or off now. As a `with` block or a decorator, it is put back afterwards."""

    def __init__(self, mode: bool) -> None:
        self.prev, self.mode = recording.get(), bool(mode)
        recording.set(self.mode)

    def __enter__(self) -> None:
        recording.set(self.mode)

    def __exit__(self, *exception: object) -> None:
        recording.set(self.prev)

    def __call__(self, function: Any) -> Any:
        recording.set(self.prev)
        return GradMode(self.mode)(function)


def _natives(tensors: Any) -> list[Any]:
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    return [x.native if isinstance(x, Tensor) else x for x in listed]


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Add the gradients of `tensors` to `.grad` of the leaves, or of only `inputs`."""
    outputs = _natives(tensors)
    seeds = [None] * len(outputs) if grad_tensors is None else _natives(grad_tensors)
    owners = [] if create_graph else list(with_shared_grad.values())
    held: list[Any] = [(x.native, grad.native) for x in owners if (grad := x._held_grad()) is not None]
    if inputs is not None:
        targets = list({id(x): x for x in _natives(inputs)}.values())
        options = {"retain_graph": retain_graph, "allow_unused": True}
        found = quietly(mg.autograd.grad, outputs, targets, seeds, create_graph, **options)
        accumulate([(x, g) for x, g in zip(targets, found, strict=True) if g is not None], create_graph)
    elif len(outputs) == len(seeds) == 1:  # the method, which a compiled step takes in
        quietly(outputs[0].backward, seeds[0], retain_graph, create_graph)
    else:
        quietly(mg.autograd.backward, outputs, seeds, retain_graph, create_graph)
    # The engine adds into a new buffer, and PyTorch into the one that the program may still be holding.
    with GradMode(False):
        for owner, old in held:
            if (
                (new := owner._grad) is not old
                and old.stype == new.stype == "dense"
                and not old.requires_grad
            ):
                old[...], owner._grad = new, old


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to each of `inputs`, leaving `.grad` alone."""
    if not only_inputs:
        raise unsupported("grad", "only_inputs=False", "use backward")
    roots, targets = _natives(outputs), _natives(inputs)
    seeds = [None] * len(roots) if grad_outputs is None else _natives(grad_outputs)

    def gradients(seeds: Any, retain: bool | None) -> list[Any]:
        options = {"retain_graph": retain, "allow_unused": bool(allow_unused or materialize_grads)}
        found = quietly(mg.autograd.grad, roots, targets, list(seeds), create_graph, **options)
        pairs = zip(targets, found, strict=True)
        return [mg.zeros_like(x) if g is None and materialize_grads else g for x, g in pairs]

    if not is_grads_batched:
        results = gradients(seeds, retain_graph)
    else:
        rows = [gradients(each, True) for each in zip(*seeds, strict=True)]
        results = [None if column[0] is None else mg.stack(column) for column in zip(*rows, strict=True)]
    return tuple(None if g is None else wrap(g) for g in results)
