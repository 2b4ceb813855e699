"""A small model's state lies in one buffer, which must change no result."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import optim

SHAPES = [(3, 2), (), (4,), (0, 2), (2, 2)]
OPTIMIZERS = {
    "Adam": lambda params: optim.Adam(params, 0.1, amsgrad=True, weight_decay=0.1),
    "RMSprop": lambda params: optim.RMSprop(params, 0.1, momentum=0.5, centered=True),
    "Adagrad": lambda params: optim.Adagrad(params, 0.1, initial_accumulator_value=0.5),
    "SGD": lambda params: optim.SGD(params, 0.1, momentum=0.5),
}


def _edit_state(optimizer, params):
    for held in optimizer.state[params[2]].values():
        if isinstance(held, mg.Tensor):
            held[...] = 0.25


def _replace_state(optimizer, params):
    state = optimizer.state[params[2]]
    state.update({name: held * 2 for name, held in state.items() if isinstance(held, mg.Tensor)})


def _reorder(optimizer, _):
    listed = optimizer.param_groups[0]["params"]
    listed[1:] = listed[:0:-1]


CHANGES = {
    "edited": _edit_state,
    "replaced": _replace_state,
    "reordered": _reorder,
    "one without a gradient": lambda _, params: setattr(params[2], "grad", None),
    "forgotten": lambda optimizer, _: optimizer.state.clear(),
    "loaded": lambda optimizer, _: optimizer.load_state_dict(optimizer.state_dict()),
    "deep-copied": lambda *both: copy.deepcopy(both),
    "pickled": lambda *both: pickle.loads(pickle.dumps(both)),
}


def _train(name, change, dtype, together):
    rng = np.random.default_rng(0)
    params = [mg.tensor(rng.normal(size=shape), dtype, requires_grad=True) for shape in SHAPES]
    optimizer = OPTIMIZERS[name](params if together else [{"params": [p]} for p in params])
    for step in range(4):
        for p in params:
            p.grad = rng.normal(size=p.shape)
        if step == 2:
            optimizer, params = CHANGES[change](optimizer, params) or (optimizer, params)
        optimizer.step()
    return [np.asarray(x).tobytes() for p in params for x in (p, *optimizer.state[p].values())]


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16])
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_together_is_the_same_as_one_by_one(name, change, dtype):
    assert _train(name, change, dtype, True) == _train(name, change, dtype, False)
