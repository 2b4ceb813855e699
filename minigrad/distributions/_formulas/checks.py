"""Validation as an op, so that `vmap` and `compile` repeat it."""

from __future__ import annotations

import numpy as np

from minigrad._base.dtypes import Array
from minigrad._core.checks import Check


@Check
def check_constraint(x: Array, valid: Array, *, message: str) -> None:
    """This waits for a GPU."""
    if not valid.all():
        culprits = x[~valid] if x.shape[: valid.ndim] == valid.shape else x
        with np.printoptions(threshold=8):
            raise ValueError(f"{message}, but found invalid values: {culprits}")
