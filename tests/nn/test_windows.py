"""Convolution, pooling, unfolding and padding: beside PyTorch, on the kernels, and at the edges."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from tests.helpers import assert_close, leaf
from tests.nn.test_against_pytorch import assert_same_values_and_gradients

SIZES = {1: (7,), 2: (7, 6), 3: (5, 6, 5)}


def sizes(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank) | st.integers(low, high)


def conv(draw, rank):
    groups, padding = draw(st.integers(1, 2)), draw(sizes(rank, 0, 2) | st.sampled_from(["same", "valid"]))
    window = (draw(sizes(rank, 1, 3)), 1 if padding == "same" else draw(sizes(rank, 1, 3)), padding)
    mode = draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"]))
    return 2, 4, *window, draw(sizes(rank, 1, 2)), groups, draw(st.booleans()), mode


def conv_transpose(draw, rank):
    stride, dilation = draw(sizes(rank, 1, 3)), draw(sizes(rank, 1, 3))
    extra = tuple(draw(st.integers(0, n - 1)) for n in np.maximum(stride, np.full(rank, dilation)).tolist())
    window = (draw(sizes(rank, 1, 3)), stride, draw(sizes(rank, 0, 2)), extra)
    return 2, 4, *window, draw(st.integers(1, 2)), draw(st.booleans()), dilation


def pool(draw, rank):
    kernel = draw(st.integers(2, 3))
    return kernel, draw(st.none() | sizes(rank, 1, 3)), draw(sizes(rank, 0, 1))


def avg_pool(draw, rank):
    divisor = [draw(st.sampled_from([None, 3]))] if rank > 1 else []
    return *pool(draw, rank), draw(st.booleans()), draw(st.booleans()), *divisor


def output_size(draw, rank):
    side = st.integers(1, 9)
    return draw(side if rank == 1 else st.tuples(*[side | st.none()] * rank) | side)


def widths(draw, rank):
    return (draw(sizes(2 * rank, -1, 3)),)


FAMILIES = {
    "Conv": conv,
    "ConvTranspose": conv_transpose,
    "MaxPool": lambda draw, rank: (*pool(draw, rank), draw(sizes(rank, 1, 2)), True, draw(st.booleans())),
    "AvgPool": avg_pool,
    "AdaptiveMaxPool": lambda draw, rank: (output_size(draw, rank), True),
    "AdaptiveAvgPool": lambda draw, rank: (output_size(draw, rank),),
    "ConstantPad": lambda draw, rank: (*widths(draw, rank), -1.5),
    **dict.fromkeys(["ZeroPad", "ReflectionPad", "ReplicationPad", "CircularPad"], widths),
}
few = settings(max_examples=max(settings().max_examples // 10, 2))


def tied_values(draw, *shape):
    return np.random.default_rng(0).integers(-3, 4, (*draw(st.sampled_from([(2,), ()])), *shape)) / 2


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rank", SIZES)
@pytest.mark.parametrize("family", FAMILIES)
@few
@given(data=st.data())
def test_layers(family, rank, torch, device, data):
    args, x = FAMILIES[family](data.draw, rank), tied_values(data.draw, 2, *SIZES[rank])
    ours, theirs = (getattr(lib.nn, f"{family}{rank}d")(*args) for lib in (mg, torch))
    assert_same_values_and_gradients(torch, ours, theirs, [x], device)


@few
@given(data=st.data())
def test_unfold_and_fold(torch, device, data):
    window = [data.draw(sizes(2, *bounds)) for bounds in ((1, 3), (1, 2), (0, 2), (1, 3))]
    x = tied_values(data.draw, 2, 7, 6)
    assert_same_values_and_gradients(torch, nn.Unfold(*window), torch.nn.Unfold(*window), [x], device)
    columns = np.random.default_rng(0).standard_normal(F.unfold(x, *window).shape)
    ours, theirs = (lib.nn.Fold((7, 6), *window) for lib in (mg, torch))
    assert_same_values_and_gradients(torch, ours, theirs, [columns], device)


def test_signatures_and_attributes_are_pytorchs(torch):
    def parameters(layer):
        return [(p.name, p.default) for p in inspect.signature(layer).parameters.values()]

    for name in [f"{family}{rank}d" for family in FAMILIES for rank in SIZES] + ["Fold", "Unfold"]:
        layers = getattr(nn, name), getattr(torch.nn, name)
        assert parameters(layers[0]) == parameters(layers[1])
        required = [2 for _, default in parameters(layers[1]) if default is inspect.Parameter.empty]
        ours, theirs = (layer(*required) for layer in layers)
        public = {key: value for key, value in vars(theirs).items() if not key.startswith("_")}
        assert {key: getattr(ours, key) for key in public} == public


def test_im2col_and_col2im_layers_take_their_rank_from_what_they_get():
    x = mg.arange(4.0).reshape(1, 1, 4)
    columns = nn.Im2Col(2, 2, 2, 1)(x)
    assert columns.tolist() == [[[0, 1], [1, 3]]]
    assert nn.Col2Im(4, 2, 2, 2, 1)(columns).tolist() == [[[0, 2, 0, 3]]]
    assert nn.Im2Col(2)(mg.ones((1, 1, 3, 3, 3))).shape == (1, 8, 8)


def test_a_transposed_convolution_gives_the_output_size_asked_for():
    layer, x = nn.ConvTranspose2d(1, 2, 3, 2, 1), mg.ones((1, 1, 4, 4), mg.float32)
    expected = F.conv_transpose2d(x, layer.weight, layer.bias, 2, 1, (0, 1))
    assert expected.shape == (1, 2, 7, 8)
    for size in ((7, 8), [1, 2, 7, 8]):
        assert_close(layer(x, output_size=size), expected)
    assert_close(layer(x[0], (2, 7, 8)), expected[0])
    with pytest.raises(ValueError, match=r"ConvTranspose2d: .*from \(7, 7\) to \(8, 8\).*got \(9, 8\)"):
        layer(x, (9, 8))
    with pytest.raises(ValueError, match="must list 2 or 4 sizes"):
        layer(x, (7,))


@pytest.mark.parametrize(
    ("make", "error", "pattern"),
    [
        (lambda: nn.ConvTranspose1d(1, 1, 1, padding_mode="reflect"), ValueError, "must be 'zeros'"),
        (lambda: nn.ConvTranspose1d(1, 1, 1, padding="same"), TypeError, "must be integers"),
        (lambda: nn.Conv3d(3, 2, 1, groups=2), ValueError, "Conv3d: groups=2 must divide"),
        (lambda: nn.ZeroPad2d((1, 2, 3)), ValueError, "ZeroPad2d: .*4 of them"),
        (lambda: nn.ReflectionPad1d(3)(mg.ones((1, 3))), RuntimeError, "ReflectionPad1d: .*at most 2"),
    ],
)
def test_bad_layers(make, error, pattern):
    with pytest.raises(error, match=pattern):
        make()


def ran(layer, x):
    """What went through the dispatch table, forward and backward, and whether a kernel took it."""
    log = []
    with dispatch.settings(kernels=True, check=False, log=log):
        layer(x).sum().backward()
    return {call.name: call.kernel is not None for call in log}


@pytest.mark.parametrize("size", [(1000,), (25, 40), (10, 10, 10)], ids=len)
@pytest.mark.parametrize("family", ["MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool"])
def test_pooling_runs_on_the_kernels(family, size, device):
    x = mg.ones((1, 5, *size), mg.float32, device=device, requires_grad=True)
    name, calls = (
        "max_pool" if "Max" in family else "avg_pool",
        ran(getattr(nn, f"{family}{len(size)}d")(3), x),
    )
    assert calls[name] and calls[f"{name}_backward"]


@pytest.mark.parametrize("layer", [nn.Conv1d, nn.ConvTranspose1d])
def test_sequences_run_on_the_convolution_kernels(layer):
    calls = ran(layer(8, 8, 3), mg.ones((2, 8, 300), mg.float32, requires_grad=True))
    assert calls["conv"] and calls["conv_input_grad"] and calls["conv_weight_grad"]


@pytest.fixture(params=["reference", "kernel"])
def path(request):
    with dispatch.settings(kernels=request.param == "kernel", any_size=True):
        yield


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16, mg.float32, mg.float64])
def test_an_average_of_huge_values_is_in_range(dtype, device, path):
    huge = float(mg.finfo(dtype).max)
    rows = [[huge] * 5, [huge, huge, -huge, -huge, -huge], [1, 2, 3, 4, 5], [huge, huge, -np.inf, 1, np.inf]]
    x = leaf(rows, device, dtype)
    for y in (F.avg_pool1d(x, 3, 2), F.adaptive_avg_pool1d(x, 2)):
        assert y.dtype == dtype
        expected = [[huge, huge], [huge / 3, -huge], [2, 4], [-np.inf, np.nan]]
        np.testing.assert_allclose(y.numpy().astype(float), expected, float(mg.finfo(dtype).eps))


def test_a_long_average_does_not_drift(device, path):
    x = mg.full((1, 2000), 1e7 + 1, mg.float32, device=device)
    assert F.adaptive_avg_pool1d(x, 1).item() == pytest.approx(1e7 + 1, abs=1)


@pytest.mark.parametrize("pool", [F.adaptive_max_pool2d, F.adaptive_avg_pool2d])
def test_adaptive_pooling_to_nothing(pool, device, path):
    x = leaf([[[1.0, 2.0]]], device)
    y = pool(x, (2, 0))
    y.sum().backward()
    assert (y.shape, x.grad.tolist()) == ((1, 2, 0), [[[0, 0]]])


def test_an_adaptive_maximum_is_the_first_nan_or_the_first_of_equals(device, path):
    x = leaf([[1, np.nan, np.nan, -np.inf, -np.inf, -np.inf, 2, 2, 2, 2]], device)
    y, indices = F.adaptive_max_pool1d(x, 4, return_indices=True)
    np.testing.assert_array_equal(y.numpy(), [[np.nan, np.nan, 2, 2]])
    assert indices.tolist() == [[1, 2, 6, 7]]


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_16_bit_sums_are_made_in_float32(dtype, device):
    def ones(*shape):
        return mg.ones(shape, dtype, device=device, requires_grad=True)

    layer, edge = nn.ConvTranspose1d(1, 1, 1, device=device, dtype=dtype), ones(1, 1)
    layer(ones(1, 3072)).sum().backward()
    F.pad(edge, (3071, 0), "replicate").sum().backward()
    for total in (layer.bias.grad, layer.weight.grad, edge.grad):
        assert (total.dtype, total.item()) == (dtype, 3072)
    folded = F.col2im(ones(300, 300), 1, 300, pad=299)
    assert (folded.dtype, folded.item()) == (dtype, 300)


def test_a_transposed_convolution_adds_its_bias_before_rounding(device):
    x, weight, bias = (leaf(values, device, mg.float16) for values in ([[40000]], [[[2]]], [-40000]))
    assert F.conv_transpose1d(x, weight, bias).item() == 40000


def test_what_padding_crops_gets_no_gradient(device):
    x = leaf([-1.0, 4.0], device)
    with np.errstate(invalid="ignore"):
        F.pad(mg.sqrt(x), (-1, 1)).sum().backward()
    assert x.grad.tolist() == [0, 0.25]
