"""The norms: beside PyTorch's, through their running statistics, and on inputs that are hard to get right."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import nn
from minigrad._base import dispatch
from minigrad.nn import functional as F
from tests.helpers import assert_close, gradient, leaf
from tests.nn.test_against_pytorch import assert_same_values_and_gradients

FLAG, EPS = st.booleans(), st.sampled_from([1e-5, 0.1])
RUNNING = {
    "eps": EPS,
    "momentum": st.sampled_from([0.1, None, 1.0]),
    **dict.fromkeys(("affine", "bias", "track_running_stats"), FLAG),
}
LAST_AXES = {"normalized_shape": st.sampled_from([3, (4, 3)]), "elementwise_affine": FLAG}
# Each layer's arguments, and the shapes that it takes.
LAYERS = {
    "BatchNorm1d": (RUNNING, [(3, 4), (1, 4, 3)]),
    "BatchNorm2d": (RUNNING, [(2, 4, 3, 2)]),
    "BatchNorm3d": (RUNNING, [(2, 4, 1, 3, 2)]),
    "InstanceNorm1d": (RUNNING, [(2, 4, 3), (4, 3)]),
    "InstanceNorm2d": (RUNNING, [(2, 4, 3, 2), (4, 3, 2)]),
    "InstanceNorm3d": (RUNNING, [(2, 4, 1, 3, 2), (4, 1, 3, 2)]),
    "LayerNorm": (LAST_AXES | {"eps": EPS, "bias": FLAG}, [(2, 4, 3), (4, 3)]),
    "RMSNorm": (LAST_AXES | {"eps": EPS | st.none()}, [(2, 4, 3), (4, 3)]),
    "GroupNorm": (
        {"num_groups": st.sampled_from([2, 1]), "num_channels": st.just(4), "affine": FLAG, "bias": FLAG},
        [(2, 4, 3), (2, 4)],
    ),
    "LocalResponseNorm": (
        {"size": st.integers(1, 6), **dict.fromkeys(("alpha", "beta", "k"), st.floats(0.1, 3))},
        [(2, 4, 3), (1, 4, 2, 2)],
    ),
}


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data())
def test_against_pytorch(name, torch, device, data):
    strategies, shapes = LAYERS[name]
    options, shape = data.draw(st.fixed_dictionaries(strategies)), data.draw(st.sampled_from(shapes))
    args = (4,) if strategies is RUNNING else ()
    ours, theirs = (getattr(lib.nn, name)(*args, **options) for lib in (mg, torch))
    assert [(k, v.tolist()) for k, v in ours.state_dict().items()] == [
        (k, v.tolist()) for k, v in theirs.state_dict().items()
    ]
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    rng = np.random.default_rng(0)
    for training in (True, True, False) if args else (True,):
        assert_same_values_and_gradients(
            torch, ours.train(training), theirs.train(training), [rng.normal(1, 2, shape)], device
        )
        for key, value in theirs.state_dict().items():
            assert_close(ours.state_dict()[key], value, 1e-9)


@pytest.mark.parametrize("p", [2, 1, 0, 0.5, np.inf])
@pytest.mark.parametrize(("dim", "eps"), [(1, 1e-12), ((0, 2), 1e-12), (-1, 2.5)])
def test_normalize_against_pytorch(torch, device, p, dim, eps):
    values = np.random.default_rng(0).normal(0, 2, (2, 3, 2))
    x, t = leaf(values, device), torch.tensor(values, requires_grad=True)
    got, expected = F.normalize(x, p, dim, eps), torch.nn.functional.normalize(t, p, dim, eps)
    assert_close(got, expected.detach(), 1e-9)
    got.sum().backward()
    expected.sum().backward()
    assert_close(x.grad, t.grad, 1e-9, 1e-12)


CENTERED = {
    "batch": lambda x, eps=1e-5: F.batch_norm(x[:, None], None, None, training=True, eps=eps).ravel(),
    "layer": lambda x, eps=1e-5: F.layer_norm(x, x.shape, eps=eps),
    "group": lambda x, eps=1e-5: F.group_norm(x[None], 1, eps=eps).ravel(),
    "instance": lambda x, eps=1e-5: F.instance_norm(x[None, None], eps=eps).ravel(),
}


@pytest.mark.parametrize("norm", CENTERED.values(), ids=CENTERED)
class TestCentered:
    @pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 1e7 + 1), (np.float64, 4e15 + 1)])
    def test_a_large_mean_changes_nothing(self, norm, device, dtype, mean):
        for steps in np.array([[0.0, 0, 0], [0, 1, 1], [0, 1, 3]]):
            expected = (steps - steps.mean()) / np.sqrt(steps.var() + 1e-5)
            assert_close(norm(mg.tensor(mean + steps, dtype, device=device)), expected, 1e-6)
            far, near = (
                gradient(lambda x: norm(x)[2], at + steps, device=device, dtype=dtype) for at in (mean, 0)
            )
            assert_close(far, near, 1e-4, 1e-6)

    @pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e38), ("f4", 1e-30), ("f8", 5e307), ("f8", 1e-200)])
    def test_the_scale_changes_nothing(self, norm, device, dtype, scale):
        x = np.array([3.0, -3, -2])
        assert_close(norm(mg.tensor(x * scale, dtype, device=device), 0), (x - x.mean()) / x.std())
        scaled, plain = (
            gradient(lambda x: norm(x, 0)[2], x * s, device=device, dtype=dtype) for s in (scale, 1)
        )
        assert_close(scaled.astype(float) * scale, plain, 1e-4)

    def test_a_huge_constant_gives_zeros(self, norm, device):
        assert norm(mg.full(3, 3e38, mg.float32, device=device)).tolist() == [0, 0, 0]
        assert norm(mg.full(7, 1.1e308, device=device)).tolist() == [0] * 7

    @pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
    def test_16_bits_accumulate_in_more(self, norm, device, dtype):
        x = leaf(np.tile([512.0, 1024], 2000), device, dtype)
        y = norm(x)
        y.backward(mg.ones_like(y))
        assert (y.dtype, x.grad.dtype) == (dtype, dtype)
        assert_close(y, np.tile([-1.0, 1], 2000))
        assert_close(x.grad, np.zeros(4000), atol=1e-6)


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 8e37), ("f4", 1e-25), ("f8", 4e307), ("f8", 1e-200)])
def test_lengths_beyond_the_range(device, dtype, scale):
    x = mg.tensor([3 * scale, 4 * scale], dtype, device=device)
    assert_close(F.normalize(x, dim=0, eps=0), [0.6, 0.8])
    assert_close(F.rms_norm(x, 2, eps=0), np.sqrt(2) * np.array([0.6, 0.8]))
    assert_close(F.local_response_norm(x[None, :, None], 3, 3, 0.5).ravel(), [0.6, 0.8] if scale > 1 else x)


def test_a_zero_vector_stays_zero(device):
    assert F.normalize(mg.zeros((1, 2), mg.float16, device=device)).tolist() == [[0, 0]]
    assert_close(gradient(lambda x: F.normalize(x, dim=0, eps=0.5), [0, 0], device=device), [2, 2])


@pytest.mark.parametrize("training", [True, False])
def test_float16_parameter_gradients_count_every_row(device, training):
    layer = nn.BatchNorm1d(2, device=device).half().train(training)
    y = layer(mg.ones((3000, 2), mg.float16, device=device))
    y.backward(mg.ones_like(y))
    assert (y.dtype, layer.running_var.dtype) == (mg.float16, mg.float32)
    assert layer.bias.grad.tolist() == [3000, 3000]
    assert layer.weight.grad.tolist() == [0 if training else 3000] * 2


@pytest.mark.parametrize("momentum", [0.1, None])
def test_checkpoint_updates_the_statistics_once(device, momentum):
    plain, checkpointed = (nn.BatchNorm1d(2, momentum=momentum, device=device) for _ in range(2))
    for _ in range(2):
        x = mg.random.normal(size=(5, 2), dtype=mg.float32, device=device)
        (plain(x) ** 3).sum().backward()
        (mg.checkpoint(checkpointed, x) ** 3).sum().backward()
    assert checkpointed.num_batches_tracked.item() == 2
    assert_close(checkpointed.running_var, plain.running_var)
    assert_close(checkpointed.weight.grad, plain.weight.grad)


def test_training_between_an_evaluation_and_its_backward(device):
    layer, x = nn.BatchNorm1d(1, eps=0, device=device), leaf([[1], [5]], device, mg.float32)
    y = layer.eval()(x)
    layer.train()(x)
    y.sum().backward()
    assert x.grad.tolist() == [[1], [1]]


def test_an_empty_or_refused_batch_leaves_the_statistics_alone(device):
    layer = nn.BatchNorm1d(2, device=device)
    with pytest.raises(ValueError, match=r"BatchNorm1d: .*\(N, C\) or \(N, C, L\), got \(2,\)"):
        layer(mg.ones(2, mg.float32, device=device))
    with pytest.raises(ValueError, match="more than 1 value"):
        layer(mg.ones((1, 2), mg.float32, device=device))
    assert layer.num_batches_tracked.item() == 0
    assert layer(mg.ones((0, 2), mg.float32, device=device)).shape == (0, 2)
    assert (layer.running_mean.tolist(), layer.running_var.tolist()) == ([0, 0], [1, 1])


@pytest.mark.parametrize("name", ["BatchNorm2d", "InstanceNorm2d", "GroupNorm", "LayerNorm", "RMSNorm"])
def test_layers_reach_kernels_that_agree_with_the_references(name, device):
    arguments = {"GroupNorm": (2, 4), "LayerNorm": (6,), "RMSNorm": (6,)}.get(
        name, (4, 1e-5, None, True, True)
    )
    layer, log = getattr(nn, name)(*arguments, device=device), []
    images = np.random.default_rng(0).normal(3, size=(3, 5, 6, 4)).astype(np.float32)
    x = mg.tensor(images, device=device, requires_grad=True)
    with dispatch.settings(kernels=True, check=True, any_size=True, log=log):
        for training in (True, False):
            (layer.train(training)(x.transpose(0, 3, 1, 2)) ** 3).sum().backward()
    calls = [call for call in log if call.name.startswith("standardize")]
    assert len(calls) >= 4 and all(call.kernel for call in calls)
