"""What goes through cuDNN equals the CPU's references.

Without a GPU the library is a stand-in, so these tests then check only the code around it.
"""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from minigrad._base.channels_last import is_channels_last
from tests.helpers import assert_close, gradient
from tests.kernels.cudnn.running import FAMILIES, channels_last, check, check_family, normal

pytestmark = pytest.mark.usefixtures("cudnn")
PASSES = {"conv", "conv_input_grad", "conv_weight_grad"}
TRAINING = {"standardize", "standardize_backward"}
each_dtype = pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16, mg.float32, mg.float64])
each_layout = pytest.mark.parametrize("arrange", [lambda x: x, channels_last], ids=["plain", "channels_last"])

CONVOLUTIONS = [
    (F.conv1d, [(2, 3, 9), (4, 3, 3), (4,)], {"stride": 2, "padding": 1}),
    (F.conv2d, [(2, 4, 7, 6), (6, 2, 3, 2), (6,)], {"stride": (2, 1), "dilation": (1, 2), "groups": 2}),
    (F.conv2d, [(1, 3, 4, 5), (6, 1, 3, 3)], {"padding": (2, 1), "groups": 3}),
    (F.conv3d, [(2, 2, 3, 4, 5), (3, 2, 2, 1, 2), (3,)], {"stride": (1, 2, 3), "padding": (1, 0, 0)}),
    (F.conv_transpose1d, [(2, 3, 4), (3, 2, 3), (2,)], {"stride": 2, "output_padding": 1}),
    (F.conv_transpose1d, [(1, 2, 3), (2, 2, 2)], {"dilation": 2, "output_padding": 1}),
    (F.conv_transpose2d, [(2, 4, 3, 2), (4, 3, 2, 3), (6,)], {"stride": 2, "padding": (0, 1), "groups": 2}),
    (F.conv_transpose3d, [(1, 2, 2, 3, 2), (2, 3, 2, 2, 1), (3,)], {"dilation": (2, 1, 1)}),
]


@each_layout
@pytest.mark.parametrize(("function", "shapes", "options"), CONVOLUTIONS)
def test_convolutions(function, shapes, options, arrange):
    assert check(lambda x, *rest: function(arrange(x), *rest, **options), normal(*shapes)) == PASSES


@each_dtype
@each_layout
def test_convolution_dtypes(dtype, arrange):
    arrays = normal((2, 3, 4, 4), (2, 3, 2, 2), (2,), dtype=dtype)
    assert check(lambda x, w, b: F.conv2d(arrange(x), w, b), arrays) == PASSES


def test_strided_and_misaligned_operands():
    arrays = normal((2, 3, 4, 8), (25,))
    assert check(lambda x, w: F.conv2d(x[..., ::-2], w[1:].reshape(2, 3, 2, 2)), arrays) == PASSES


@pytest.mark.parametrize("function", [F.conv1d, F.conv_transpose1d])
def test_the_bias_is_added_before_rounding(cuda, function):
    x, w, b = (mg.tensor(a, mg.float16, device=cuda) for a in ([[40000]], [[[2]]], [-40000]))
    assert function(x, w, b).item() == 40000


def test_channels_last_input_gives_channels_last_output(cuda):
    x, w = (mg.tensor(a, device=cuda) for a in normal((2, 3, 4, 4), (2, 3, 2, 2)))
    y = F.batch_norm(F.conv2d(channels_last(x), w), None, None, training=True)
    assert is_channels_last(y._array) and F.conv2d(x, w)._array.flags.c_contiguous


@each_layout
@pytest.mark.parametrize("dtype", [mg.float16, mg.float32])
@pytest.mark.parametrize("shape", [(7, 3), (2, 3, 5), (2, 3, 2, 4), (2, 3, 2, 1, 2)])
def test_batch_norm(shape, dtype, arrange):
    x, weight, bias, mean, var = normal(shape, *[(3,)] * 4, dtype=dtype)
    training = check(lambda x, w, b: F.batch_norm(arrange(x), None, None, w, b, True), [x, weight, bias])
    inference = check(lambda x, *rest: F.batch_norm(arrange(x), *rest), [x, mean, abs(var), weight, bias])
    assert (training, inference) == (TRAINING, {"standardize_by", "standardize_backward"})


def test_running_statistics_without_weights(cuda):
    (x,) = normal((5, 3, 4))
    layer = nn.BatchNorm1d(3, affine=False, momentum=0.25, device=cuda)
    layer(mg.tensor(x, device=cuda))
    assert_close(layer.running_mean, x.mean((0, 2)) / 4, 1e-5)
    assert_close(layer.running_var, 0.75 + x.var((0, 2), ddof=1) / 4, 1e-5)
    assert check(lambda x: F.batch_norm(x, None, None, training=True), [x]) == TRAINING


