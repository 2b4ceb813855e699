"""Jacobians, Hessians and their products, of a function of a tensor or of a tuple of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigrad._base.trees import map_tree
from minigrad._core.modes import GradMode
from minigrad.torch import func as transforms
from minigrad.torch._missing import module_getattr, unsupported

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]
__getattr__ = module_getattr(__name__)

_Function = Callable[..., Any]


def _run(compute: _Function, func: _Function, inputs: Any, create_graph: bool, strict: bool) -> Any:
    """`compute(function, inputs)`, where `function` takes a tuple of inputs as one argument."""
    if strict:
        raise unsupported("autograd.functional", "strict=True")
    with GradMode(True):
        given = inputs if create_graph else map_tree(lambda x: x.detach(), inputs)
        result = compute((lambda xs: func(*xs)) if isinstance(inputs, tuple) else func, given)
    return result if create_graph else map_tree(lambda x: x.detach(), result)


def _or_ones(v: Any, like: Any) -> Any:
    if v is None and (isinstance(like, tuple) or like.numel() != 1):
        raise RuntimeError("the vector v can be left out only for a single element")
    return like.new_ones(like.shape) if v is None else v


def jacobian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    transform = transforms.jacfwd if strategy == "forward-mode" else transforms.jacrev
    return _run(lambda f, x: transform(f)(x), func, inputs, create_graph, strict)


def hessian(
    func: _Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    return _run(
        lambda f, x: transforms.hessian(lambda y: f(y).reshape(()))(x), func, inputs, create_graph, strict
    )


def vjp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    def compute(f: _Function, x: Any) -> Any:
        output, pull_back = transforms.vjp(f, x)
        return output, pull_back(_or_ones(v, output))[0]

    return _run(compute, func, inputs, create_graph, strict)


def jvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    return _run(lambda f, x: transforms.jvp(f, (x,), (_or_ones(v, x),)), func, inputs, create_graph, strict)


def hvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    def compute(f: _Function, x: Any) -> Any:
        slope = transforms.grad_and_value(lambda y: f(y).reshape(()))
        _, pull_back, output = transforms.vjp(slope, x, has_aux=True)
        return output, pull_back(_or_ones(v, x))[0]

    return _run(compute, func, inputs, create_graph, strict)


vhp = hvp  # a Hessian is symmetric
