import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from tests.helpers import assert_close


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = [nn.Linear(2, 2), (nn.Linear(2, 2, bias=False),)]
        self.heads = {"tied": self.blocks[0], "gain": nn.Parameter(np.ones(2, np.float32))}
        self.register_buffer("count", mg.zeros((), mg.int64))
        self.register_buffer("scratch", mg.zeros(2, mg.float32), persistent=False)
        self.sizes = [1, 2]

    def forward(self, x):
        return self.blocks[1][0](self.blocks[0](x)) * self.heads["gain"]


def test_plain_containers_are_registered():
    model = Model()
    names = ["heads.gain", "blocks.0.weight", "blocks.0.bias", "blocks.1.0.weight"]
    assert [name for name, _ in model.named_parameters()] == names
    assert set(model.state_dict()) == {*names, "count", "heads.tied.weight", "heads.tied.bias"}
    model.blocks.append(nn.Linear(1, 1))
    assert len(list(model.parameters())) == 6
    assert not any(module.training for module in model.eval().modules())


def test_a_link_to_the_parent_is_harmless():
    model = Model()
    model.blocks[0].parent = model
    visited = []
    model.eval().eval().apply(visited.append)
    assert (len(list(model.parameters())), len(visited), visited[-1]) == (4, 3, model)
    assert "..." in repr(model)


def test_state_dict_is_a_snapshot(device):
    model = Model().to(device)
    state, weight = model.state_dict(), model.blocks[0].weight
    before = weight.tolist()
    with mg.no_grad():
        weight += 1
    assert state["blocks.0.weight"].tolist() == before
    assert model.load_state_dict(state) == ([], [])
    assert (weight.tolist(), weight.requires_grad) == (before, True)


@pytest.mark.parametrize(
    ("change", "pattern"),
    [
        (lambda state: state.pop("count"), r"missing \['count'\]"),
        (lambda state: state.update(extra=0), r"unexpected \['extra'\]"),
        (lambda state: state.update(count=np.zeros(2, int)), r"'count': expected shape \(\), got \(2,\)"),
        (lambda state: state.update(count=0.5), "'count'.*float64 to int64"),
        (lambda state: state.update({"heads.tied.bias": np.ones(2)}), "one tied tensor"),
    ],
)
def test_a_failed_load_names_the_key_and_changes_nothing(change, pattern):
    model, state = Model(), Model().state_dict()
    before = [p.tolist() for p in model.parameters()]
    change(state)
    with pytest.raises(RuntimeError, match=pattern):
        model.load_state_dict(state)
    assert [p.tolist() for p in model.parameters()] == before


def test_to_keeps_objects_gradients_and_integers(device):
    model = Model()
    model(mg.ones(2, mg.float32)).sum().backward()
    weight = model.blocks[0].weight
    model.to(device, mg.float64)
    assert model.blocks[0].weight is weight
    assert (weight.dtype, weight.grad.dtype, weight.grad.device) == (np.float64, np.float64, device)
    assert (model.count.dtype, model.count.device, model.scratch.dtype) == (np.int64, device, np.float64)
    first = weight.grad
    model(mg.ones(2, device=device)).sum().backward()
    assert_close(weight.grad, 2 * first)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_train_apart_and_keep_ties(clone):
    model = Model()
    twin = clone(model)
    twin(mg.ones(2, mg.float32)).sum().backward()
    assert twin.heads["tied"] is twin.blocks[0]
    assert [p.grad is None for p in (model.heads["gain"], twin.heads["gain"])] == [True, False]


def test_a_parameter_is_not_silently_replaced_by_a_tensor():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"Linear\.weight is a Parameter"):
        layer.weight = layer.weight * 2


def test_sequential():
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 3)).append(nn.ReLU())
    assert (len(model), type(model[-1]), list(model[1:].state_dict())) == (3, nn.ReLU, ["1.weight", "1.bias"])
    assert model(mg.ones((5, 2, 2), mg.float32)).shape == (5, 3)
    assert "(1): Linear(in_features=4, out_features=3, bias=True)" in repr(model)
    with pytest.raises(TypeError, match="unpack a list"):
        nn.Sequential([nn.ReLU()])