@each_layout
@pytest.mark.parametrize(
    ("values", "eps"),
    [
        ([1e7 + 1] * 3, 1e-5),
        ([1e7, 1e7 + 1, 1e7 + 3], 1e-5),
        ([3e38, -3e38, -2e38], 0),
        ([3e-30, -3e-30, 0], 0),
    ],
)
def test_a_hard_channel_beside_an_easy_one(cuda, values, eps, arrange):
    x = np.array([[values, [1, -2, 4]]], np.float32)
    wide = x.astype(float)
    scores = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + eps)

    def norm(x):
        return F.batch_norm(arrange(x), None, None, training=True, eps=eps)

    assert_close(norm(mg.tensor(x, device=cuda)), scores, 2e-6, 1e-7)
    if x[0, 0, 0] < 1e38:  # there the gradient is denormal
        expected = gradient(lambda x: norm(x)[..., 2], x, dtype=float)
        assert_close(gradient(lambda x: norm(x)[..., 2], x, device=cuda), expected, 1e-4)


def test_inference_under_a_large_mean(cuda):
    x, mean, var = (mg.tensor(a, mg.float32, device=cuda) for a in ([[1e7 + 1], [1e7 + 2]], [1e7 + 1], [0]))
    assert_close(F.batch_norm(x, mean, var), [[0], [1e-5**-0.5]])


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16, mg.float32])
@pytest.mark.parametrize(("size", "alpha"), [(5, 1e-4), (2, 3.0), (4, 0.5)])
def test_local_response_norm(size, alpha, dtype):
    arrays = normal((2, 6, 2, 3), dtype=dtype, scale=alpha**-0.5)
    taken = check(lambda x: F.local_response_norm(channels_last(x), size, alpha, k=2), arrays)
    assert taken == {"local_response", "local_response_backward"}


def test_local_response_norm_beyond_the_range(cuda):
    x = mg.tensor([[[2.4e38], [3.2e38]]], mg.float32, device=cuda)
    assert_close(F.local_response_norm(x, 3, 3, 0.5).ravel(), [0.6, 0.8])


def _recurrent(kind, options, lengths, dtype):
    """A two-way layer as a function of its input, first state and weights, and values for those."""
    layer = getattr(nn, kind)(3, 4, bidirectional=True, **options)
    shapes = [(2, 4, options.get("proj_size", 4)), (2, 4, 4)][: 1 + (kind == "LSTM")]
    arrays = normal((3, 4, 3), *shapes, *(p.shape for p in layer.parameters()), dtype=dtype, scale=0.7)
    extra = {"nonlinearity": options["nonlinearity"]} if "nonlinearity" in options else {}

    def function(x, *rest):
        state, weights = rest[:2] if kind == "LSTM" else rest[0], rest[len(shapes) :]
        counts = lengths and mg.tensor(lengths, device=x.device)
        out, last = getattr(F, kind.lower())(
            x, state, weights, layer.bias, bidirectional=True, lengths=counts, **extra
        )
        return (out, *last) if kind == "LSTM" else (out, last)

    return function, arrays


@pytest.mark.parametrize("lengths", [None, [2, 0, 3, 1]])
@pytest.mark.parametrize(
    ("kind", "options"),
    [("RNN", {}), ("RNN", {"nonlinearity": "relu"}), ("GRU", {}), ("GRU", {"bias": False}), ("LSTM", {}),
     ("LSTM", {"proj_size": 2})],
)  # fmt: skip
def test_recurrent_layers(kind, options, lengths):
    function, arrays = _recurrent(kind, options, lengths, mg.float32)
    if lengths:
        arrays[0][np.arange(3)[:, None] >= lengths] = np.nan  # padding may hold anything
    assert check(function, arrays) == {"recurrence", "recurrence_by_reserve"}


@each_dtype
def test_recurrent_dtypes(dtype):
    assert check(*_recurrent("LSTM", {}, [3, 1, 0, 2], dtype)) == {"recurrence", "recurrence_by_reserve"}


@each_dtype
def test_a_step_runs_forward_once_in_its_own_dtype(standin, dtype):
    layer = nn.LSTM(3, 4, device="cuda", dtype=dtype)
    x = mg.tensor(normal((5, 2, 3))[0], dtype, device="cuda")
    layer(x)
    standin.calls.clear()
    layer(x)[0].sum().backward()
    (forward,), (backward,) = standin.named("RNNForward"), standin.named("RNNBackwardData")
    assert forward.xDesc.dtype == dtype and backward.weightSpace == forward.weightSpace


