"""`nn.functional_call`, and models under `vmap`."""

import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._base import dispatch
from minigrad._graph.batching import BatchingError
from minigrad.nn import functional as F
from tests.graph.batching.loops import assert_equal_trees, assert_like_a_loop, normal
from tests.helpers import assert_close


class Tied(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.gains = {"a": [nn.Parameter(mg.ones(2))]}
        self.register_buffer("calls", mg.zeros(()))

    def forward(self, x, offset=0):
        self.calls = self.calls + 1
        return self.second(self.first(x)) * self.gains["a"][0] + offset


def state(module):
    return dict([*module.named_parameters(), *module.named_buffers()])


def test_values_replace_parameters_and_buffers_under_every_name():
    model, x = Tied().to(np.float64), mg.ones(2)
    before, buffers = state(model), {"calls": mg.tensor(5.0)}
    params = {"second.weight": 2 * mg.eye(2), "gains.a.0": np.array([1.0, 10.0])}
    assert nn.functional_call(model, [params, buffers], x, {"offset": 1}, strict=True).tolist() == [5, 41]
    assert buffers["calls"].item() == 6
    assert all(a is b for a, b in zip(state(model).values(), before.values(), strict=True))
    untied = nn.functional_call(model, {"second.weight": 2 * mg.eye(2)}, (x,), tie_weights=False)
    assert_close(untied.detach(), 2 * model.first.weight.detach().numpy().sum(1))


def test_parameters_lists_the_replacements():
    class Penalised(nn.Linear):
        def forward(self):
            return sum((p**2).sum() for p in self.parameters())

    params = {"weight": normal(2, 2), "bias": normal(2)}
    gradients = mg.grad(lambda params: nn.functional_call(Penalised(2, 2), params))(params)
    assert_equal_trees(gradients, {name: 2 * p for name, p in params.items()})


@pytest.mark.parametrize(
    ("params", "options", "error", "pattern"),
    [
        ({"first.weight": np.eye(2), "second.weight": np.eye(2)}, {}, ValueError, "are tied"),
        ({"first.weight": np.eye(2)}, {"strict": True}, RuntimeError, r"Missing key\(s\): \['gains.a.0'"),
        ({"calls": np.ones(()), "third.weight": np.eye(2)}, {}, AttributeError, "no submodule 'third'"),
        ({"first": np.eye(2)}, {}, TypeError, "is a module"),
        ({"calls": 1.0}, {}, TypeError, "must be a tensor"),
        ([{"calls": None}, {"calls": None}], {}, ValueError, "more than one"),
        ([np.eye(2)], {}, ValueError, "must be a dict"),
        (
            {"first.weight": np.eye(3), "calls": np.ones(()), "new": np.ones(())},
            {},
            RuntimeError,
            "3 features",
        ),
    ],
)
def test_an_error_leaves_the_module_as_it_was(params, options, error, pattern):
    model = Tied()
    before = state(model)
    with pytest.raises(error, match=pattern):
        nn.functional_call(model, params, mg.ones(2), **options)
    assert [(name, id(x)) for name, x in state(model).items()] == [
        (name, id(x)) for name, x in before.items()
    ]
    assert not hasattr(model, "new")


class Sequences(nn.Module):
    def __init__(self):
        self.embedding, self.lstm = nn.Embedding(5, 4, padding_idx=0), nn.LSTM(4, 4, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 6, dropout=0.0, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        ids = (abs(x[:, 0, 0]) * 3).astype(int) % 5
        return self.head(self.encoder(self.lstm(self.embedding(ids))[0]).mean(1))


def images():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 2, groups=2), nn.BatchNorm2d(6, track_running_stats=False), nn.GELU(),
        nn.ConvTranspose2d(6, 2, 2), nn.BatchNorm2d(2).eval(), nn.Flatten(), nn.Linear(18, 3),
    )  # fmt: skip


@pytest.mark.parametrize("kernels", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("build", [images, Sequences])
def test_per_sample_gradients_and_ensembles(build, kernels, device):
    models = [build().to(device, np.float64) for _ in range(3)]
    each = [{name: p.detach() for name, p in model.named_parameters()} for model in models]
    stacked = {name: mg.stack([params[name] for params in each]) for name in each[0]}
    x, y = normal(3, 2, 2, 6, 6, device=device), mg.tensor([[0, 1], [2, -100], [1, 1]], device=device)

    def loss(params, x, y):
        return F.cross_entropy(nn.functional_call(models[0], params, x), y)

    def use(vmap):
        return (
            vmap(mg.grad(loss), (None, 0, 0))(each[0], x, y),
            vmap(mg.grad(loss), (0, None, None))(stacked, x[0], y[0]),
            mg.grad(lambda params: vmap(loss)(params, x, y).sum())(stacked),
        )

    with dispatch.settings(kernels=kernels, any_size=kernels):
        assert_like_a_loop(use, 1e-8)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_must_be_mapped_too(momentum):
    norm, x = nn.BatchNorm1d(2, momentum=momentum), normal(3, 4, 2, dtype=np.float32)
    before = {name: buffer.copy() for name, buffer in norm.named_buffers()}
    with pytest.raises(BatchingError, match=r"running statistic.*eval\(\)"):
        mg.vmap(norm)(x)
    assert_equal_trees(dict(norm.named_buffers()), before)

    def use(vmap):
        buffers = {name: mg.stack([buffer[None]] * 3) for name, buffer in before.items()}

        def call(buffers, x):
            return nn.functional_call(norm, {name: b[0, ...] for name, b in buffers.items()}, x)

        return vmap(call)(buffers, x), buffers

    assert_like_a_loop(use, 1e-6)
    assert use(mg.vmap)[1]["num_batches_tracked"].tolist() == [[1]] * 3


def test_threads_that_share_a_module_take_turns():
    entered, results = threading.Event(), {}

    class Waiting(nn.Linear):
        def forward(self, other):
            if other is None:
                entered.set()
                first.join(0.05)
            else:
                other.start()
                entered.wait(0.05)  # in vain, unless the other thread is let in
            return self.weight

    def call(key, other):
        results[key] = nn.functional_call(model, {"weight": mg.full((1, 1), key)}, (other,)).item()

    model = Waiting(1, 1)
    weight, second = model.weight, threading.Thread(target=call, args=(2, None))
    first = threading.Thread(target=call, args=(1, second))
    first.start()
    first.join()
    second.join()
    assert results == {1: 1, 2: 2}
    assert model.weight is weight
