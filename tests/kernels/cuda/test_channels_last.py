"""Images stay channels-last on a GPU, forward and backward, and no value depends on that."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn, optim
from minigrad._base.channels_last import is_channels_last
from minigrad._core.op import Op


def images(device, last, *shape, seed=0, **options):
    x = np.random.default_rng(seed).normal(size=shape or (2, 4, 6, 5)).astype(np.float32)
    x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if last else x
    return mg.tensor(x, device=device, **options)


def _in_place(x):
    y = x * 2
    y += x
    return y


LAYERS = {
    "residual": lambda x: F.relu(x) + x,
    "three uses": lambda x: x * x - mg.tanh(x),
    "per channel": lambda x: x * mg.arange(4, dtype=x.dtype, device=x.device)[:, None, None] + 1,
    "gate": lambda x: F.sigmoid(x.mean((2, 3), keepdims=True)) * x,
    "in place": _in_place,
    "where": lambda x: mg.where(x > 0, x, x / 4),
    "clip": lambda x: mg.clip(x, -0.5, 0.5),
    "cast": lambda x: x.astype(mg.float64),
    "dropout": lambda x: F.dropout(x, 0.5),
    "max pool": lambda x: F.max_pool2d(x, 3, 2, 1),
    "average pool": lambda x: F.avg_pool2d(x, 2),
    "adaptive pool": lambda x: F.adaptive_avg_pool2d(x, 4),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "concatenate": lambda x: mg.concatenate([x, x * 2], 1),
    "concatenate rows": lambda x: mg.concatenate([x, x * 2], 2),
    "split": lambda x: mg.multiply(*mg.split(x * 2, 2, 1)),
    "copy": mg.copy,
    "pad": lambda x: F.pad(x, (1, 1, 2, 0)),
    "batch norm": lambda x: F.batch_norm(x, None, None, training=True),
    "group norm": lambda x: F.group_norm(x, 2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_keeps_the_layout(cuda, name):
    results, arrived = [], []
    watch = Op(lambda x: x.copy("K"), amp="unchanged", name="watch")
    watch.gradient("x")(lambda g: arrived.append(is_channels_last(g)) or g)
    for device, last in ("cpu", False), (cuda, True):
        mg.manual_seed(0)
        x = images(device, last, requires_grad=True)
        y = LAYERS[name](watch(x))
        y.backward(images(device, last, *y.shape, seed=1).astype(y.dtype))
        results.append((y.numpy(), x.grad.numpy()))
    assert is_channels_last(y._array) and is_channels_last(x.grad._array) and arrived[-1]
    for expected, got in zip(*results, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


def test_row_major_images_stay_row_major(cuda):
    x, arrived = images(cuda, False, requires_grad=True), []
    y = x * 2
    y.register_hook(lambda g: arrived.append(is_channels_last(g._array)))
    mg.tanh(y).mean((2, 3)).sum().backward()  # a mean's gradient is a broadcast, with dense channels
    assert arrived == [False]


def test_a_transposed_sequence_does_not_spread_along_a_residual(cuda):
    assert (images(cuda, True, 2, 3, 4) + images(cuda, False, 2, 3, 4))._array.flags.c_contiguous


def test_a_reshape_still_acts_as_a_view(cuda):
    y = images(cuda, True) + 1
    y.reshape(2, -1)[0, 1] = 7
    assert y[0, 0, 0, 1].item() == 7


def test_an_error_has_the_callers_shapes(cuda):
    with pytest.raises(ValueError, match=r"\(2, 4, 6, 5\) and \(3,\)"):
        images(cuda, True) + mg.ones(3, device=cuda)


@pytest.mark.parametrize("weights_last", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_gradients_and_state_have_their_weights_layout(cudnn, weights_last, autocast):
    layer = nn.Conv2d(4, 8, 3).to("cuda", memory_format="channels_last" if weights_last else None)
    optimizer = optim.Adam(layer.parameters())
    with mg.amp.autocast("cuda", enabled=autocast):
        y = layer(images("cuda", False))
    y.astype(mg.float32).sum().backward()
    optimizer.step()
    assert is_channels_last(y._array) == (weights_last or autocast)
    for x in layer.weight, layer.weight.grad, optimizer.state[layer.weight]["exp_avg"]:
        assert is_channels_last(x._array) == weights_last


def test_memory_format_changes_no_value(device):
    layer = nn.Conv3d(2, 3, 2, device=device)
    weight, before = layer.weight, layer.weight.numpy().copy()
    for name, last in ("channels_last", True), ("contiguous_format", False):
        assert layer.to(memory_format=name).weight is weight and is_channels_last(weight._array) == last
        np.testing.assert_array_equal(weight.numpy(), before)
    with pytest.raises(ValueError, match="memory_format"):
        layer.to(memory_format="nhwc")


def test_weights_that_are_cast_together_are_never_stale(cuda):
    layers = [nn.Linear(2, 2, bias=False, device=cuda) for _ in range(2)]
    x = mg.ones((1, 2), mg.float32, device=cuda)
    for value in 1, 2, 3:
        with mg.amp.autocast("cuda"):
            layers[0](x)  # from the second round on, this casts both weights
            nn.init.constant_(layers[1].weight, value)
            assert layers[1](x).tolist() == [[2 * value] * 2]


def test_sixteen_bit_gradients_add_up_in_float32(cuda):
    x = mg.ones(2, mg.float16, device=cuda, requires_grad=True)
    for terms in (2048, 2), (1, 1, 2048), (2048, 1, 1), (1, 2048, 1, 1, 1):
        y = x * 1
        (grad,) = mg.autograd.grad([y * term for term in terms], [x], [mg.ones_like(x)] * len(terms))
        assert grad.tolist() == [sum(terms)] * 2
