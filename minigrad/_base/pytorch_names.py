"""Errors for PyTorch's spellings, which give NumPy's. Only a call that fails pays for them."""

from __future__ import annotations

import functools
import inspect
import opcode
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_OR_TORCH = "or keep PyTorch's spelling with `import minigrad.torch as torch`"
_KEYWORDS = {"dim": "axis", "dims": "axis", "keepdim": "keepdims", "unbiased": "ddof"}

# Each of these is both a function and a method in PyTorch.
_BOTH = {
    "chunk": "mg.array_split(x, n, axis)",
    "clamp": "x.clip(low, high)",
    "clone": "x.copy()",
    "eq": "x == y",
    "gather": "mg.take_along_axis(x, index, axis)",
    "index_select": "x.take(index, axis)",
    "log_softmax": "nn.functional.log_softmax(x, dim)",
    "masked_fill": "mg.where(mask, value, x)",
    "mm": "x @ y",
    "bmm": "x @ y",
    "mul": "x * y",
    "sub": "x - y",
    "div": "x / y",
    "norm": "mg.linalg.vector_norm(x)",
    "numel": "x.size",
    "permute": "x.transpose(axes)",
    "relu": "nn.functional.relu(x)",
    "repeat_interleave": "x.repeat(n, axis)",
    "sigmoid": "nn.functional.sigmoid(x)",
    "softmax": "nn.functional.softmax(x, dim)",
    "unbind": "mg.unstack(x, axis=axis)",
    "unsqueeze": "mg.expand_dims(x, axis)",
}
FUNCTIONS = _BOTH | {
    "as_tensor": "mg.asarray(values)",
    "cat": "mg.concatenate(tensors, axis)",
    "device": 'a name, such as "cpu" or "cuda"',
    "FloatTensor": "mg.tensor(values, mg.float32)",
    "flatten": "x.reshape(len(x), -1) or x.ravel()",
    "from_numpy": "mg.asarray(array)",
    "inference_mode": "mg.no_grad()",
    "is_tensor": "isinstance(x, mg.Tensor)",
    "LongTensor": "mg.tensor(values, mg.int64)",
    "multinomial": "mg.random.choice(n, size, p=chances)",
    "rand": "mg.random.random(shape, mg.float32)",
    "rand_like": "mg.random.random(x.shape, x.dtype)",
    "randint": "mg.random.integers(low, high, shape)",
    "randn": "mg.random.standard_normal(shape, mg.float32)",
    "randn_like": "mg.random.standard_normal(x.shape, x.dtype)",
    "randperm": "mg.random.permutation(n)",
    "utils": "mg.data for torch.utils.data",
}
METHODS = {
    **_BOTH,
    **{name: f"mg.{name}(x)" for name in ("abs", "exp", "log", "sqrt", "tanh")},
    "add_": "x += y",
    "bool": "x.astype(bool)",
    "contiguous": "x itself, since reshape copies when it must",
    "copy_": "x[...] = y",
    "dim": "x.ndim",
    "double": "x.astype(mg.float64)",
    "expand": "mg.broadcast_to(x, shape)",
    "expand_as": "mg.broadcast_to(x, y.shape)",
    "fill_": "x[...] = value",
    "float": "x.astype(mg.float32)",
    "half": "x.astype(mg.float16)",
    "int": "x.astype(mg.int32)",
    "long": "x.astype(mg.int64)",
    "mul_": "x *= y",
    "normal_": "nn.init.normal_(x)",
    "pow": "x ** y",
    "split": "mg.split(x, indices, axis)",
    "sub_": "x -= y",
    "t": "x.T",
    "topk": "mg.topk(x, k)",
    "type_as": "x.astype(y.dtype)",
    "uniform_": "nn.init.uniform_(x)",
    "view_as": "x.reshape(y.shape)",
    "zero_": "x[...] = 0",
}


def advice(spelling: str) -> str:
    return f"minigrad follows NumPy: use {spelling}, {_OR_TORCH}."


class MissingMethod:
    """Stands where PyTorch has a method. A `__getattr__` would slow every attribute of the class."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError(
            f"{owner.__name__!r} object has no attribute {self._name!r}. {advice(METHODS[self._name])}",
            name=self._name,
        )


def explain_keywords(error: TypeError, function: Callable[..., Any], keywords: dict[str, Any]) -> None:
    """Raise a better error, if `error` is `function`'s refusal of one of PyTorch's keywords."""
    for theirs in keywords.keys() & _KEYWORDS.keys():
        refused = f"unexpected keyword argument {theirs!r}" in str(error)
        if refused and (ours := _KEYWORDS[theirs]) in inspect.signature(function).parameters:
            raise TypeError(
                f"{function.__name__}: got an unexpected keyword argument {theirs!r}. {advice(ours + '=')}"
            ) from None


def explaining_keywords(function: Function) -> Function:
    """For a function with no other wrapper, and slow enough that one more call does not show."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            explain_keywords(error, function, kwargs)
            raise

    return cast(Function, call)


if sys.version_info < (3, 12):
    _LOAD_METHOD = opcode.opmap["LOAD_METHOD"]

    def is_about_to_call(frame: FrameType) -> bool:
        """Whether the attribute that `frame` is loading has parentheses after it."""
        return frame.f_code.co_code[frame.f_lasti] == _LOAD_METHOD

else:
    _LOAD_ATTR = opcode.opmap["LOAD_ATTR"]

    def is_about_to_call(frame: FrameType) -> bool:
        code, at = frame.f_code.co_code, frame.f_lasti
        return code[at] == _LOAD_ATTR and code[at + 1] % 2 == 1
