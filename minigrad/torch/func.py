"""Function transforms: minigrad's, under PyTorch's names and arguments."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import minigrad as mg
from minigrad.torch._functions.table import MEMBERS
from minigrad.torch._missing import module_getattr, unsupported
from minigrad.torch._wrapping import quietly, unwrap_tree, wrap_tree

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
__getattr__ = module_getattr(__name__)

_Function = Callable[..., Any]


def _native(func: _Function) -> _Function:
    return lambda *args, **kwargs: unwrap_tree(func(*wrap_tree(args), **wrap_tree(kwargs)))


def _public(native: _Function) -> _Function:
    return lambda *args, **kwargs: wrap_tree(quietly(native, *unwrap_tree(args), **unwrap_tree(kwargs)))


def grad(func: _Function, argnums: Any = 0, has_aux: bool = False) -> _Function:
    """A function that gives the gradient of `func`, and with `has_aux` its second result."""
    return _public(mg.grad(_native(func), argnums, has_aux))


def grad_and_value(func: _Function, argnums: Any = 0, has_aux: bool = False) -> _Function:
    """A function that gives the gradient of `func`, and what `func` returns."""
    both = _public(mg.value_and_grad(_native(func), argnums, has_aux))
    return lambda *args, **kwargs: both(*args, **kwargs)[::-1]


def vjp(func: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from its cotangents to those of `primals`."""
    output, pull_back, *aux = quietly(mg.vjp, _native(func), *unwrap_tree(primals), has_aux=has_aux)
    return wrap_tree(output), _public(pull_back), *wrap_tree(aux)


def jvp(func: _Function, primals: Any, tangents: Any, *, has_aux: bool = False) -> Any:
    """`func(*primals)`, and its derivative along `tangents`."""
    return _public(functools.partial(mg.jvp, _native(func)))(primals, tangents, has_aux)


def jacrev(
    func: _Function, argnums: Any = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> _Function:
    """A function that gives the Jacobian of `func`, by rows."""
    return _public(mg.jacrev(_native(func), argnums, has_aux))


def jacfwd(func: _Function, argnums: Any = 0, has_aux: bool = False) -> _Function:
    """A function that gives the Jacobian of `func`, by columns."""
    return _public(mg.jacfwd(_native(func), argnums, has_aux))


def hessian(func: _Function, argnums: Any = 0) -> _Function:
    """A function that gives the second derivatives of `func`."""
    return _public(mg.hessian(_native(func), argnums))


def vmap(
    func: _Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> _Function:
    """`func`, applied to each slice along `in_dims` at once. Keyword arguments are not mapped."""
    if randomness not in ("error", "different"):
        raise unsupported("vmap", f"randomness={randomness!r}", "draw the numbers outside, and pass them in")
    return lambda *args, **kwargs: _public(
        mg.vmap(_native(functools.partial(func, **kwargs)), in_dims, out_dims)
    )(*args)


def functional_call(
    module: Any,
    parameter_and_buffer_dicts: Any,
    args: Any = (),
    kwargs: Any = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of the parameters and buffers of those names."""
    dicts = (
        [parameter_and_buffer_dicts]
        if isinstance(parameter_and_buffer_dicts, dict)
        else parameter_and_buffer_dicts
    )
    given = {name: x for each in dicts for name, x in each.items()}
    if len(given) < sum(map(len, dicts)):
        raise ValueError("functional_call: a name is in more than one of the dicts")
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    tied: dict[int, Any] = {}
    for name in own.keys() & given.keys() if tie_weights else ():
        if tied.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(
                f"functional_call: {name} is tied to a name with another value; pass tie_weights=False"
            )
    given = {name: tied[id(x)] for name, x in own.items() if id(x) in tied} | given
    if strict and (odd := own.keys() ^ given.keys()):
        raise RuntimeError(f"functional_call: missing or unexpected keys {sorted(odd)}")
    with contextlib.ExitStack() as undo:
        for name, x in given.items():
            path, _, last = name.rpartition(".")
            owner = module.get_submodule(path)
            home = next((d for d in (owner._parameters, owner._buffers) if last in d), vars(owner))
            undo.callback(*((home.__setitem__, last, home[last]) if last in home else (home.pop, last)))
            home[last] = x
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))


def stack_module_state(models: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and the buffers of like models, each stacked along a new first axis, for `vmap`."""

    def stacked(states: list[dict[str, Any]]) -> dict[str, Any]:
        stack = MEMBERS["torch"]["stack"]
        return {
            k: stack([s[k].detach() for s in states]).requires_grad_(x.requires_grad)
            for k, x in states[0].items()
        }

    return stacked([dict(m.named_parameters()) for m in models]), stacked(
        [dict(m.named_buffers()) for m in models]
    )
