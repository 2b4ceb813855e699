"""Users' own ops, written on tensors. Each class is served by one `mg.Function`."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad._core import tensor as core
from minigrad._core.modes import GradMode, recording
from minigrad._core.storage import owner
from minigrad._core.tape import dead_end
from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._tensor import Tensor, wrap

__all__ = ["Function", "FunctionCtx", "once_differentiable"]
__getattr__ = module_getattr(__name__)


class FunctionCtx:
    """Carries values from `forward` to `backward`."""

    needs_input_grad: tuple[bool, ...]
    saved_tensors: tuple[Any, ...] = ()
    _dirty: tuple[Tensor, ...] = ()
    _constant: tuple[Tensor, ...] = ()

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        self._for_jvp = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """A hint. An unused result's gradient is always given as zeros."""


def _tensor(value: Any, tracked: bool = False) -> Any:
    """What the engine hands over, a raw array or a native tensor, as a Tensor."""
    if value is None:
        return None
    x = value if isinstance(value, mg.Tensor) else mg.asarray(value)
    return wrap(x.requires_grad_() if tracked and not x.requires_grad and not recording.get() else x)


def _argument(x: Tensor | None, array: Any) -> Any:
    """The caller's own tensor, unless `array` is one example of it under `vmap`."""
    whole = x is not None and not x.native._storage.level and owner(array) is owner(core.metadata(x.native))
    return x if whole else _tensor(array)


def _handed_back(returned: Any, like: Any) -> list[Any]:
    """Gradients or tangents as the engine takes them: native if it gave those, and otherwise raw."""
    listed = returned if isinstance(returned, tuple | list) else [returned]
    convert: Any = (lambda x: x) if any(isinstance(each, mg.Tensor) for each in like) else core.raw
    return [convert(x.native) if isinstance(x, Tensor) else x for x in listed]


