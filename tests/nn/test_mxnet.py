"""MXNet's output layers against the gradients of the losses that they imply, and its other operators."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad.testing import gradcheck
from tests.catalogue.mxnet import _correlation_by_loops
from tests.helpers import assert_close, gradient, leaf

X, SOFT = np.random.default_rng(0).standard_normal((2, 2, 3, 4))
SOFT = np.exp(SOFT) / np.exp(SOFT).sum((1, 2), keepdims=True)
BY_ROW, BY_POSITION = np.array([11, 2]), np.array([[0, 2, 1, 1], [1, 0, 2, 0]])
BY_STEP = np.array([[3, -1, 0], [-1, 1, 2]])
SIGNS = np.where(BY_STEP[..., None] % 4 == np.arange(4), 1, -1).tolist()


def summed(x, target, **options):
    return F.cross_entropy(x, target.tolist(), reduction="sum", **options)


def flat(x):
    return summed(x.reshape(2, 12), BY_ROW)


def steps(x):
    return summed(x.swapaxes(1, 2), BY_STEP, ignore_index=-1)


def hinge(x, margin):
    return mg.maximum(margin - x * SIGNS, 0)


# The layer, its labels and its hidden loss.
OUTPUTS = [
    (nn.SoftmaxOutput(), BY_ROW, flat),
    (nn.SoftmaxOutput(3, normalization="batch"), BY_ROW.astype(float), lambda x: 3 * flat(x) / 2),
    (
        nn.SoftmaxOutput(smooth_alpha=0.11),
        BY_ROW,
        lambda x: summed(x.reshape(2, 12), BY_ROW, label_smoothing=0.12),
    ),
    (nn.SoftmaxOutput(2), SOFT, lambda x: 2 * summed(x.reshape(2, 12), SOFT.reshape(2, 12))),
    (nn.SoftmaxOutput(multi_output=True), BY_POSITION, lambda x: summed(x, BY_POSITION) / 4),
    (
        nn.SoftmaxOutput(multi_output=True, normalization="batch"),
        BY_POSITION,
        lambda x: summed(x, BY_POSITION) / 8,
    ),
    (
        nn.SoftmaxOutput(ignore_label=1, multi_output=True, normalization="valid"),
        BY_POSITION,
        lambda x: summed(x, BY_POSITION) / 5,
    ),
    (
        nn.SoftmaxOutput(preserve_shape=True, use_ignore=True, normalization="batch"),
        BY_STEP,
        lambda x: steps(x) / 6,
    ),
    (
        nn.SoftmaxOutput(preserve_shape=True, use_ignore=True, normalization="valid"),
        BY_STEP,
        lambda x: steps(x) / 4,
    ),
    (nn.LinearRegressionOutput(3), SOFT, lambda x: 3 * F.mse_loss(x, SOFT.tolist())),
    (nn.LogisticRegressionOutput(), SOFT, lambda x: 2 * F.binary_cross_entropy_with_logits(x, SOFT.tolist())),
    (nn.MAERegressionOutput(), SOFT.reshape(2, 12), lambda x: 2 * F.l1_loss(x, SOFT.tolist())),
    (nn.SVMOutput(0.5, 3), BY_STEP % 4, lambda x: 3 * (hinge(x, 0.5) ** 2).sum()),
    (nn.SVMOutput(use_linear=True), BY_STEP % 4, lambda x: hinge(x, 1).sum()),
]


@pytest.mark.parametrize(("layer", "label", "loss"), OUTPUTS)
def test_gradients_are_the_hidden_loss_s_and_scale_with_it(layer, label, loss, device):
    x, label = leaf(X, device), mg.tensor(label, device=device)
    ours, theirs = (
        mg.autograd.grad(1000 * y.sum(), x, create_graph=True)[0] for y in (layer(x, label), loss(x))
    )
    assert_close(ours, theirs, 1e-9)
    curvatures = (mg.autograd.grad((g * x).sum(), x)[0] for g in (ours, theirs))
    assert_close(*curvatures, 1e-9)
    masked = gradient(lambda x: layer(x, label)[1], X, device=device, dtype=float)
    assert_close(1000 * masked, theirs.numpy() * [[[0]], [[1]]], 1e-9)


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
@pytest.mark.parametrize(("layer", "label"), [case[:2] for case in OUTPUTS[8:-1]])
def test_sixteen_bits_keep_their_dtype(layer, label, dtype, device):
    x, label = leaf(X, device, dtype), mg.tensor(label, device=device)
    y = layer(x, label)
    y.sum().backward()
    assert y.dtype == x.grad.dtype == dtype
    assert_close(x.grad, gradient(lambda x: layer(x, label), x.numpy(), device=device), 1e-2)


@pytest.mark.parametrize(("out_grad", "expected"), [(False, [-1, 1]), (True, [-0.5, 1.5])])
def test_softmax_averages_the_incoming_gradient_unless_out_grad(out_grad, expected, device):
    grad = gradient(
        lambda x: F.softmax_output(x, [0], out_grad=out_grad) * [1, 3], [[1e8, 1e8]], device=device
    )
    assert grad.tolist() == [expected]


def test_ignored_rows_get_zero_whatever_they_hold(device):
    layer = nn.SoftmaxOutput(use_ignore=True, normalization="valid")
    assert gradient(lambda x: layer(x, [-1]), [[np.nan, 1]], device=device).tolist() == [[0, 0]]


def test_options_that_mxnet_skips_warn():
    with pytest.warns(UserWarning, match="normalization .* not apply to probabilities"):
        F.softmax_output(X, SOFT, normalization="batch")
    with pytest.warns(UserWarning, match="smooth_alpha does not apply"):
        F.softmax_output(X, BY_POSITION, multi_output=True, smooth_alpha=0.1)


@pytest.mark.parametrize("options", [(3, 1, 2, 1, 1, True), (1, 3, 1, 2, 2, False)])
def test_correlation_orders_its_shifts_like_the_loops(options, device):
    images, layer = np.random.default_rng(0).standard_normal((2, 1, 2, 5, 6)), nn.Correlation(*options)
    inputs = [leaf(image, device) for image in images]
    assert_close(layer(*inputs), _correlation_by_loops(*images, *options), 1e-9)
    assert gradcheck(layer, inputs, fast=True)


def test_ties_break_as_in_mxnet(device):
    assert gradient(lambda x: F.mae_regression_output(x, [2]), [[2]], device=device).tolist() == [[-1]]
    layer = nn.Correlation(max_displacement=0, is_multiply=False)
    assert [g.item() for g in gradient(layer, [[[[2]]]], [[[[2]]]], device=device)] == [1, -1]


def test_a_confident_logistic_output_keeps_its_gradient(device):
    assert_close(
        gradient(lambda x: F.logistic_regression_output(x, [1]), [30], device=device), [-np.exp(-30)]
    )


@pytest.mark.parametrize(
    ("scale", "eps", "dtype"), [(8e37, 1e-10, mg.float32), (1e-25, 0, mg.float32), (1e3, 1e-10, mg.float16)]
)
def test_l2_normalization_stays_in_range(scale, eps, dtype, device):
    y = nn.L2Normalization(eps)(mg.tensor([[3 * scale, 4 * scale], [0, 0]], dtype, device=device))
    assert y.dtype == dtype
    assert_close(y, [[0.6, 0.8], [0, 0]], 4 * np.finfo(dtype).eps)
