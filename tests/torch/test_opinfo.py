"""Every function that we offer agrees with PyTorch on PyTorch's own samples: values, dtypes and gradients.

Each function gets a seeded share of its samples, in two dtypes. `MINIGRAD_OPINFO=all` runs all, in nine.
"""

import collections
import functools
import itertools
import os
import random
import warnings

import numpy as np
import pytest

import minigrad.torch as ours
from minigrad.torch._functions.table import MEMBERS
from tests.torch.conversion import to_ours, to_theirs

pytestmark = pytest.mark.slow

EVERYTHING = os.environ.get("MINIGRAD_OPINFO") == "all"
DTYPES = ("float64", "float32", "int64", "bool", "complex128")
DTYPES += ("float16", "bfloat16", "uint8", "int32") * EVERYTHING
SHARE = 2
COUNTS = collections.Counter()
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 2e-4, "complex64": 2e-4}

# Only the shapes and dtypes of these can be compared.
UNDETERMINED = {
    "bernoulli", "cauchy", "empty", "empty_like", "exponential", "geometric", "log_normal", "multinomial",
    "new_empty", "normal", "rand_like", "randint", "randint_like", "randn", "randn_like", "resize_",
    "resize_as_", "uniform",
} | {
    f"nn.functional.{name}" for name in (
        "alpha_dropout", "dropout", "dropout2d", "dropout3d", "feature_alpha_dropout", "rrelu",
        "fractional_max_pool2d", "fractional_max_pool3d",
    )
}  # fmt: skip
# Vectors are compared by magnitude, since each may have any sign or phase.
ANY_PHASE = {"svd", "linalg.svd", "linalg.eigh", "linalg.eig"}
# PyTorch does not say which index of a tie these give, so only the values are compared.
ANY_TIE = {"topk", "kthvalue", "median", "nanmedian", "mode"}
# These raise for a dtype that PyTorch takes.
LACKING = {
    ("logaddexp", "complex128"),
    ("logcumsumexp", "complex128"),
    ("complex", "float16"),
    ("view_as_complex", "float16"),
}
# docs/torch.md lists these: PyTorch wraps around in uint8, or computes in 16 bits.
INEXACT_IN_PYTORCH = {
    ("trapz", "uint8"), ("trapezoid", "uint8"), ("cumulative_trapezoid", "uint8"),
    ("histc", "bfloat16"), ("histc", "float16"), ("matrix_exp", "float16"),
}  # fmt: skip
# Where PyTorch gives a view, these may give a copy. It is read-only, or the view was a conjugate one.
MAY_COPY = {
    "as_strided", "unfold", "view_as_real", "view_as_complex", "conj", "H", "mH", "adjoint",
}  # fmt: skip
# These rows need a view's whole storage or a sparse layout, which are not converted; or a GPU; or are no
# function of PyTorch's.
NOT_CONVERTED = {"partial_views", "sparse.mm", "to_sparse", "triton_optimized", "grad_oriented"}


def departs(name, variant, args):
    """Whether the gradient is one of those that docs/torch.md lists as different."""
    return variant == "subgradients_at_zero" and args[:1] in (("nuc",), (2,), (-2,))


