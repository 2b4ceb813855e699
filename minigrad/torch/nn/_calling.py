"""The part of `Module` that calls `forward`, with hooks kept where PyTorch keeps them."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from minigrad._core.modes import recording
from minigrad.nn._module.hooks import Hook, _BackwardHooks, _new_arguments, _new_result
from minigrad.torch._hooks import RemovableHandle, add_hook
from minigrad.torch._missing import unsupported
from minigrad.torch._wrapping import unwrap_tree, wrap_tree
from minigrad.torch.compiler import compiled_function

Hooks = OrderedDict[int, Any]
Function = Callable[..., Any]

CALL_HOOKS = (
    "_forward_pre_hooks", "_forward_pre_hooks_with_kwargs", "_forward_hooks", "_forward_hooks_with_kwargs",
    "_forward_hooks_always_called", "_backward_pre_hooks", "_backward_hooks",
)  # fmt: skip


class Calling:
    _forward_pre_hooks: Hooks
    _forward_pre_hooks_with_kwargs: Hooks
    _forward_hooks: Hooks
    _forward_hooks_with_kwargs: Hooks
    _forward_hooks_always_called: Hooks
    _backward_pre_hooks: Hooks
    _backward_hooks: Hooks
    _compiled_call_impl: Function | None = None

    def _no_forward(self, *input: Any, **options: Any) -> Any:
        raise NotImplementedError(
            f'Module [{type(self).__name__}] is missing the required "forward" function'
        )

    forward: Function = _no_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call_impl or _has_hooks(self) or _has_hooks(everywhere):
            return (self._compiled_call_impl or self._call_impl)(*args, **kwargs)
        return self.forward(*args, **kwargs)

    def _call_impl(self, *args: Any, **kwargs: Any) -> Any:
        if _has_hooks(self) or _has_hooks(everywhere):
            return _call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def compile(self, *args: Any, **hints: Any) -> None:
        """`torch.compile`, in place."""
        self._compiled_call_impl = compiled_function(self._call_impl)

    def register_forward_pre_hook(
        self, hook: Function, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        marks = self._forward_pre_hooks_with_kwargs, with_kwargs
        return add_hook(self._forward_pre_hooks, hook, prepend, marks)

    def register_forward_hook(
        self, hook: Function, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        marks = (
            (self._forward_hooks_with_kwargs, with_kwargs),
            (self._forward_hooks_always_called, always_call),
        )
        return add_hook(self._forward_hooks, hook, prepend, *marks)

    def register_full_backward_pre_hook(self, hook: Function, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Function, prepend: bool = False) -> RemovableHandle:
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Function) -> RemovableHandle:
        """PyTorch shows this hook the inputs of the module's last op. Only a bare activation's are known."""
        known = not (vars(self)["_parameters"] or vars(self)["_modules"])
        return self.register_full_backward_hook(
            hook if known else lambda module, _, grad_output: hook(module, _Unknown(), grad_output)
        )


class _Unknown:
    def __getitem__(self, key: object) -> Any:
        what = "reading grad_input of a module that has parameters or children"
        raise unsupported("register_backward_hook", what, "use register_full_backward_hook")


# Holds the hooks that run for every module.
everywhere = Calling()
vars(everywhere).update({name: OrderedDict() for name in CALL_HOOKS})


def _has_hooks(x: Calling) -> object:
    return x._forward_hooks or x._forward_pre_hooks or x._backward_hooks or x._backward_pre_hooks


def _on_natives(hook: Function) -> Any:
    return lambda module, *gradients: unwrap_tree(hook(module, *wrap_tree(gradients)))


def _call_with_hooks(module: Calling, args: Any, kwargs: Any) -> Any:
    owners, result, backward = (everywhere, module), None, None

    def after_forward() -> list[Hook]:
        return [
            Hook(
                "after forward",
                hook,
                key in x._forward_hooks_with_kwargs,
                key in x._forward_hooks_always_called,
            )
            for x in owners
            for key, hook in x._forward_hooks.items()
        ]

    waiting = None
    try:
        for x in owners:
            for key, function in list(x._forward_pre_hooks.items()):
                hook = Hook("before forward", function, key in x._forward_pre_hooks_with_kwargs)
                args, kwargs = _new_arguments(hook, module, args, kwargs)
        before = [_on_natives(hook) for x in owners for hook in x._backward_pre_hooks.values()]
        after = [_on_natives(hook) for x in owners for hook in x._backward_hooks.values()]
        if (before or after) and recording.get():
            backward = _BackwardHooks(module, before, after)
            args = _through(backward.enter, args)
        result = module.forward(*args, **kwargs)
        if backward is not None:
            backward.repeat_writes()
        waiting = after_forward()
        while waiting:
            result = _new_result(waiting.pop(0), module, args, kwargs, result)
    except Exception:
        for hook in after_forward() if waiting is None else waiting:
            if hook.always_call:
                _new_result(hook, module, args, kwargs, result)
        raise
    if backward is None:
        return result
    return (
        _through(backward.leave, result) if type(result) is tuple else _through(backward.leave, (result,))[0]
    )


def _through(hooked: Function, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """As in PyTorch, backward hooks see the tensors among `values`, and None for anything else."""
    natives = hooked(tuple(getattr(x, "native", None) for x in values))
    return tuple(
        x if native is None else wrap_tree(native) for x, native in zip(values, natives, strict=True)
    )
