import copy
import functools
import pickle

import pytest

import minigrad as mg
from minigrad import nn

WRAPS = {
    "checkpoint": mg.checkpoint,
    "compiled checkpoint": lambda module: mg.compile(mg.checkpoint(module)),
    "checkpointed compile": lambda module: mg.checkpoint(mg.compile(module)),
}


@pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_wrapped_module_is_that_module(wrap, clone):
    block = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    plain, model = nn.Sequential(block), nn.Sequential(wrap(block))
    assert list(model.state_dict()) == list(plain.state_dict())
    assert set(model.parameters()) == set(block.parameters())
    model.double().eval()
    assert (block.training, block[1].training, block[0].weight.dtype) == (False, False, mg.float64)

    twin = clone(model)
    assert type(twin[0]) is type(model[0])
    twin(mg.ones(2)).sum().backward()
    assert twin[0][0].bias.grad.tolist() == [1, 1] and block[0].bias.grad is None


def test_a_checkpointed_module_runs_again_in_backward():
    calls, layer = [], nn.Linear(1, 1)
    layer.register_forward_hook(lambda *_: calls.append(1))
    model = nn.ModuleList([mg.checkpoint(layer), layer])
    model[0](mg.ones(1, mg.float32)).sum().backward()
    assert len(calls) == len(list(model.modules())) == 2


@pytest.mark.parametrize(
    "wrap", [mg.no_grad(), mg.grad, functools.partial, lambda module: mg.checkpoint(module.forward)]
)
def test_a_module_behind_a_function_is_found(wrap):
    model, layer = nn.Module(), nn.Linear(1, 1)
    model.steps = [wrap(layer)]
    assert list(model.eval().state_dict()) == ["steps.0.weight", "steps.0.bias"] and not layer.training
    assert model.get_submodule("steps.0") is layer
    model.layer = layer
    assert list(model.state_dict()) == ["layer.weight", "layer.bias"]


def test_a_callback_does_not_bring_its_module_along():
    child, parent = nn.Identity(), nn.Linear(1, 1)
    child.report, child.again = parent.extra_repr, mg.no_grad()(child.forward)
    assert not list(child.children())


AROUND = {
    "method": lambda model: mg.checkpoint(model.inner),
    "forward": lambda model: mg.checkpoint(model.layer.forward),
    "twice": lambda model: mg.no_grad()(mg.checkpoint(model.inner)),
    "module": lambda model: mg.no_grad()(model.layer),
    "compiled": lambda model: mg.checkpoint(mg.compile(model.inner)),
    "lambda": lambda model: lambda x: model.layer(x),
    "default": lambda model: lambda x, *, weight=model.layer.weight: x @ weight,
}


class Indirect(nn.Module):
    def __init__(self, around):
        self.layer = nn.Linear(1, 1, bias=False)
        self.call, self.calls = around(self), {"a": [around(self)]}
        self.layer.forward = mg.checkpoint(self.layer.forward)

    def inner(self, x):
        return self.layer(x)


@pytest.mark.parametrize("name", AROUND)
def test_a_copys_functions_use_its_own_weights(name):
    models, x = [Indirect(AROUND[name])], mg.ones((1, 1), mg.float32)
    models += [copy.deepcopy(models[0]), copy.deepcopy(copy.copy(models[0]))]
    models.append(copy.deepcopy(models[1]))
    for number, model in enumerate(models):
        nn.init.constant_(model.layer.weight, number)
    for number, model in enumerate(models):
        assert [f(x).item() for f in (model.call, model.calls["a"][0], model.layer)] == [number] * 3
