"""Forward mode and `vmap`, against the gradients and the values that are already checked."""

from __future__ import annotations

import numpy as np

from minigrad import _ops
from minigrad._base.dtypes import Array
from minigrad._core.tensor import Tensor
from minigrad._graph.batching import BatchingError, vmap
from minigrad.autograd._forward import jvp
from minigrad.testing._differences import Comparison, Tolerances
from minigrad.testing._gradcheck import first_difference, largest
from minigrad.testing._point import DOMAIN_ERRORS, GradcheckError, Point, flatten, pull_back, unflatten


def _push(point: Point, tangent: Array) -> Array:
    primals = tuple(x.detach() for x in point.inputs)
    changes = jvp(lambda *xs: point.call(xs), primals, tuple(unflatten(tangent, primals)))[1]
    return np.where(point.finite, flatten(changes), 0)


def check_forward_mode(point: Point, tolerances: Tolerances) -> None:
    """A tangent and a cotangent must give the same number in either order."""
    gradient, tangent = point.backward, point.rng.standard_normal(point.x.size)
    if not (np.isfinite(gradient).all() and point.finite.all()):
        return  # an infinite slope times a tangent of 0 is NaN, so elements cannot be told apart
    forward = point.cotangent * _push(point, tangent)
    atol = (tolerances.atol or 0) + 1e-7 * largest(gradient * tangent) + 1e-13 * largest(point.y)
    if abs(forward.sum() - gradient @ tangent) <= atol:
        return
    # The modes may choose different slopes at a kink, so finite differences have the last word.
    sizes = np.where(abs(tangent) > 0.1, tangent, 0.5)
    columns = np.array([_push(point, row) for row in np.diag(sizes)]) / sizes[:, None]
    comparison = Comparison(point, tolerances, columns).run(fast=True)
    separately = tangent * comparison.claimed
    if not comparison.undecided and abs(forward.sum() - separately.sum()) > atol + 1e-6 * largest(separately):
        raise GradcheckError(
            f"check_function: jvp gives {forward.sum():.9g} for a random tangent, but {separately.sum():.9g} "
            "for its elements one by one, under a random cotangent. It must be linear in all the tangents."
        )


def check_vmap(point: Point) -> None:
    """Values and gradients over a batch of this point and one near it must be those of a loop."""
    nearby = unflatten(point.x * point.rng.uniform(0.8, 1, point.x.size), point.inputs)
    try:
        other = Point(point.caller, point.function, nearby, point.names, point.seed + 1)
    except DOMAIN_ERRORS:
        return
    if [y.shape for y in other.results] != [y.shape for y in point.results]:
        return
    examples = (point, other)

    def stacked(parts: list[list[Tensor]]) -> list[Tensor]:
        return [_ops.stack([x.detach() for x in group]) for group in zip(*parts, strict=True)]

    batch = [x.requires_grad_() for x in stacked([p.inputs for p in examples])]
    try:
        results = vmap(lambda *xs: point.call(xs))(*batch)
    except BatchingError:
        return  # such as a Python branch on data, which vmap refuses with its own message
    gradients = pull_back(
        results, stacked([unflatten(p.cotangent, p.results) for p in examples]), batch, False
    )
    for i, p in enumerate(examples):
        for what, got, expected, name in (
            ("value", flatten(y[i] for y in results), p.y, p.result_name),
            ("gradient", flatten(g[i] for g in gradients), p.backward, p.input_name),
        ):
            if (place := first_difference(got, expected, 1e-5, 1e-6 * largest(expected) + 1e-12)) is not None:
                raise GradcheckError(
                    f"check_function: {name(place)}: the {what} is {got[place]:.9g} under vmap but "
                    f"{expected[place]:.9g} in a loop, for example {i} of a batch of two. The first is the "
                    "inputs below, and the second is up to 20% smaller."
                )
