"""Inputs at the edges, through the references and through the kernels."""

import itertools

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from tests.helpers import assert_close, gradient, leaf


@pytest.fixture(autouse=True, params=["reference", "kernel"])
def path(request):
    with dispatch.settings(kernels=request.param == "kernel", any_size=True):
        yield


def test_huge_logits(device):
    assert_close(F.cross_entropy(leaf([[1e8, 1e8]], device, mg.float32), [0]), np.log(2))
    assert_close(gradient(lambda x: F.cross_entropy(x, [0]), [[1e8, 1e8]], device=device), [[-0.5, 0.5]])
    assert_close(F.log_softmax(leaf([1e8, 1e8], device, mg.float32), 0), [-np.log(2)] * 2)


@pytest.mark.parametrize("target", [[1], [[0.0, 1.0, 0.0]]])
def test_minus_infinity_is_probability_zero(target, device):
    logits = [[-np.inf, 0, 0]]
    assert_close(F.cross_entropy(leaf(logits, device), target), np.log(2))
    for loss in (F.cross_entropy, lambda x, t: F.probability_cross_entropy(F.softmax(x, 1), t)):
        assert_close(gradient(lambda x, loss=loss: loss(x, target), logits, device=device), [[0, -0.5, 0.5]])


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss, F.probability_cross_entropy])
def test_a_mean_over_no_labels_is_zero(loss, device):
    x = leaf([[np.nan, 0.5], [0.5, 0.5]], device)
    for result in (loss(x, [-100, -100]), loss(x[:0], mg.zeros(0, int, device=device))):
        result.backward()
        assert (result.item(), x.grad.tolist()) == (0, [[0, 0], [0, 0]])


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_16_bit_losses_add_up_in_float32(dtype, device):
    x = mg.zeros((70000, 2), dtype, device=device, requires_grad=True)
    loss = F.cross_entropy(x, mg.zeros(70000, int, device=device))
    loss.backward()
    assert (loss.dtype, x.grad.dtype) == (dtype, dtype)
    assert_close(loss, np.log(2), 4e-3)
    assert_close(x.grad[-1], [-0.5 / 70000, 0.5 / 70000], 1e-2)


def test_a_float16_bias_gradient_over_3000_rows(device):
    layer = mg.nn.Linear(1, 2, device=device, dtype=mg.float16)
    layer(mg.ones((3000, 1), mg.float16, device=device)).sum().backward()
    assert layer.bias.grad.tolist() == [3000, 3000]


def test_pooling_and_relu_keep_nan(device):
    x = leaf([[[1, np.nan], [3, 2]]], device)
    assert np.isnan([F.max_pool2d(x, 2).item(), F.avg_pool2d(x, 2).item(), F.relu(x)[0, 0, 1].item()]).all()


@pytest.mark.parametrize("ceil_mode", [False, True])
def test_a_pooling_window_of_only_padding_raises(ceil_mode):
    for n, kernel, stride, dilation in itertools.product((1, 2, 3), (2, 4), (1, 3), (1, 2, 4)):
        padding = kernel // 2
        if n + 2 * padding <= dilation * (kernel - 1):
            continue
        window = kernel, stride, padding, dilation, ceil_mode
        count = F.max_pool1d(mg.ones((1, n + 2 * padding)), kernel, stride, 0, dilation).shape[1]
        cells = np.arange(count)[:, None] * stride - padding + np.arange(kernel) * dilation
        if ((cells >= 0) & (cells < n)).any(1).all():
            values, indices = F.max_pool1d(mg.ones((1, n)), *window, return_indices=True)
            assert ((values == 1) & (indices >= 0) & (indices < n)).all()
        else:
            with pytest.raises(RuntimeError, match="only padding"):
                F.max_pool1d(mg.ones((1, n)), *window)
