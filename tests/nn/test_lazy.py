"""Layers that learn their input size from their first input."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.helpers import assert_close

CASES = [
    ("LazyLinear", (3,), (2, 5, 4)),
    *[
        (f"Lazy{kind}{rank}d", args, (2, 4, *(3,) * rank))
        for rank in (1, 2, 3)
        for kind, args in {
            "Conv": (6, 2, 1, 0, 1, 2),
            "ConvTranspose": (6, 2, 2, 0, 1, 2),
            "BatchNorm": (),
            "InstanceNorm": (),
        }.items()
    ],
]
X = np.random.default_rng(0).standard_normal((5, 4)).astype(np.float32)


def model():
    return nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.Tanh(), nn.LazyLinear(1))


@pytest.mark.parametrize(("name", "args", "shape"), CASES)
def test_becomes_pytorchs_layer_by_a_call_or_by_loading(name, args, shape, torch, device):
    x = np.random.default_rng(0).standard_normal(shape)
    called, loaded = (getattr(nn, name)(*args).to(device, mg.float64) for _ in range(2))
    theirs = getattr(torch.nn, name)(*args, dtype=torch.float64)
    expected = theirs(torch.tensor(x)).detach()
    state = {key: value.numpy() for key, value in theirs.state_dict().items()}
    loaded.load_state_dict(state)
    assert_close(loaded(mg.tensor(x, device=device)), expected)
    assert called(mg.tensor(x, device=device)).any()
    assert type(called) is type(loaded) is getattr(nn, type(theirs).__name__)
    assert repr(called) == repr(loaded)
    forms = [(key, value.shape, value.dtype) for key, value in state.items()]
    assert [(key, value.shape, value.dtype) for key, value in called.state_dict().items()] == forms
    assert all(type(p) is nn.Parameter and p.device == device for p in called.parameters())


@pytest.mark.parametrize("wrap", [lambda f: f, mg.compile, mg.checkpoint])
@pytest.mark.parametrize("kind", [optim.Adam, optim.Adagrad])
def test_an_optimizer_made_first_trains_as_one_made_later(kind, wrap):
    found = []
    for early in (True, False):
        mg.manual_seed(0)
        net = model()
        if not early:
            net(X)
        optimizer, call = kind(net.parameters(), 0.1), wrap(net) if early else net
        for _ in range(3):
            optimizer.zero_grad()
            (loss := ((call(X) - X[:, :1]) ** 2).mean()).backward()
            optimizer.step()
        found.append(loss.item())
    assert_close(*found, 1e-3)


def test_copies_stay_lazy_and_a_failed_load_changes_nothing():
    net, trained = model(), model()
    trained(X)
    with pytest.raises(RuntimeError, match="unexpected"):
        net.load_state_dict(trained.state_dict() | {"other": X})
    net.load_state_dict(model().state_dict())
    for width, each in enumerate([copy.deepcopy(net), pickle.loads(pickle.dumps(net)), net], 1):
        assert each[0].has_uninitialized_params()
        each(X[:, :width])
        assert each[0].weight.shape == (3, width)


def test_assigned_and_frozen_parameters_are_kept():
    layer = nn.LazyLinear(2).requires_grad_(False)
    layer.bias = nn.Parameter(np.float32([5, 6]))
    layer(X)
    assert (layer.bias.tolist(), layer.weight.requires_grad) == ([5, 6], False)


def test_what_needs_the_shape_says_so():
    for use in (lambda layer: nn.init.zeros_(layer.weight), nn.utils.weight_norm):
        with pytest.raises(ValueError, match="call the model on a batch first"):
            use(nn.LazyLinear(2))
