"""A sampler for each op: a function that draws its arguments, large for opperf and small for the tests.

A name is the op's path from `minigrad`, with `F.` for `nn.functional.`, and any variant after a colon.
A layer that has cases in `_cases/layers.py` needs no sampler here.
"""

from __future__ import annotations

from minigrad.opperf._samples import (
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

# With the category of each family's ops, unless `_categories.py` has another for the name.
_FAMILIES = (
    ("activation", activations.SAMPLES),
    ("shape", arrangement.SAMPLES),
    ("shape", assembly.SAMPLES),
    ("attention", attention.SAMPLES),
    ("numerical", calculus.SAMPLES),
    ("elementwise", elementwise.SAMPLES),
    ("fft", fourier.SAMPLES),
    ("linalg", linalg.SAMPLES),
    ("shape", products.SAMPLES),
    ("reduction", reductions.SAMPLES),
    ("resampling", resampling.SAMPLES),
    ("indexing", selection.SAMPLES),
    ("statistics", statistics.SAMPLES),
    ("reduction", ufunc_methods.SAMPLES),
)
SAMPLES = {name: sample for _, family in _FAMILIES for name, sample in family.items()}
CATEGORIES = {name: category for category, family in _FAMILIES for name in family}
# What to call where the name is no path to it, or where the op changes its argument and so runs on a copy.
FUNCTIONS = {
    name: function
    for family in (arrangement, calculus, products, selection, ufunc_methods)
    for name, function in family.FUNCTIONS.items()
}
