"""A sampler for each op: a function that draws its arguments.

A name is the op's path from `minigrad`, with `F.` for `nn.functional.`, and any variant after a colon.
Most layers have their samplers in their rows instead.
"""

from __future__ import annotations

from tests.catalogue.samples import (
    activations,
    arrangement,
    assembly,
    attention,
    calculus,
    elementwise,
    fourier,
    linalg,
    products,
    reductions,
    resampling,
    selection,
    statistics,
    ufunc_methods,
)

FAMILIES = (
    activations,
    arrangement,
    assembly,
    attention,
    calculus,
    elementwise,
    fourier,
    linalg,
    products,
    reductions,
    resampling,
    selection,
    statistics,
    ufunc_methods,
)
SAMPLES = {name: sample for family in FAMILIES for name, sample in family.SAMPLES.items()}
