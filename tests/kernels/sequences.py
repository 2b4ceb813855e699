"""Operands for the recurrent and attention kernels, and their answers from the references in float64."""

import numpy as np

import minigrad.nn  # noqa: F401  (defines the references)
from minigrad._base import dispatch

GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2, "uint8": 0}


def exact(name, *arrays, **options):
    wide = [x if x is None or x.dtype.kind in "biu" else x.astype(np.float64) for x in arrays]
    with dispatch.settings(kernels=False), np.errstate(all="ignore"):
        return dispatch.references[name](*wide, **options)


def check(run, name, *arrays, **options):
    """`run(name, *arrays, **options)` gives host arrays with the reference's dtypes and the exact values."""
    with dispatch.settings(kernels=False), np.errstate(all="ignore"):
        plain = dispatch.references[name](*arrays, **options)
    results = run(name, *arrays, **options), plain, exact(name, *arrays, **options)
    for got, like, expected in zip(*(r if isinstance(r, tuple) else (r,) for r in results), strict=True):
        assert (got is None) == (like is None)
        if got is not None:
            assert (got.dtype, got.shape) == (like.dtype, like.shape)
            tolerance = TOLERANCE[got.dtype.name] * np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(got.astype(np.float64), expected, rtol=0, atol=tolerance)
    return results[0]


def check_recurrence(
    run, mode, dtype, steps, batch, features, units, projected=0, reverse=False, padded=False, biased=True
):
    rng, rows, width = np.random.default_rng(units), GATES[mode] * units, projected or units

    def normal(*shape, scale=1.0):
        return (scale * rng.normal(size=shape)).astype(dtype)

    x, state = normal(steps, batch, features), normal(batch, width + units * (mode == "LSTM"))
    w_ih, w_hh = (normal(rows, n, scale=max(n, 1) ** -0.5) for n in (features, width))
    biases = [normal(rows) if biased else None for _ in range(2)]
    w_hr, valid = normal(width, units, scale=units**-0.5) if projected else None, None
    d_out, d_final = normal(steps, batch, width), normal(*state.shape)
    if padded:
        valid = (np.arange(steps)[:, None] < (np.arange(batch) + 1) % (steps + 1))[..., None]
        x[~valid[..., 0]] = d_out[~valid[..., 0]] = np.nan
    options = {"mode": mode, "reverse": reverse}
    _, _, *residuals = check(run, "recurrence", x, state, w_ih, w_hh, *biases, w_hr, valid, **options)
    tracked = {"x", "w_ih", "w_hh", "b_ih", "b_hh"} if biased else {"w_hh"}
    tracked = frozenset(tracked | ({"w_hr"} if projected else set()))
    arrays = d_out, d_final, x, w_ih, w_hh, w_hr, valid, *residuals
    check(run, "recurrence_backward", *arrays, **options, tracked=tracked)


def check_attention(
    run, dtype, batch, queries, keys, width, value_width, causal=False, bias=None, allowed=None,
    dropout=False, shared=None, blocked=False,
):  # fmt: skip
    """`bias` and `allowed` are shapes, and `shared` is the batch shape of the keys and values."""
    rng, shared = np.random.default_rng(keys), batch if shared is None else shared
    shapes = (*batch, queries, width), (*shared, keys, width), (*shared, keys, value_width)
    q, k, v, g = (rng.normal(size=shape).astype(dtype) for shape in (*shapes, (*batch, queries, value_width)))
    if bias is not None:
        bias = np.where(rng.random(bias) < 0.2, -np.inf, rng.normal(size=bias)).astype(dtype)
    if allowed is not None:
        allowed = np.asarray(rng.random(allowed) < 0.7)
        if allowed.ndim > 1:
            allowed[..., 1:2, :] = False
    kept = rng.random((*batch, queries, keys)) < 0.5 if dropout else None
    options = {"scale": max(width, 1) ** -0.5, "causal": causal}
    if shared == batch or shared[-1] == 1:  # only the blocked op takes groups of heads
        check(run, "attention_weights", q, k, bias, allowed, **options)
    options["gain"] = 2.0 if dropout else 1.0
    if blocked:
        arrays = q, k, v, bias, allowed, np.array(2**62 + keys) if dropout else None
        options["dropout"] = 0.5 * dropout
        results = check(run, "blocked_attention", *arrays, **options)
        options["bias_tracked"] = bias is not None
        check(run, "blocked_attention_backward", g, *results, *arrays, **options)
        return
    check(run, "attention", q, k, v, bias, allowed, kept, **options)
    check(
        run, "attention_backward", g, q, k, v, bias, allowed, kept, **options, bias_tracked=bias is not None
    )
