"""Handing a traced function straight to the back ends."""

import dataclasses

import numpy as np

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.devices import to_host
from minigrad._base.trees import leaves
from minigrad._compiler.executable import build
from minigrad._graph import Value, remove_writes, trace


def fused_only(inputs, steps, outputs, constants):
    """`build` with fusion at any size. Small arrays would otherwise go to the other back end."""
    with dispatch.settings(any_size=True):
        return build(inputs, steps, outputs, constants)


class Built:
    """`function` as an executable, which is called with tensors and gives a list of raw arrays."""

    def __init__(self, function, *args, builder=build):
        with np.errstate(all="ignore"):
            _, graph = trace(function, *args)
        assert graph.problem is None, graph.problem
        remove_writes(graph, everywhere=True)
        names, steps = {}, []
        for step in graph.live_steps():
            operands = tuple(names.get(x, x) if type(x) is Value else x for x in step.args)
            if step.name == "detach":
                names[step.results[0]] = operands[0]
            else:
                assert step.pure, step.name
                steps.append(dataclasses.replace(step, args=operands))
        self.captured = list(graph.captured.values())
        constants = {x: tensor._array for x, tensor in graph.constants.items()}
        outputs = [names.get(x, x) for x in graph.outputs]
        self.executable = builder([*graph.inputs, *graph.captured], steps, outputs, constants)

    def __call__(self, *args):
        with np.errstate(all="ignore"):
            return self.executable([x._array for x in (*leaves(args), *self.captured)])

    @property
    def names(self):
        """Those of the steps that it runs, apart from views."""
        return [step.name for step in self.executable.steps if not step.function.view]


def random_tensors(*shapes, dtype=np.float32, device="cpu", seed=0):
    rng = np.random.default_rng(seed)
    return [mg.tensor(rng.standard_normal(shape), dtype, device=device) for shape in shapes]


def assert_as_eager(built, function, *args, ulps=100, eps=0):
    """The error may be that many ulps of a result's largest element."""
    with np.errstate(all="ignore"):
        expected = [x.numpy() for x in leaves(function(*args))]
    for got, wanted in zip(map(to_host, built(*args)), expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if got.dtype.kind in "biu" or not ulps:
            np.testing.assert_array_equal(got, wanted)
            continue
        unit, got, wanted = max(eps, float(mg.finfo(got.dtype).eps)), got.astype(float), wanted.astype(float)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, 0, ulps * unit * scale)