def prepared(name, function, row, dtype):
    """`function` with the arguments of a sample, and without what PyTorch leaves open or gets wrong."""
    if name in ("cholesky_solve", "cholesky_inverse"):  # PyTorch gives the unread triangle a gradient

        def on_triangle(*args, upper=False):
            *others, factor = (x for x in args if not isinstance(x, bool))
            upper = upper or args[-1] is True
            return function(*others, factor.triu() if upper else factor.tril(), upper=upper)

        return on_triangle
    if name in ("cholesky", "linalg.cholesky", "linalg.cholesky_ex") and dtype == "complex128":
        # PyTorch's gradient for `upper=True` is right only in its Hermitian part.
        return lambda x, **options: function((x + x.mH) / 2, **options)
    if name == "linalg.pinv" and row.variant_test_name == "hermitian":  # not every sample is
        return lambda x, **options: function((x + x.mH) / 2, **options)
    if name in ("svd", "linalg.svd"):  # the vectors past the singular values may be any basis

        def reduced(*args, **kwargs):
            U, S, V = function(*args, **kwargs)
            k = S.shape[-1]
            return U[..., :k], S, V[..., :k] if name == "svd" else V[..., :k, :], U.shape, V.shape

        return reduced
    if name in ("sort", "argsort"):  # only then is the order of ties fixed

        def stable(x, dim=-1, descending=False, stable=True):
            return function(x, dim=dim, descending=descending, stable=True)

        return stable
    if name == "zero_":
        return lambda x: x.clone().zero_()
    if function is row.op:
        return function
    if name == "einsum":
        return lambda operands, equation: function(equation, operands)
    if name == "linalg.pinv" and row.variant_test_name == "singular":
        return lambda a, b: function(a @ b.mT)
    return ours.Tensor.normal_ if row.variant_test_name == "in_place" else function


def find(name):
    """Our function for a row of PyTorch's table, or None."""
    if name in ("T", "H", "mT", "mH"):
        return lambda x: getattr(x, name)
    if name == "where":
        return lambda x, condition, other: ours.where(condition, x, other)
    if "polygamma" in name:
        return lambda x, n: ours.polygamma(n, x)
    home, _, last = name.rpartition(".")
    if home == "nn.functional":
        return getattr(ours.nn.functional, last, None)
    if home:
        return MEMBERS.get(home, {}).get(last)
    method = getattr(ours.Tensor, name, None) or getattr(ours.Tensor, f"{name}_", None)
    return MEMBERS["torch"].get(name, method)


@functools.cache
def rows():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    found = {}
    for row in op_db:
        if find(row.name) and not {row.name, row.variant_test_name} & NOT_CONVERTED:
            found.setdefault(row.name, []).append(row)
    return found


def parts(tree):
    return [part for item in tree for part in parts(item)] if isinstance(tree, list | tuple) else [tree]


def assert_same(torch, got, expected, tolerance, values=True):
    if not isinstance(expected, torch.Tensor):
        assert got == expected or (got != got and expected != expected) or not values
        return
    got = to_theirs(got)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if values:
        inexact = expected.is_floating_point() or expected.is_complex()
        tolerance = max(tolerance, TOLERANCES.get(str(expected.dtype)[6:], 0)) * inexact
        scale = (
            float(expected.detach().abs().nan_to_num(0, 0, 0).max()) if inexact and expected.numel() else 0
        )
        atol = tolerance * max(min(scale, 100), 1)
        torch.testing.assert_close(got, expected.detach(), rtol=tolerance, atol=atol, equal_nan=True)


def check_views(torch, pairs, our_input, their_input):
    for a, b in pairs:
        if isinstance(b, torch.Tensor) and b.numel():
            is_view = b.untyped_storage().data_ptr() == their_input.untyped_storage().data_ptr()
            assert np.shares_memory(a.native.numpy(), our_input.native.numpy()) == is_view, f"{is_view=}"


