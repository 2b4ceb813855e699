"""Functions that watch or change what goes into a module and comes out of it, in either direction."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from minigrad import _ops
from minigrad._base.devices import activate
from minigrad._core.backward import conjugate
from minigrad._core.deferral import Deferring
from minigrad._core.hooks import Handle
from minigrad._core.modes import recording
from minigrad._core.operands import as_tensor, as_tensors
from minigrad._core.tape import Node, Operation, Saved, module_call, output_node, pick
from minigrad._core.tensor import Tensor, describe, wrap
from minigrad._core.watching import watched, watchers
from minigrad.nn._module.nested import map_tensors, parts_of

Stage: TypeAlias = Literal["before forward", "after forward", "before backward", "after backward"]
# An entry for each argument or result, or for each tensor inside it. None stands for no gradient.
Gradients: TypeAlias = tuple[Tensor | None, ...]


@dataclass
class Hook:
    stage: Stage
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


class Hooks:
    """One module's hooks, in the order that they run."""

    def __init__(self) -> None:
        # Each hook has a dict to itself, which its handle empties.
        self.slots: list[dict[int, Hook]] = []

    def add(self, hook: Hook, prepend: bool) -> Handle:
        if not callable(hook.function):
            raise TypeError(f"a module's hook must be callable, got {describe(hook.function)}")
        slot: dict[int, Any] = {}
        others = [other for other in self.slots if other]
        self.slots = [slot, *others] if prepend else [*others, slot]
        return Handle(slot, hook)

    def at(self, stage: Stage) -> list[Hook]:
        return [hook for slot in self.slots for hook in list(slot.values()) if hook.stage == stage]

    def call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`module.forward(*args, **kwargs)`, with the hooks around it."""
        result, backward_hooks, waiting = None, None, None
        try:
            for hook in self.at("before forward"):
                args, kwargs = _new_arguments(hook, module, args, kwargs)
            if recording.get() and (self.at("before backward") or self.at("after backward")):
                backward_hooks = _BackwardHooks(module, self.at("before backward"), self.at("after backward"))
                args = backward_hooks.enter(args)
            result = module.forward(*args, **kwargs)
            if backward_hooks is not None:
                backward_hooks.repeat_writes()
            waiting = self.at("after forward")
            while waiting:
                result = _new_result(waiting.pop(0), module, args, kwargs, result)
            return result if backward_hooks is None else backward_hooks.leave(result)
        except Exception as error:
            for hook in self.at("after forward") if waiting is None else waiting:
                try:
                    result = _new_result(hook, module, args, kwargs, result) if hook.always_call else result
                except Exception as second:
                    error.add_note(f"A forward hook with always_call then raised {second!r}")
            raise
        finally:
            if backward_hooks is not None:
                backward_hooks.restore_arguments(args)


def _new_arguments(hook: Hook, module: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    returned = hook(module, args, kwargs) if hook.with_kwargs else hook(module, args)
    if returned is None:
        return args, kwargs
    if not hook.with_kwargs:
        return returned if isinstance(returned, tuple) else (returned,), kwargs
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError(
            f"{type(module).__name__}: a forward pre-hook with_kwargs must return None or (args, kwargs), "
            f"got {describe(returned)}"
        )
    return returned


def _new_result(hook: Hook, module: Any, args: Any, kwargs: Any, result: Any) -> Any:
    returned = hook(module, args, *([kwargs] if hook.with_kwargs else []), result)
    return result if returned is None else returned


def _entries(values: Sequence[Any]) -> list[Tensor | None]:
    """The tensors among and inside `values`, with None for each value that has none."""
    entries: list[Tensor | None] = []

    def note(x: Tensor) -> Tensor:
        entries.append(x)
        return x

    for value in values:
        start = len(entries)
        map_tensors(note, value)
        if len(entries) == start:
            entries.append(None)
    return entries


class _GradientHook(Operation):
    """Passes values through, and shows all of their gradients at once to `see`, which returns new ones."""

    joint = True

    def __init__(self, count: int, see: Callable[[Gradients], Gradients]) -> None:
        super().__init__("a module's backward hook")
        self.outputs, self.see = tuple(range(count)), see

    def gradients(self, g: Any, saved: Saved) -> Any:
        # Copies, since a hook may write to what it is shown.
        shown = [None if part is None else conjugate(as_tensor(part).copy()) for part in g]
        seen = [None if part is None else conjugate(part) for part in self.see(tuple(shown))]
        return [part if part is None or recording.get() else part._array for part in seen]

    def push(self, tangents: dict[Any, Any], saved: Saved, lead: tuple[int, ...]) -> Any:
        return [tangents.get(i) for i in self.outputs]

    def __call__(self, values: Sequence[Any]) -> tuple[Any, ...]:
        tracked = {
            i: node for i, x in enumerate(values) if isinstance(x, Tensor) and (node := x._current_node())
        }
        passed = list(values)
        if tracked:
            first = next(iter(tracked.values()))
            edges = tuple((node, pick(i), i) for i, node in tracked.items())
            joint_node = Node(self, edges, {}, {}, first.shape, first.dtype)
            for i in tracked:
                with activate(values[i].device):
                    array = values[i]._array.copy(order="K")
                passed[i] = wrap(array, output_node(joint_node, i, array))
        return tuple(passed)


class _BackwardHooks:
    """The backward hooks of one call: a `_GradientHook` after the module and one before it."""

    def __init__(self, module: Any, before: list[Hook], after: list[Hook]) -> None:
        self.module, self.before, self.after = module, before, after
        self.grad_output: Gradients | None = None
        self.originals: dict[Any, Any] = {}

    def enter(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """The hooked arguments. A list or dict among them stays the caller's, since `forward` may fill it."""
        given = _entries(args)
        passed = _GradientHook(len(given), self._see_inputs)(given) if self.after else given
        self.originals = {new: old for new, old in zip(passed, given, strict=True) if new is not old}
        self.inputs_hooked = bool(self.originals)
        self.forms = [None if x is None else (x.shape, x.dtype, x.device) for x in given]
        remaining = (x for x in passed if x is not None)
        return map_tensors(lambda _: next(remaining), args, in_place=True)  # type: ignore[no-any-return]

    def repeat_writes(self) -> None:
        """Let a module that works in place reach the arguments of which it got copies."""
        for new, old in self.originals.items():
            if new._storage.written_at:
                old[...] = new

    def restore_arguments(self, args: tuple[Any, ...]) -> None:
        """Put the caller's own tensors back in its containers."""
        originals, self.originals = self.originals, {}
        map_tensors(lambda x: originals.get(x, x), args, in_place=True)

    def leave(self, result: Any) -> Any:
        if not isinstance(result, Tensor | None) and parts_of(result) is None:
            raise TypeError(
                f"{type(self.module).__name__}: backward hooks cannot find the tensors in a "
                f"{type(result).__name__}. Return them in tuples, lists, dicts or dataclasses."
            )
        given = _entries(result if isinstance(result, tuple | list) else [result])
        remaining = (x for x in _GradientHook(len(given), self._see_outputs)(given) if x is not None)
        return map_tensors(lambda _: next(remaining), result)

    def _see_outputs(self, grad_output: Gradients) -> Gradients:
        for hook in self.before:
            grad_output = self._replaced(grad_output, hook(self.module, grad_output))
        self.grad_output = grad_output
        if not self.inputs_hooked:  # no gradient will reach the arguments, so call their hooks now
            self._see_inputs((None,) * len(self.forms))
        return grad_output

    def _see_inputs(self, grad_input: Gradients) -> Gradients:
        grad_output, self.grad_output = self.grad_output, None
        if grad_output is None:  # a higher derivative can come this way without passing the results
            return grad_input
        if self.inputs_hooked:  # then, as in PyTorch, every tensor among the arguments shows a gradient
            grad_input = tuple(
                _ops.zeros(*form[:2], device=form[2]) if form and g is None else g
                for g, form in zip(grad_input, self.forms, strict=True)
            )
        for hook in self.after:
            grad_input = self._replaced(grad_input, hook(self.module, grad_input, grad_output))
        return grad_input

    def _replaced(self, old: Gradients, new: Any) -> Gradients:
        if new is None:
            return old
        caller = f"{type(self.module).__name__}: a backward hook"
        if not isinstance(new, tuple | list) or len(new) != len(old):
            raise RuntimeError(f"{caller} must return None or {len(old)} gradients in a tuple, got {new!r}")
        checked: list[Tensor | None] = []
        for before, after in zip(old, new, strict=True):
            if after is not None:
                after = as_tensors(caller, after, *([] if before is None else [before]))[0]
                if before is None or after.shape != before.shape:
                    expected = None if before is None else f"shape {before.shape}"
                    raise RuntimeError(f"{caller} must replace {expected} with the same, got {after.shape}")
                after = after.astype(before.dtype, copy=False)
            checked.append(after)
        return tuple(checked)


