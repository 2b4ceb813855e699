"""Under `no_grad` a `Sequential` joins batch norm and an activation, and nobody can tell."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad._base import dispatch

FORMULAS = {
    nn.ReLU: lambda y: np.maximum(y, 0),
    nn.ReLU6: lambda y: y.clip(0, 6),
    nn.Hardswish: lambda y: y * (y + 3).clip(0, 6) / 6,
    nn.SiLU: lambda y: y / (1 + np.exp(-y)),
}


@pytest.fixture
def norm():
    layer, rng = nn.BatchNorm2d(21).eval(), np.random.default_rng(0)
    with mg.no_grad():
        for each in layer.weight, layer.bias, layer.running_mean, layer.running_var:
            each[...] = rng.uniform(0.2, 3, 21)
    return layer


def images(channels_last=True):
    x = np.random.default_rng(1).standard_normal((2, 10, 11, 21), np.float32).transpose(0, 3, 1, 2)
    x[0, 0, 0, 0] = np.nan
    return x if channels_last else x.copy()


def normalized(norm, x):
    state = norm.running_mean, norm.running_var, norm.weight, norm.bias
    mean, var, weight, bias = (each.numpy()[:, None, None].astype(float) for each in state)
    return (x - mean) / np.sqrt(var + norm.eps) * weight + bias


def assert_infers(model, x, expected, *, fused):
    given, log = mg.asarray(x.copy(order="K")), []
    with mg.no_grad(), dispatch.settings(log=log):
        np.testing.assert_allclose(model(given).numpy(), expected, rtol=1e-5, atol=1e-5)
    assert ("activated_norm" in [call.name for call in log]) == fused
    np.testing.assert_array_equal(given.numpy(), x)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("kind", FORMULAS)
def test_each_activation(norm, kind, channels_last):
    x, model = images(channels_last), nn.Sequential(norm, kind(inplace=True))
    for part in x, x[:, :, :2, :2]:
        assert_infers(model, part, FORMULAS[kind](normalized(norm, part)), fused=True)


def test_nested_sequences_run_each_layer_once(norm):
    model = nn.Sequential(nn.Sequential(nn.Identity(), nn.Sequential(norm)), nn.SiLU(), nn.Sequential(), norm)
    assert_infers(model, x := images(), normalized(norm, FORMULAS[nn.SiLU](normalized(norm, x))), fused=True)


def test_new_statistics_are_seen(norm):
    for _ in range(2):
        norm.running_mean.data[...] += 1
        expected = np.maximum(normalized(norm, x := images()), 0)
        assert_infers(nn.Sequential(norm, nn.ReLU()), x, expected, fused=True)


@pytest.mark.parametrize("where", ["norm", "sequence", "activation"])
@pytest.mark.parametrize("how", ["hook", "forward", "class"])
def test_users_code_still_runs(norm, where, how, monkeypatch):
    model = nn.Sequential(inner := nn.Sequential(norm), relu := nn.ReLU())
    layer, sign = {"norm": norm, "sequence": inner, "activation": relu}[where], -1
    forward = type(layer).forward
    if how == "hook":
        layer.register_forward_hook(lambda _, __, y: -y)
    elif how == "forward":
        layer.forward = lambda x: -forward(layer, x)
    else:
        monkeypatch.setattr(
            type(layer), "forward", lambda self, x: forward(self, x) * (sign if self is layer else 1)
        )
    y = normalized(norm, x := images())
    assert_infers(model, x, -np.maximum(y, 0) if layer is relu else np.maximum(-y, 0), fused=False)


def test_training_and_bad_input_are_left_to_the_layer(norm):
    model, x = nn.Sequential(norm, nn.ReLU()), mg.asarray(images()[1:])
    with mg.no_grad():
        with pytest.raises(RuntimeError, match="batch_norm"):
            model(x[:, :20])
        with pytest.raises(ValueError, match="BatchNorm2d"):
            model(x[:, :, 0])
        model.train()(x)
    assert norm.num_batches_tracked.item() == 1


def _network():
    convolutions = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1, groups=16)
    return nn.Sequential(
        convolutions[0], nn.GroupNorm(4, 16), nn.SiLU(), convolutions[1], nn.BatchNorm2d(16), nn.MaxPool2d(2),
        nn.ReLU(inplace=True), nn.Conv2d(16, 4, 1), nn.Flatten(),
        nn.Linear(576, 40), nn.Tanh(), nn.Linear(40, 3),
    ).eval()  # fmt: skip


def test_repeated_inference_sees_every_change():
    mg.manual_seed(0)
    model, x = _network(), mg.asarray(np.random.default_rng(0).random((1, 3, 24, 24), np.float32))
    changes = [
        lambda: None,
        lambda: np.negative(*[model[0].weight.data] * 2),
        lambda: setattr(model[3], "weight", nn.Parameter(model[3].weight.data.swapaxes(2, 3))),
        lambda: setattr(model[4], "eps", 0.5),
        lambda: setattr(model[0], "bias", None),
        lambda: setattr(model[-1], "bias", None),
        lambda: setattr(model[5], "stride", (2, 2)),
        lambda: model.__setitem__(2, nn.Hardswish()),
    ]
    for change in changes:
        with mg.no_grad():
            change()
            with dispatch.settings(kernels=False):
                expected = model(x).numpy()
            results = [model(x).numpy() for _ in range(4)]
        np.testing.assert_allclose(results[0], expected, atol=1e-5)
        assert len({y.tobytes() for y in results}) == 1 and not np.shares_memory(*results[2:])


def test_a_write_through_a_reshape_reaches_a_group_norms_result():
    x = mg.asarray(images()[1:].repeat(2, axis=2).transpose(0, 2, 3, 1).copy()).transpose(0, 3, 1, 2)
    for _ in range(4):
        with mg.no_grad():
            y = nn.functional.group_norm(x, 3)
            y.reshape(1, -1)[...] = 7
        assert (y.numpy() == 7).all()
