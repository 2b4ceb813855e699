"""Comparing calls that take and return several tensors with PyTorch's."""

import numpy as np

import minigrad as mg
from minigrad._base.trees import map_tree
from tests.helpers import assert_close


def flat(value):
    if isinstance(value, dict):
        return flat(list(value.values()))
    return [x for item in value for x in flat(item)] if isinstance(value, tuple | list) else [value]


def module_pair(torch, make, device):
    """`make(library)` for both libraries, in float64 and with the same random weights."""
    ours, theirs = make(mg).to(device, mg.float64), make(torch).double()
    shapes = [(name, tuple(value.shape)) for name, value in theirs.state_dict().items()]
    assert [(name, value.shape) for name, value in ours.state_dict().items()] == shapes
    rng = np.random.default_rng(2)
    state = {name: rng.uniform(-1, 1, shape) for name, shape in shapes}
    ours.load_state_dict(state)
    theirs.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    return ours, theirs


def assert_twins(torch, device, ours, theirs, args, kwargs, parameters=((), ())):
    """Results, and the gradients of the float arrays among the arguments and of the parameters, agree."""
    found = []
    for lib, function, own, where in (
        (mg, ours, parameters[0], device),
        (torch, theirs, parameters[1], "cpu"),
    ):

        def convert(x, lib=lib, where=where):
            is_array = isinstance(x, np.ndarray)
            return lib.tensor(x, device=where, requires_grad=x.dtype == float) if is_array else x

        placed = map_tree(convert, (args, kwargs))
        leaves = [*(x for x in flat(placed) if getattr(x, "requires_grad", False)), *own]
        results = [y for y in flat(function(*placed[0], **placed[1])) if y is not None]
        rng = np.random.default_rng(1)
        total = sum((y * lib.tensor(rng.standard_normal(y.shape), device=where)).sum() for y in results)
        found.append([y.detach().numpy() for y in (*results, *lib.autograd.grad(total, leaves))])
    for got, expected in zip(*found, strict=True):
        assert_close(got, expected, 1e-8, 1e-10)
