"""The three functions and `vmap` as the plain Python that they are meant to equal, on tuples of tensors."""

import numpy as np

import minigrad as mg
from minigrad._base.trees import flatten
from minigrad._graph import Tracer, run
from minigrad._graph.control import Control


def stacked(rows):
    columns = zip(*(flatten(row)[0] for row in rows), strict=True)
    return flatten(rows[0])[1].unflatten([mg.stack(column) for column in columns])


def row(tree, i):
    values, structure = flatten(tree)
    return structure.unflatten([x[i] for x in values])


def scan(f, carry, xs=None, length=None, reverse=False):
    length = len(flatten(xs)[0][0]) if length is None else length
    ys = [None] * length
    for i in reversed(range(length)) if reverse else range(length):
        carry, ys[i] = f(carry, row(xs, i))
    return carry, stacked(ys)


def cond(pred, true_fn, false_fn, *operands):
    return true_fn(*operands) if pred else false_fn(*operands)


def while_loop(cond_fn, body_fn, carry):
    while cond_fn(carry):
        carry = body_fn(carry)
    return carry


def vmap(f):
    return lambda *args: stacked([f(*row(args, i)) for i in range(len(flatten(args)[0][0]))])


def eager(f):
    return f


class _Tracer(Tracer):
    runs_user_code = False


def replayed(f):
    """`f` as a graph with control flow as ops, traced at the first arguments and run on the later ones."""
    graphs = []

    def call(*args):
        values, structure = flatten(args)
        if not graphs:

            def flat(*xs):
                found, call.structure = flatten(f(*structure.unflatten(xs)))
                return found

            tracer = _Tracer()
            tracer.run(flat, values, {})
            graphs.append(tracer.graph)
            assert graphs[0].problem is None, graphs[0].problem
            assert any(isinstance(step.function, Control) for step in graphs[0].steps)
        return call.structure.unflatten(run(graphs[0], *values))

    return call


def mapped(f):
    """`f` by way of a batch of one."""
    return lambda *args: row(mg.vmap(f)(*stacked([args])), 0)


def compiled(f, **options):
    """`f` once it has been compiled, which takes some calls."""
    fast = mg.compile(f, **options)
    return lambda *args: [fast(*args) for _ in range(3)][-1]


def pure(f):
    return compiled(f, pure=True)


def assert_close(actual, expected, rtol=1e-9):
    (found, structure), (wanted, model) = flatten(actual), flatten(expected)
    assert structure == model
    for x, y in zip(found, wanted, strict=True):
        x, y = (np.asarray(mg.asarray(z).detach().cpu()) for z in (x, y))
        np.testing.assert_allclose(x, y, rtol=rtol, atol=rtol / 100, equal_nan=False, strict=True)
