"""Runs the multi-tensor kernels on either device, beside their references on plain NumPy arrays."""

import math

import numpy as np

import minigrad.nn
import minigrad.optim  # noqa: F401  (with nn, defines the references)
from minigrad._base import devices, dispatch
from minigrad._base.dtypes import HALVES, accumulator
from tests.kernels.cpu.harness import fenced

_COMMON = {"maximize": True, "decay": 0.1, "lr": 0.3}
_PLAIN = {"maximize": False, "decay": 0.0, "lr": 0.3}
_BETAS = {"beta1": 0.9, "beta2": 0.999}
_LAMB = {"lr": 0.3, "correction": 0.7, **_BETAS}
# For each update, with everything on and with everything off: its state (1 where it is kept) and options.
CASES = {
    "sgd_step": [
        ([1], {**_COMMON, "momentum": 0.9, "dampening": 0.2, "nesterov": True}),
        ([1], {**_PLAIN, "momentum": 0.9, "dampening": 0.0, "nesterov": False}),
        ([0], {**_PLAIN, "momentum": 0.0, "dampening": 0.5, "nesterov": False}),
    ],
    "adam_step": [
        ([1, 1, 1], {**_COMMON, **_BETAS, "shrink": 0.9, "eps": 0.01}),
        ([1, 1, 0], {**_PLAIN, **_BETAS, "shrink": 1.0, "eps": 1e-8}),
    ],
    "adagrad_step": [([1], {**_COMMON, "eps": 0.01}), ([1], {**_PLAIN, "eps": 0.0})],
    "rmsprop_step": [
        ([1, 1, 1], {**_COMMON, "alpha": 0.9, "momentum": 0.5, "eps": 0.5}),
        ([1, 0, 0], {**_PLAIN, "alpha": 0.9, "momentum": 0.0, "eps": 1e-8}),
    ],
    "lamb_step": [
        (
            [1, 1],
            {**_LAMB, "rescale": -2.0, "clip": 1.5, "eps": 0.01, "decay": 0.1, "lower": 2.0, "upper": 9.0},
        ),
        (
            [1, 1],
            {
                **_LAMB,
                "rescale": 1.0,
                "clip": math.inf,
                "eps": 0.0,
                "decay": 0.0,
                "lower": 0.0,
                "upper": math.inf,
            },
        ),
    ],
}
LAYOUTS = ("dense", "misaligned", "gaps", "reversed", "transposed")
_TOLERANCE = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}


def place(x, device, layout="dense"):
    """A copy of `x` on `device`. On the CPU, memory stops being readable where it ends."""

    def empty(*shape):
        return fenced(shape, x.dtype) if device == "cpu" else devices.cupy().empty(shape, x.dtype)

    if layout == "misaligned":
        out = empty(x.size + 1)[1:].reshape(x.shape)
    elif layout == "gaps":
        out = empty(*x.shape, 2)[..., 1]
    elif layout == "reversed" and x.ndim:
        out = empty(*x.shape)[::-1]
    elif layout == "transposed":
        out = empty(*x.shape[::-1]).T
    else:
        out = empty(*x.shape)
    out[...] = x if device == "cpu" else devices.cupy().asarray(x)
    return out


def draw(rng, shapes, dtype, low=-2.0):
    return [np.asarray(rng.uniform(low, 2, shape)).astype(dtype) for shape in shapes]


def check(name, lists, device, *arrays, mixed=False, **options):
    """With `mixed`, each array has a layout of its own."""
    rng, log = np.random.default_rng(1), []
    placed = [
        each and [place(x, device, rng.choice(LAYOUTS) if mixed else "dense") for x in each] for each in lists
    ]
    function = dispatch.multi_tensor(dispatch.references[name])
    with dispatch.settings(kernels=True, check=False, any_size=True, log=log):
        got = function(*placed, *(place(x, device) for x in arrays), **options)
    assert log[0].kernel.startswith(f"minigrad._kernels.{device}."), log
    with dispatch.settings(kernels=False), np.errstate(all="ignore"):
        expected = function(*lists, *arrays, **options)
    pairs = [] if expected is None else [(got, expected)]
    for mine, theirs in zip(placed, lists, strict=True):
        pairs += zip(mine or (), theirs or (), strict=True)
    for mine, theirs in pairs:
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        tolerance = _TOLERANCE.get(mine.dtype.name, 0)
        mine, theirs = devices.to_host(mine).astype(float), theirs.astype(float)
        assert np.isclose(
            mine, theirs, tolerance, 0 if name == "grad_norm" else tolerance, equal_nan=True
        ).all()
    return placed


def check_update(name, shapes, dtype, device, *, mixed=False, wide_grads=False, hard=()):
    """`hard` are values for the start of the last gradient."""
    rng, wide = np.random.default_rng(0), accumulator(np.dtype(dtype))
    for kept, options in CASES[name]:
        masters = draw(rng, shapes, wide)
        params, grads = [x.astype(dtype) for x in masters], draw(rng, shapes, wide if wide_grads else dtype)
        params[-1].reshape(-1)[::3] = 0.5  # overwritten since the last step
        params[0][...] = 0
        grads[-1].reshape(-1)[: len(hard)] = hard
        state = [draw(rng, shapes, wide, low=0.1) if used else None for used in kept]
        lists = [params, grads, masters if np.dtype(dtype) in HALVES else None, *state]
        check(name, lists, device, mixed=mixed, **options)
