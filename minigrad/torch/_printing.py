"""Tensors as text, in PyTorch's format."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.printing import plain
from minigrad.torch._dtypes import BOOL, INT64, complex_of, default_float
from minigrad.torch._tensor import Tensor

_PROFILES: dict[str, dict[str, Any]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}
_options: dict[str, Any] = _PROFILES["default"] | {"sci_mode": None}
_INDENT = len("tensor(")


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Change how tensors print."""
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    _options.update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    _options.update({name: value for name, value in given.items() if value is not None})


def _formatter(shown: Any) -> tuple[Callable[[Any], str], int]:
    """One notation and one width for all the real numbers that are shown."""
    if shown.dtype.kind != "f":
        width = max(len(str(value)) for value in shown.ravel().tolist())
        return (lambda value: str(value).rjust(width)), width
    sizes = shown[np.isfinite(shown) & (shown != 0)].astype(np.float64)
    low, high = (float(abs(sizes).min()), float(abs(sizes).max())) if sizes.size else (1, 1)
    whole, digits = bool((sizes == np.ceil(sizes)).all()), _options["precision"]
    wide_range = high / low > 1000 or high > 1e8 or low < 1e-4
    scientific = wide_range if _options["sci_mode"] is None else _options["sci_mode"]

    def text(value: float) -> str:
        if scientific:
            return f"{value:.{digits}e}"
        return f"{value:.0f}{'.' * math.isfinite(value)}" if whole else f"{value:.{digits}f}"

    width = max(map(len, map(text, sizes.tolist())), default=1)
    return (lambda value: text(value).rjust(width)), width


def _values(x: Tensor) -> str:
    native, edge = x.native.detach(), _options["edgeitems"]
    cut = [native.size > _options["threshold"] and size > 2 * edge for size in native.shape]
    for axis, size in enumerate(native.shape):
        if cut[axis]:
            native = native.take([*range(edge), *range(size - edge, size)], axis)
    shown = plain(native.numpy())
    if shown.dtype.kind == "c":
        (real, width), (imag, imag_width) = _formatter(shown.real), _formatter(shown.imag)
        width += imag_width + 1

        def element(z: Any) -> str:
            part = imag(z.imag).lstrip()
            return f"{real(z.real)}{'+' * (part[0] != '-')}{part}j"
    else:
        element, width = _formatter(shown)  # type: ignore[assignment]

    def block(rows: Any, axis: int) -> str:
        if axis == shown.ndim:
            return element(rows)
        items, depth, margin = [block(row, axis + 1) for row in rows], shown.ndim - axis, _INDENT + axis
        if cut[axis]:
            items.insert(edge, " ..." if depth == 1 else "...")
        if depth == 1:
            count = max((_options["linewidth"] - margin) // (width + 2), 1)
            items = [", ".join(items[start : start + count]) for start in range(0, len(items), count)]
        return "[" + ("," + "\n" * max(depth - 1, 1) + " " * (margin + 1)).join(items) + "]"

    return block(shown.tolist(), 0)


def show(x: Tensor) -> str:
    native = x.native
    if native._storage.level is not None:
        return repr(native)
    if x.is_sparse:
        return f"tensor(size={native.shape}, nnz={x._nnz()}, dtype={x.dtype}, layout={x.layout})"
    notes = [f"device='{x.device}'"] if x.is_cuda else []
    if not native.size and native.ndim > 1:
        notes.append(f"size={native.shape}")
    implied = (default_float(), *((complex_of(default_float()), INT64, BOOL) if native.size else ()))
    if native.dtype not in implied:
        notes.append(f"dtype={x.dtype}")
    if x.requires_grad:
        notes.append("requires_grad=True" if x.is_leaf else f"grad_fn={x.grad_fn}")
    text = f"tensor({_values(x) if native.size else '[]'}"
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        fits = used + len(note) + 2 <= _options["linewidth"]
        text += f", {note}" if fits else f",\n{' ' * _INDENT}{note}"
        used = len(note) + (used + 2 if fits else _INDENT)
    return text + ")"