class _Call:
    """One `apply`. Under `vmap` its `forward` runs for each example, each time with a context of its own."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.function, self.kwargs = function, kwargs
        # The tape holds this, and must not keep alive what `forward` did not save.
        self.args = [weakref.ref(x) if isinstance(x, Tensor) else x for x in args]
        self.applying = True  # `vmap` may run `forward` again, in the backward pass
        self.contexts: list[FunctionCtx] = []

    def forward(self, engine: Any, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        args = [
            x if array is None else _argument(x(), array) for x, array in zip(self.args, arrays, strict=True)
        ]
        ctx = FunctionCtx()
        ctx.needs_input_grad = engine.needs_input_grad
        with GradMode(False):
            if hasattr(self.function, "setup_context"):
                returned = self.function.forward(*args)
                self.function.setup_context(ctx, tuple(args), returned)
            else:
                returned = self.function.forward(ctx, *args, **self.kwargs)
        if self.applying:
            self.returned, self.ctx = returned, ctx
        self.is_tensor = [
            isinstance(y, Tensor) for y in (returned if isinstance(returned, tuple) else [returned])
        ]
        results = [
            y for y in (returned if isinstance(returned, tuple) else [returned]) if isinstance(y, Tensor)
        ]
        # The engine knows inputs and results by their arrays' identity, and keeps them safe from writes.
        known = {id(x): array for x, array in zip(args, arrays, strict=True) if array is not None}
        outputs = [core.raw(y.native).view() for y in results]
        known |= {
            id(y): array
            for y, array in zip(results, outputs, strict=True)
            if id(y) not in known or any(y is x for x in ctx._dirty)
        }
        engine.tensors, engine.call, engine.index = {}, self, len(self.contexts)
        for name, value in list(vars(ctx).items()):
            if name in ("saved_tensors", "_for_jvp") or (isinstance(value, Tensor) and id(value) in known):
                listed = value if isinstance(value, tuple) else (value,)
                parts = [
                    (None, False) if x is None else (known.get(id(x), core.raw(x.native)), x.requires_grad)
                    for x in listed
                ]
                engine.tensors[name] = parts if isinstance(value, tuple) else parts[0]
                delattr(ctx, name)
        self.contexts.append(ctx)
        return tuple(outputs)

    def run(self, method: str, engine: Any, given: Any) -> Any:
        """Call `backward` or `jvp`, with the saved tensors back on the context."""
        ctx = self.contexts[engine.index]
        for name, parts in engine.tensors.items():
            setattr(
                ctx,
                name,
                tuple(_tensor(*part) for part in parts) if isinstance(parts, list) else _tensor(*parts),
            )
        if method == "jvp":
            ctx.saved_tensors = getattr(ctx, "_for_jvp", ctx.saved_tensors)
        tensors = iter(map(_tensor, given))
        arguments = (
            list(tensors) if method == "jvp" else [next(tensors) if real else None for real in self.is_tensor]
        )
        try:
            return _handed_back(getattr(self.function, method)(ctx, *arguments), given)
        finally:
            for name in engine.tensors:
                delattr(ctx, name)

    def finish(self, natives: tuple[mg.Tensor, ...]) -> Any:
        """What `forward` returned, with the recorded results in it. The tape keeps none of its tensors."""
        several, ctx, recorded = isinstance(self.returned, tuple), self.ctx, iter(natives)
        results = list(self.returned) if several else [self.returned]
        for position, y in enumerate(results):
            if isinstance(y, Tensor):
                native = next(recorded)
                results[position] = wrap(native.detach() if any(y is x for x in ctx._constant) else native)
                if any(y is x for x in ctx._dirty):
                    results[position] = y.copy_(results[position])
        for each in self.contexts:
            each._dirty = each._constant = ()
        self.applying, self.returned = False, None
        return tuple(results) if several else results[0]


class Function:
    """An op with its own gradient. Subclass it with static `forward` and `backward`, and call `apply`."""

    generate_vmap_rule = False
    _native: type[mg.Function]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        methods: dict[str, Any] = {"forward": lambda engine, *arrays, call: call.forward(engine, arrays)}
        if hasattr(cls, "backward"):
            methods["backward"] = lambda engine, *given: engine.call.run("backward", engine, given)
        if hasattr(cls, "jvp"):
            methods["jvp"] = lambda engine, *given: [
                x for x in engine.call.run("jvp", engine, given) if x is not None
            ]
        cls._native = type(cls.__name__, (mg.Function,), {k: staticmethod(v) for k, v in methods.items()})

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise unsupported(type(self).__name__, "calling an instance", "use static methods and apply")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        if hasattr(cls, "setup_context"):
            bound = inspect.signature(cls.forward).bind(*args, **kwargs)  # type: ignore[attr-defined]
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if any(isinstance(x, Tensor) and x.requires_grad for x in kwargs.values()):
            raise TypeError(
                f"{cls.__name__}.apply: a tensor that needs a gradient must be passed by position"
            )
        call = _Call(cls, args, kwargs)
        return call.finish(
            cls._native.apply(*(x.native if isinstance(x, Tensor) else None for x in args), call=call)
        )


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Say that a `backward` has no derivative, so that asking for one raises."""

    @functools.wraps(fn)
    def backward(ctx: Any, *grads: Any) -> Any:
        with GradMode(False):
            returned = fn(ctx, *grads)
        if not recording.get():
            return returned
        tensors = [x for x in (*grads, *ctx.saved_tensors) if isinstance(x, Tensor)]
        sources = [node for x in tensors if (node := x.native._current_node())]

        def ended(g: Any) -> Any:
            if not isinstance(g, Tensor) or not sources:
                return g
            array = core.raw(g.native).copy()
            return wrap(
                core.wrap(
                    array, dead_end(f"backward: {fn.__qualname__} is once_differentiable", sources, array)
                )
            )

        return tuple(map(ended, returned)) if isinstance(returned, tuple) else ended(returned)

    return backward