@pytest.mark.parametrize(
    ("make", "fan_in"), [(lambda: nn.Linear(50, 40), 50), (lambda: nn.Conv2d(8, 40, 3), 72)]
)
def test_initialisation_is_pytorchs_and_seeded(make, fan_in):
    weight = make().weight
    assert weight.dtype == np.float32
    assert 0.99 < abs(weight).max().item() * fan_in**0.5 <= 1
    assert weight.std().item() == pytest.approx((3 * fan_in) ** -0.5, rel=0.05)
    assert make().weight.tolist() != weight.tolist()
    mg.manual_seed(0)
    assert make().weight.tolist() == weight.tolist()


def test_float64_input_promotes_and_warns_once():
    layer = nn.Linear(2, 1)
    with pytest.warns(UserWarning, match=r"astype\(mg.float32\)") as caught:
        results = [layer(np.ones(2)) for _ in range(3)]
    results[0].sum().backward()
    assert (len(caught), results[0].dtype, layer.weight.grad.dtype) == (1, np.float64, np.float32)


@pytest.mark.parametrize(
    ("mode", "pattern"),
    [(mg.enable_grad, "the parameter Net.position is float64"), (mg.no_grad, "may be Net.position")],
)
def test_the_float64_warning_names_the_parameter_that_caused_it(mode, pattern):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.position = nn.Parameter(mg.zeros(2))
            self.layers = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

        def forward(self, x):
            return self.layers(x + self.position)

    with mode(), pytest.warns(UserWarning, match=pattern) as caught:
        Net()(mg.ones(2, mg.float32))
    assert len(caught) == 1 and "Net.layers.0.weight" in str(caught[0].message)


def test_keep_vars_gives_the_tensors_themselves():
    layer = nn.Linear(1, 1).to("cpu", non_blocking=True)
    state = layer.state_dict(prefix="a.", keep_vars=True)
    assert list(state) == ["a.weight", "a.bias"] and state["a.weight"] is layer.weight


def test_extra_state_is_saved_and_loaded():
    class Counting(nn.Module):
        def __init__(self, seen):
            self.seen = seen

        def get_extra_state(self):
            return self.seen

        def set_extra_state(self, state):
            self.seen = state

    source, target = nn.Sequential(Counting([3])), nn.Sequential(Counting([]))
    state = source.state_dict()
    source[0].seen.append(4)
    assert state == {"0._extra_state": [3]}
    with pytest.raises(RuntimeError, match=r"missing \['0._extra_state'\]; unexpected \['x'\]"):
        target.load_state_dict({"x": 1})
    target.load_state_dict(state)
    assert target[0].seen == [3]


def test_weights_without_a_batch_counter_load():
    model = nn.Sequential(nn.BatchNorm1d(1))
    state = {f"0.{name}": [2.0] for name in ("weight", "bias", "running_mean", "running_var")}
    assert model.load_state_dict(state) == ([], [])
    assert model[0].running_var.item() == 2


def test_a_buffer_that_is_deleted_or_made_a_parameter_is_no_longer_one():
    model = Model()
    del model.count
    model.count, model.scratch = 3, nn.Parameter(model.scratch)
    assert model.count == 3 and not list(model.buffers())
    assert "count" not in model.state_dict() and "scratch" in model.state_dict()


@pytest.mark.parametrize(
    ("cast", "dtype"),
    [
        (nn.Module.double, np.complex128),
        (nn.Module.float, np.complex64),
        (nn.Module.half, np.complex64),
        (nn.Module.bfloat16, np.complex64),
        (lambda model: model.to("float64"), np.complex128),
        (lambda model: model.to(mg.complex128), np.complex128),
    ],
)
def test_casts_keep_imaginary_parts(cast, dtype, device):
    model = nn.ParameterList([np.array([1 + 2j], np.complex64)])
    model.register_buffer("phase", np.array([3j]))
    model[0].grad = [4j]
    cast(model.to(device))
    for x, value in ((model[0], 1 + 2j), (model.phase, 3j), (model[0].grad, 4j)):
        assert (x.dtype, x.item()) == (dtype, value)