def test_a_retained_graph_and_a_changed_result_leave_the_gradients_alone(cuda):
    layer, x = nn.GRU(3, 4, device=cuda), mg.tensor(normal((5, 2, 3))[0], device=cuda)
    (expected,) = mg.autograd.grad(layer(x)[0].sum(), [layer.weight_hh_l0])
    loss = (y := layer(x)[0]).sum()
    with mg.no_grad():
        y *= 3
    for _ in range(2):
        (got,) = mg.autograd.grad(loss, [layer.weight_hh_l0], retain_graph=True)
        np.testing.assert_allclose(got.numpy(), expected.numpy(), rtol=1e-5, atol=1e-6)


def test_a_write_through_a_raw_array_reaches_the_next_call(cuda):
    layer, x = nn.RNN(1, 1, bias=False, device=cuda), mg.ones((2, 1, 1), mg.float32, device=cuda)
    assert layer(x)[0].any()
    layer.weight_ih_l0._array.fill(0)
    assert not layer(x)[0].any()


def test_per_sample_gradients_of_a_recurrent_layer():
    def per_sample(x, *weights):
        def loss(w_hh, sample):
            return F.gru(sample[:, None], None, [weights[0], w_hh], False)[0].sum()

        return tuple(mg.vmap(each, (None, 0))(weights[1], x) for each in (loss, mg.grad(loss)))

    assert check(per_sample, normal((3, 4, 2), (6, 2), (6, 2)), 1e-4)


def test_a_frozen_layer_gives_its_input_a_gradient_from_the_last_state_alone():
    x, *weights = normal((3, 2, 2), (6, 2), (6, 2))

    def last(x):
        return F.gru(x, None, [mg.tensor(w, x.dtype, device=x.device) for w in weights], False)[1]

    assert check(last, [x]) == {"recurrence", "recurrence_by_reserve"}


def test_an_empty_sequence_passes_its_states_gradient_straight_back(cuda):
    layer = nn.LSTM(1, 2, device=cuda)
    state = [mg.zeros((1, 2, 2), mg.float32, device=cuda, requires_grad=True) for _ in "hc"]
    _, last = layer(mg.ones((2, 2, 1), mg.float32, device=cuda), state, lengths=[0, 2])
    (mg.stack(last) * mg.tensor([[np.inf], [1]], mg.float32, device=cuda)).sum().backward()
    assert all(part.grad[0, 0].tolist() == [np.inf] * 2 for part in state)
    assert all(np.isfinite(parameter.grad.numpy()).all() for parameter in layer.parameters())


def test_a_relu_does_not_grow_through_its_padding(cuda):
    x, weights = np.ones((50, 1, 1)), [np.ones((1, 1)), np.full((1, 1), 10.0)]

    def run(x, *weights):
        return F.rnn(x, None, weights, False, nonlinearity="relu", lengths=[2])

    assert check(run, [a.astype(np.float32) for a in (x, *weights)])


@pytest.mark.parametrize("family", FAMILIES)
def test_second_derivatives(family):
    function, shapes = FAMILIES[family]

    def slopes(*leaves):
        y = function(*leaves)
        return tuple(mg.autograd.grad(mg.sin(y[0]).sum(), leaves, create_graph=True))

    assert check(slopes, normal(*shapes), 1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_call_can_be_checked_against_its_reference(family):
    with dispatch.settings(check=True):
        assert check_family(family)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        (F.conv2d, [(0, 2, 3, 3), (2, 2, 2, 2)], "f4"),
        (lambda x: F.layer_norm(x, 3), [(2, 3)], "f4"),
        (F.instance_norm, [(2, 3, 4)], "f4"),
        (lambda x: F.batch_norm(x, None, None, training=True), [(4, 3)], "f8"),
        (lambda x: F.local_response_norm(x, 17), [(1, 3, 2)], "f4"),
        (lambda x: F.local_response_norm(x, 3, -0.1), [(1, 3, 2)], "f4"),
        (lambda x: F.local_response_norm(x, 3), [(1, 3, 2)], "f8"),
        (lambda x, *weights: F.gru_cell(x, None, *weights), [(2, 3), (6, 3), (6, 2)], "f4"),
    ],
)
def test_calls_that_are_not_for_cudnn_go_elsewhere_quietly(function, shapes, dtype):
    assert not check(function, normal(*shapes, dtype=dtype))
