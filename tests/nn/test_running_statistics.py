"""Running statistics reach their target in any dtype, and survive a batch that overflows."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from tests.helpers import assert_close

BATCH = np.array([[[96, 104], [-512, 512]], [[104, 96], [512, -512]]], float)
LAYERS = {
    "batch": lambda **options: nn.BatchNorm1d(2, **options),
    "instance": lambda **options: nn.InstanceNorm1d(2, track_running_stats=True, **options),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", LAYERS)
def test_16_bit_layers_keep_float32_statistics(kind, dtype, device):
    layer, wide = LAYERS[kind](momentum=0.001).to(device, dtype), LAYERS[kind](momentum=0.001)
    for norm in (layer, wide):
        norm.running_mean[0] = 90  # a step from here is too small for 16 bits
    x = mg.tensor(BATCH, dtype, device=device)
    assert layer(x).dtype == x.dtype
    wide(mg.tensor(BATCH, mg.float32))
    for fresh in (LAYERS[kind](dtype=dtype), LAYERS[kind]().to(dtype=dtype)):
        fresh.load_state_dict(layer.state_dict())
        assert_close(fresh.running_mean, wide.running_mean)
        assert_close(fresh.running_var, wide.running_var)
    assert layer.eval()(x).dtype == x.dtype


def test_16_bit_statistics_given_to_the_function_are_widened(device):
    mean, var = mg.zeros(2, mg.float16, device=device), mg.ones(2, mg.float16, device=device)
    F.batch_norm(mg.tensor(BATCH, mg.float16, device=device), mean, var, training=True, momentum=1.0)
    assert_close(var, BATCH.var((0, 2), ddof=1))


def test_16_bit_statistics_that_cannot_be_widened_raise():
    with pytest.raises(TypeError, match="make running_mean and running_var float32"):
        F.batch_norm(BATCH, np.zeros(2, np.float16), np.ones(2, np.float16), training=True)


def spoiled(value):
    batch = BATCH.copy()
    batch[0, 0, 0] = value
    return batch


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e30])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_channel_that_overflows_keeps_its_statistics(kind, value, device):
    layer = LAYERS[kind](momentum=0.5, device=device)
    layer(mg.tensor(spoiled(value), mg.float32, device=device))
    assert_close(layer.running_mean, [0, 0])
    assert_close(layer.running_var, [1, (1 + 512**2 * (4 / 3 if kind == "batch" else 2)) / 2])


def test_a_batch_that_overflows_is_left_out_of_the_average(device):
    layer = nn.BatchNorm1d(2, momentum=None, device=device)
    for batch in (spoiled(np.inf), BATCH, spoiled(np.nan), BATCH + 10):
        layer(mg.tensor(batch, mg.float32, device=device))
    assert_close(layer.running_mean, [105, 5])
    assert_close(layer.running_var, BATCH.var((0, 2), ddof=1))
    assert layer.num_batches_tracked == 2


def test_statistics_that_were_loaded_as_nan_start_afresh(device):
    layer = nn.BatchNorm1d(2, device=device)
    layer.running_var[0] = np.nan
    layer(mg.tensor(BATCH, mg.float32, device=device))
    assert_close(layer.running_mean, [100, 0])
    assert_close(layer.running_var[0], 64 / 3)
