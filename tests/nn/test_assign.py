"""Building a model with `skip_init`, and giving it its weights with `assign=True`."""

import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.nn.utils import skip_init


class Net(nn.Module):
    def __init__(self, width=4):
        self.embed, self.norm = nn.Embedding(6, width), nn.BatchNorm1d(width)
        self.a, self.b, self.head = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 6)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.b(self.a(self.norm(self.embed(ids)))))


def entries(dtype=mg.float32):
    return {k: x.astype(dtype if x.dtype.kind == "f" else x.dtype) for k, x in Net().state_dict().items()}


def test_skip_init_draws_nothing_for_parameters():
    def build():
        layers = [Net(), nn.Conv2d(1, 2, 3), nn.LSTM(2, 3), nn.TransformerEncoderLayer(4, 2, 8)]
        for fill in nn.init.trunc_normal_, nn.init.orthogonal_, nn.init.kaiming_normal_:
            fill(layers[0].a.weight.data)
        return nn.ModuleList(layers)

    mg.manual_seed(1)
    model, after = skip_init(build), mg.random.random()
    mg.manual_seed(1)
    assert after == mg.random.random()
    assert not model[0].a.weight.any() and model[0].norm.weight.all()
    assert skip_init(lambda: nn.init.normal_(mg.zeros(3))).all()
    with pytest.raises(ValueError):
        skip_init(nn.Linear, -1, 2)
    assert nn.Linear(2, 2).weight.all()


def test_tensors_take_their_entries_memory_and_stay_tied(device):
    state = {k: x.to(device) for k, x in entries(mg.bfloat16).items() if k != "head.weight"}
    model = skip_init(Net)
    weight, optimizer = model.a.weight, optim.SGD(model.parameters(), 1.0)
    model.load_state_dict(state, assign=True)
    assert model.a.weight is weight and weight.requires_grad and model.head.weight is model.embed.weight
    assert (weight.dtype, weight.device.type, model.norm.running_var.dtype) == (
        mg.bfloat16,
        device,
        mg.float32,
    )
    before = weight.detach().copy()
    (weight * weight).sum().backward()
    optimizer.step()
    assert mg.array_equal(weight, -before) and mg.array_equal(state["a.weight"], -before)


def test_parameters_that_share_memory_still_do():
    model, state = Net(), entries()
    model.head.weight = nn.Parameter(model.embed.weight)
    del state["head.weight"]
    model.load_state_dict(state, assign=True)
    assert np.shares_memory(model.head.weight.numpy(), model.embed.weight.numpy())
    assert mg.array_equal(model.head.weight, state["embed.weight"])


def test_entries_are_copied_where_sharing_would_do_harm():
    model, snapshot = Net(), Net().state_dict()
    constant = np.broadcast_to(np.float32(2), (4,))
    model.load_state_dict(
        snapshot | dict.fromkeys(["a.bias", "b.bias"], mg.ones(4)) | {"norm.bias": constant}, assign=True
    )
    with mg.no_grad():
        for x in model.a.weight, model.a.bias, model.norm.bias:
            x += 1
    assert mg.array_equal(model.a.weight, snapshot["a.weight"] + 1)
    assert (model.b.bias == 1).all() and (model.norm.bias == 3).all()


@pytest.mark.parametrize("wrong", [{"head.bias": mg.ones(5)}, {"head.weight": mg.ones((6, 4))}, {"stray": 1}])
def test_nothing_changes_if_a_key_is_wrong(wrong):
    model = Net()
    before = model.state_dict()
    with pytest.raises(RuntimeError, match="unchanged"):
        model.load_state_dict(entries(mg.float64) | wrong, assign=True)
    for key, x in model.state_dict().items():
        assert x.dtype == before[key].dtype and mg.array_equal(x, before[key])


def test_a_graph_keeps_its_values_when_the_entry_is_written_to():
    layer, state = nn.Linear(40, 40, bias=False), {"weight": mg.ones((40, 40), mg.float32)}
    layer.load_state_dict(state, assign=True)
    x = mg.ones(40, mg.float32, requires_grad=True)
    y = layer(x).sum()
    state["weight"][...] = 5
    y.backward()
    assert (x.grad == 40).all() and (layer.weight == 5).all()


def test_no_weight_is_copied():
    model, source = skip_init(Net, 600), Net(600)
    state = source.state_dict(keep_vars=True)
    tracemalloc.start()
    model.load_state_dict(state, assign=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < source.a.weight.nbytes / 4
    assert mg.array_equal(model(mg.arange(6)), source(mg.arange(6)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("normed", [nn.utils.spectral_norm, nn.utils.weight_norm])
def test_a_normalised_layer_is_made_without_draws_and_loaded(normed):
    def make():
        return normed(nn.Linear(3, 3)).eval()

    first, second, x = make(), nn.utils.skip_init(make), mg.ones((1, 3), mg.float32)
    second.load_state_dict(first.state_dict(), assign=True)
    assert mg.array_equal(first(x), second(x))
