"""The plain loop that `vmap` is compared with."""

import numpy as np

import minigrad as mg
from minigrad._base.trees import flatten


def normal(*shape, seed=0, device="cpu", dtype=np.float64):
    values = np.random.default_rng([seed, *shape]).normal(size=shape)
    return mg.tensor(values, dtype, device=device)


def loop(function, in_axes=0):
    """`vmap` for axes that are 0 or None, one for each argument."""

    def looped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        trees = [flatten(x) for x in args]
        size = next(len(leaves[0]) for (leaves, _), axis in zip(trees, axes, strict=True) if axis is not None)
        results = []
        for i in range(size):
            given = [
                x if axis is None else structure.unflatten([leaf[i] for leaf in leaves])
                for x, (leaves, structure), axis in zip(args, trees, axes, strict=True)
            ]
            found, structure = flatten(function(*given))
            results.append(found)
        return structure.unflatten([mg.stack(column) for column in zip(*results, strict=True)])

    return looped


def assert_equal_trees(got, expected, tolerance=1e-10):
    (ours, structure), (theirs, wanted) = flatten(got), flatten(expected)
    assert structure == wanted
    for a, b in zip(ours, theirs, strict=True):
        assert (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
        a, b = (
            x.detach().astype(np.complex128 if x.dtype.kind == "c" else np.float64).numpy() for x in (a, b)
        )
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def assert_like_a_loop(use, tolerance=1e-10):
    """`use` is given `vmap`, and then `loop`."""
    assert_equal_trees(use(mg.vmap), use(loop), tolerance)
