"""What a trace cannot repeat, and how to tell the user."""

from __future__ import annotations

import enum
import os
import pickle
import random
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from minigrad._base.devices import Device
from minigrad._core.op import Op
from minigrad._ops._histograms import _bincount, _edges, _histogram
from minigrad._ops._indexing import _gather, _nonzero
from minigrad._ops._positions import _argwhere
from minigrad._ops._sets import _unique
from minigrad.linalg._eigen import _eig

# Python values that never change, so that a trace can hold them.
PLAIN = (
    bool, int, float, complex, str, bytes, np.generic, np.dtype, type, range, slice, Device, enum.Enum,
    type(None), type(...),
)  # fmt: skip

FOREIGN_DRAW = "it draws from Python's or NumPy's random numbers; use mg.random"
_DATA_DECIDES = frozenset({_nonzero, _argwhere, _unique, _eig})
_READS = {
    "__bool__": "it branches on the values in a tensor",
    "__int__": "it turns a tensor into a Python number",
    "__float__": "it turns a tensor into a Python number",
    "__complex__": "it turns a tensor into a Python number",
    "item": "it calls .item()",
    "tolist": "it calls .tolist()",
    "_on_host": "it turns a tensor into a NumPy array",
    "__array__": "it turns a tensor into a NumPy array",
    "__repr__": "it prints a tensor",
    "__format__": "it prints a tensor",
}


def data_decides_form(op: Op, options: dict[str, Any]) -> bool:
    """Whether the shapes or dtypes of an op's results depend on its inputs' values."""
    return (
        op in _DATA_DECIDES
        or options.get("routine") in ("eig", "eigvals", "lstsq")
        or (op is _bincount and not options["minlength"])
        or (op is _histogram and isinstance(options["rule"], str))
        or (op is _edges and isinstance(options["bins"], str))
    )


def deciding_inputs(op: Op, inputs: Sequence[Any], options: dict[str, Any]) -> Sequence[int]:
    """The positions of the inputs whose values decide the shapes or dtypes of an op's results."""
    if op is _gather:
        return [i for i, x in enumerate(inputs) if i and x.dtype == bool]
    if not data_decides_form(op, options):
        return ()
    if op is _eig or options.get("routine") in ("eig", "eigvals"):  # a real matrix may give complex results
        return () if inputs[0].dtype.kind == "c" else (0,)
    return (0,) if op is _bincount else [i for i, x in enumerate(inputs) if hasattr(x, "shape")]


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("minigrad", "numpy", "contextlib")


def of_read(frame: FrameType) -> str:
    code = frame.f_code
    if code.co_qualname.startswith("Tensor.") and code.co_name in _READS:
        return _READS[code.co_name]
    return f"{code.co_qualname} works on a tensor's raw array"


def place() -> str:
    """The line of the user's code that is running, in brackets."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_qualname != "Tracer.run":
        if not _is_ours(frame):
            return f" ({os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno})"
        frame = frame.f_back
    return ""


def random_state(x: Any) -> bytes | None:
    """The position of one of Python's or NumPy's generators, or None for anything else."""
    if isinstance(x, np.random.Generator | np.random.RandomState | np.random.BitGenerator):
        return pickle.dumps(x)
    if isinstance(x, random.SystemRandom):
        return x.randbytes(16)
    return pickle.dumps(x.getstate()) if isinstance(x, random.Random) else None


def has_attributes(container: Any) -> bool:
    """Whether a subclass of list, tuple or dict holds more than its items, which is all that a trace sees."""
    attributes = getattr(container, "__dict__", None)
    return bool(attributes) and isinstance(container, list | tuple | dict)


def foreign_random_state() -> bytes:
    """The positions of Python's and NumPy's global generators, whose draws would be frozen.

    NumPy makes its own on first use, so this has it do that before the function can.
    """
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))  # noqa: NPY002
