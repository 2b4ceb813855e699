"""The least arithmetic and memory traffic that an op's definition asks for, from which its rate follows."""

from __future__ import annotations

import math
import re
from typing import Any

from minigrad._core.operands import tensors_in
from minigrad.opperf._draw import Call

# These read no more of their inputs than they return.
_GATHERS = (
    r"F\.(embedding|nll_loss|probability_cross_entropy)|getitem|take|diag|.*_like|.*_from|(linalg\.)?trace"
)


def flops(name: str, call: Call, out: Any) -> int:
    """Of the forward pass, for the ops that are made of matrix products. Others count as 0."""
    arrays = list(tensors_in((call.args, call.kwargs)))
    if len(arrays) < 2:
        return 0
    x, other = arrays[:2]
    if name.startswith("F.conv"):
        return 2 * int((x if "transpose" in name else out).size) * math.prod(other.shape[1:])
    if name in ("F.linear", "matmul", "dot", "inner", "matvec", "vecmat"):
        return 2 * int(out.size) * math.prod(x.shape[-1:])
    if (
        name in ("einsum", "tensordot") and len(arrays) == 2
    ):  # exact without batch axes, and too low with them
        return 2 * math.isqrt(x.size * other.size * out.size)
    if re.fullmatch(r"F\.(rnn|gru|lstm)(_cell)?", name):
        given = tensors_in((call.args[2:], call.kwargs))
        return 2 * math.prod(x.shape[:-1]) * sum(w.size for w in given if w.ndim == 2)
    if name == "F.scaled_dot_product_attention":
        return (1 if call.kwargs.get("is_causal") else 2) * int(x.size + out.size) * other.shape[-2]
    if name == "F.multi_head_attention_forward":
        return 4 * (x.size + other.size) * x.shape[-1] + 4 * x.size * len(other)
    return 0


def bytes_moved(name: str, read: int, written: int) -> int:
    """By a forward pass, given the sizes of its inputs and of its results that are not views."""
    if not written or name.startswith("empty"):
        return 0
    return written + (min(read, written) if re.fullmatch(_GATHERS, name) else read)