class Hookable:
    """The part of `Module` that calls `forward`. Without hooks, that costs one look at an attribute."""

    # Subclasses choose their own parameters.
    forward: Callable[..., Any]
    _call_hooks: Hooks | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (forward := getattr(self, "forward", None)) is None:
            raise NotImplementedError(f"{type(self).__name__} needs a forward method")
        if not (recording.get() or watchers.get()):  # only nodes and watchers ask which module is running
            return forward(*args, **kwargs) if self._call_hooks is None else _call(self, args, kwargs)
        token = module_call.set((weakref.ref(self), type(self), module_call.get()))
        try:
            if (found := watchers.get()) and not (len(found) == 1 and isinstance(found[0], Deferring)):
                return watched("on_module", _call)(self, args, kwargs)
            return forward(*args, **kwargs) if self._call_hooks is None else _call(self, args, kwargs)
        finally:
            module_call.reset(token)

    def _add_hook(self, hook: Hook, prepend: bool) -> Handle:
        if self._call_hooks is None:
            self._call_hooks = Hooks()
        return self._call_hooks.add(hook, prepend)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args[, kwargs])` before `forward`. It may return new arguments."""
        return self._add_hook(Hook("before forward", hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Handle:
        """Call `hook(module, args[, kwargs], result)` after `forward`. It may return a new result.

        With `always_call` it runs even if something before it raised.
        """
        return self._add_hook(Hook("after forward", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Handle:
        """Call `hook(module, grad_output)` as backward reaches the results. It may return new gradients."""
        return self._add_hook(Hook("before backward", hook), prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> Handle:
        """Call `hook(module, grad_input, grad_output)` as backward reaches the positional arguments.

        It may return a new `grad_input`. Both tuples are flat: an LSTM's results give `(output, h, c)`.
        """
        return self._add_hook(Hook("after backward", hook), prepend)


def _call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if module._call_hooks is None:
        return module.forward(*args, **kwargs)
    return module._call_hooks.call(module, args, kwargs)