def check(torch, row, sample, dtype):
    name, tolerance = row.name, TOLERANCES.get(dtype, 1e-7)
    theirs = [sample.input, *sample.args], sample.kwargs
    given = [getattr(x, "dtype", None) for x in parts([theirs[0], list(sample.kwargs.values())])]
    tolerance = max(tolerance, TOLERANCES["float32"] * (torch.float32 in given))
    args, kwargs = mine = to_ours(theirs)
    try:
        expected = prepared(name, row.op, row, dtype)(*theirs[0], **theirs[1])
    except (RuntimeError, TypeError):
        COUNTS["refused"] += 1
        return
    if (name, dtype) in LACKING:
        with pytest.raises((TypeError, RuntimeError)):
            find(name)(*args, **kwargs)
        return
    got = prepared(name, find(name), row, dtype)(*args, **kwargs)
    COUNTS["values"] += 1
    assert getattr(got, "_fields", None) == getattr(type(expected), "__match_args__", None)
    pairs = list(zip(parts(got), parts(expected), strict=True))
    if name in ANY_PHASE:
        pairs = [(abs(a), abs(b)) for a, b in pairs]
    for position, (a, b) in enumerate(pairs):
        assert_same(torch, a, b, tolerance, name not in UNDETERMINED and not (name in ANY_TIE and position))
    if isinstance(sample.input, torch.Tensor) and name not in UNDETERMINED | ANY_PHASE:
        if name not in MAY_COPY and sample.input.is_contiguous():
            check_views(torch, pairs, args[0], sample.input)
        in_place = row.inplace_variant and "polygamma" not in name and MEMBERS["Tensor"].get(f"{name}_")
        if in_place and (got.shape, got.dtype) == (args[0].shape, args[0].dtype):
            target = args[0].clone()
            assert in_place(target, *args[1:], **kwargs) is target
            assert_same(torch, target, expected, tolerance)
    tracked = [(a, b) for a, b in pairs if getattr(b, "requires_grad", False)]
    leaves = zip(*(parts([given[0], list(given[1].values())]) for given in (mine, theirs)), strict=True)
    inputs = [(a, b) for a, b in leaves if getattr(b, "requires_grad", False)]
    if not tracked or not inputs or name in UNDETERMINED or departs(name, row.variant_test_name, sample.args):
        return
    weights = [torch.randn_like(b) for _, b in tracked]
    try:
        wanted = torch.autograd.grad(
            [b for _, b in tracked], [b for _, b in inputs], weights, allow_unused=True
        )
    except (RuntimeError, NotImplementedError):
        return
    COUNTS["gradients"] += 1
    live = [(a, to_ours(w)) for (a, _), w in zip(tracked, weights, strict=True) if a.requires_grad]
    found = [ours.zeros_like(a) for a, _ in inputs]
    if live:
        outputs, seeds = zip(*live, strict=True)
        found = ours.autograd.grad(outputs, [a for a, _ in inputs], seeds, materialize_grads=True)
    for a, b, (_, x) in zip(found, wanted, inputs, strict=True):
        if b is not None or x._base is None:  # some samples are views that were taken under no_grad
            assert_same(torch, a, torch.zeros_like(x) if b is None else b, tolerance * 10)


def failures(torch, name, dtypes=None, everything=EVERYTHING):
    """Each sample of a function on which we differ or raise, with the error."""
    dtypes = dtypes or (DTYPES if everything else (DTYPES[0], random.Random(name).choice(DTYPES[1:])))
    for row in rows()[name]:
        for dtype in dtypes:
            if (
                not row.supports_dtype(kind := getattr(torch, dtype), "cpu")
                or (name, dtype) in INEXACT_IN_PYTORCH
            ):
                continue
            tracked = row.supports_autograd and kind in row.supported_backward_dtypes("cpu")
            tracked &= dtype in ("float64", "float32", "complex128")
            torch.manual_seed(0), np.random.seed(0), random.seed(0)  # noqa: NPY002
            with warnings.catch_warnings(action="ignore"):
                made = row.sample_inputs("cpu", kind, requires_grad=tracked)
                samples = list(itertools.islice(made, None if everything else 24))  # making them is slow
                if not everything:
                    samples = random.Random(name + dtype).sample(samples, min(SHARE, len(samples)))
                for sample in samples:
                    try:
                        check(torch, row, sample, dtype)
                    except Exception as error:
                        yield dtype, sample, error


def test_functions_agree_with_pytorch(torch, request):
    pytest.importorskip("expecttest")
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # on samples this small, its other threads only spin
    assert len(rows()) >= 330
    wrong = [
        f"{name} {dtype} {sample.summary()}: {error!r}"
        for name in rows()
        for dtype, sample, error in failures(torch, name)
    ]
    assert not wrong, "\n".join(wrong)
    assert COUNTS["refused"] < COUNTS["values"] / 50 < COUNTS["gradients"] / 10
