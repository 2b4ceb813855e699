"""Every ufunc gives on the real CuPy what it gives on NumPy, for awkward values: value, dtype or error."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._base.dtypes import bfloat16
from minigrad._ops._special import _BY_SCIPY_NAME
from minigrad._ops._ufunc import Ufunc
from tests.on_cupy.edges import DTYPES, edge_values, mismatches, outcome

pytestmark = pytest.mark.cupy

UFUNCS = {x.name: x for x in vars(mg).values() if isinstance(x, Ufunc)} | _BY_SCIPY_NAME


def departure(function, *operands):
    """How the result on "cuda" differs from the CPU's, or None."""
    got, expected = (
        outcome(function, *(mg.tensor(x, device=device) if isinstance(x, np.ndarray) else x for x in operands))
        for device in ("cuda", "cpu")
    )
    title = ", ".join(str(getattr(x, "dtype", x)) for x in operands)
    if isinstance(got, type) or isinstance(expected, type):
        got, expected = (x if isinstance(x, type) else x[0].dtype for x in (got, expected))
        return None if got is expected else f"{title}: {got} for {expected}"
    for ours, theirs in zip(got, expected, strict=True):
        if ours.dtype != theirs.dtype:
            return f"{title}: {ours.dtype} for {theirs.dtype}"
        wrong = mismatches(ours, theirs, 2 if theirs.itemsize == 2 else 32, signed_zeros=True)
        if wrong.any():
            columns = [np.broadcast_to(x, wrong.shape)[wrong][:3].tolist() for x in (*operands, ours, theirs)]
            return f"{title}: {wrong.sum()} such as (operands, got, expected) {list(zip(*columns, strict=True))}"
    return None


def pairs(first, second):
    return [x.ravel() for x in np.meshgrid(edge_values(first), edge_values(second))]


@pytest.mark.parametrize("name", UFUNCS)
def test_edge_values(name, cuda):
    ufunc, found = UFUNCS[name], []
    for dtype in [np.dtype(c) for c in "?bLlefdFD"] + [bfloat16()]:
        if ufunc.nin == 1:
            found.append(departure(ufunc, edge_values(dtype)))
        else:
            found.append(departure(ufunc, *pairs(dtype, np.dtype(int) if name == "ldexp" else dtype)))
    assert not any(found), "\n".join(filter(None, found))
