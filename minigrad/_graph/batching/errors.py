"""What cannot be batched, and what to write in its place."""

from __future__ import annotations

from types import FrameType
from typing import NoReturn

from minigrad._base.callers import users_line

_STAY_TENSOR = "Keep it a tensor and use np.* or mg.* functions, or return it and convert the result"
_NUMBER = "a batched tensor cannot become a Python number", _STAY_TENSOR
_ARRAY = "a batched tensor cannot become a NumPy array", _STAY_TENSOR
_READS = {
    "__bool__": (
        "Python cannot branch on a batched tensor",
        "Use mg.cond(pred, true_fn, false_fn, *operands) or mg.where, and mg.while_loop for a loop",
    ),
    "__int__": (
        "a batched tensor cannot become a Python integer, a size or a slice's bound",
        "Index with a tensor, as in x[start + mg.arange(n)], or loop with mg.while_loop",
    ),
    **dict.fromkeys(("__float__", "__complex__", "__floor__", "__ceil__", "item", "tolist"), _NUMBER),
    **dict.fromkeys(("__array__", "_on_host", "tobytes"), _ARRAY),
}


class BatchingError(TypeError):
    """The function does something that has no meaning for all examples at once, though a loop could."""


def _error(problem: str, remedy: str) -> BatchingError:
    return BatchingError(f"vmap: {problem}:\n{users_line()}\n{remedy}.")


def refuse(problem: str, remedy: str) -> NoReturn:
    raise _error(problem, remedy)


def refusal_of_read(frame: FrameType, tensor: str) -> BatchingError:
    code = frame.f_code
    problem, remedy = _READS.get(code.co_name) or (
        f"{code.co_qualname} needs the values of a batched tensor",
        "Pass that argument with in_axes=None, or call it on the result of vmap",
    )
    return _error(f"{problem}, since each example has its own {tensor}", remedy)


def refuse_shape(what: str) -> NoReturn:
    refuse(
        f"the shape or dtype that {what} gives depends on the data, and so would differ between examples",
        "Keep a fixed shape, as mg.where(mask, x, 0) does, or call it on the result of vmap",
    )


def refuse_outside(what: str) -> NoReturn:
    refuse(
        f"{what} belongs outside the mapped function, and cannot take a value for each example",
        "Return the value, make the destination inside the function, or pass it as a mapped argument",
    )
