"""RNN, GRU, LSTM and their cells."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._core.tape import history
from minigrad.testing import gradgradcheck
from tests.helpers import assert_close, leaf
from tests.nn.twins import assert_twins, flat, module_pair

each_kind = pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
few = settings(max_examples=settings().max_examples // 3)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def drawn_options(draw, kind):
    nonlinearity = {"nonlinearity": draw(st.sampled_from(["tanh", "relu"]))} if kind == "RNN" else {}
    return {"bias": draw(st.booleans()), **nonlinearity}


@each_kind
@few
@given(data=st.data())
def test_layers_match_pytorch(kind, torch, device, data):
    draw = data.draw
    options = drawn_options(draw, kind) | {"batch_first": draw(st.booleans())}
    layers, both, steps = draw(st.integers(1, 2)), draw(st.booleans()), draw(st.integers(1, 4))
    if layers > 1:
        options["dropout"] = draw(st.sampled_from([0.0, 1.0]))
    if kind == "LSTM":
        options["proj_size"] = draw(st.sampled_from([0, 2]))
    ours, theirs = module_pair(
        torch, lambda lib: getattr(lib.nn, kind)(2, 3, layers, bidirectional=both, **options), device
    )
    batch = draw(st.sampled_from([(3,), ()]))
    x = normal(*batch, steps, 2) if ours.batch_first else normal(steps, *batch, 2)
    h, c = (normal(layers * (1 + both), *batch, n) for n in (ours.proj_size or 3, 3))
    hx = draw(st.sampled_from([None, (h, c) if kind == "LSTM" else h]))
    lengths = draw(st.none() | st.lists(st.integers(1, steps), min_size=3, max_size=3)) if batch else None

    def packing(x, hx, lengths):
        if lengths is None:
            return theirs(x, hx)
        utils = torch.nn.utils.rnn
        out, final = theirs(utils.pack_padded_sequence(x, lengths, ours.batch_first, False), hx)
        return utils.pad_packed_sequence(out, ours.batch_first, total_length=steps)[0], final

    parameters = ours.parameters(), theirs.parameters()
    assert_twins(torch, device, ours, packing, (x, hx), {"lengths": lengths}, parameters)


@each_kind
@few
@given(data=st.data())
def test_cells_match_pytorch(kind, torch, device, data):
    options, batch = drawn_options(data.draw, kind), data.draw(st.sampled_from([(4,), ()]))
    ours, theirs = module_pair(torch, lambda lib: getattr(lib.nn, f"{kind}Cell")(2, 3, **options), device)
    h = normal(*batch, 3)
    hx = data.draw(st.sampled_from([None, (h, h + 1) if kind == "LSTM" else h]))
    parameters = ours.parameters(), theirs.parameters()
    assert_twins(torch, device, ours, theirs, (normal(*batch, 2), hx), {}, parameters)
    assert repr(ours).startswith(f"{kind}Cell(2, 3")


@each_kind
def test_padding_changes_nothing_even_if_it_is_nan(kind, device):
    layer = getattr(nn, kind)(2, 3, 2, bidirectional=True, device=device, dtype=mg.float64)
    lengths, values = [2, 0, 4], normal(4, 3, 2)
    padding = np.arange(4)[:, None] >= lengths
    values[padding] = np.nan
    x, leaves = leaf(values, device), list(layer.parameters())
    padded = flat(layer(x, lengths=mg.tensor(lengths, device=device)))
    alone = [flat(layer(x[:length, n])) for n, length in enumerate(lengths)]
    assert not padded[0].numpy()[padding].any()
    for n, results in enumerate(alone):
        assert_close(padded[0][: lengths[n], n], results[0], 1e-12)
        for got, expected in zip(padded[1:], results[1:], strict=True):
            assert_close(got[:, n], expected, 1e-12)
    # The square root has an infinite slope at the padded outputs, and at the empty sequence's state.
    totals = (sum(mg.sqrt(y * y).sum() for y in ys) for ys in (padded, flat(alone)))
    for got, expected in zip(*(mg.autograd.grad(total, [x, *leaves]) for total in totals), strict=True):
        assert np.isfinite(got.numpy()).all()
        assert_close(got, expected, 1e-9, 1e-12)


def test_a_length_that_is_too_long_raises_on_a_gpu_too(cuda):
    out, _ = nn.GRU(1, 1, device=cuda)(
        mg.ones((2, 1, 1), mg.float32, device=cuda), lengths=mg.tensor([3], device=cuda)
    )
    with pytest.raises(IndexError, match="out of bounds"):
        out.numpy()


@each_kind
def test_a_sequence_is_one_node_for_each_layer_and_direction(kind):
    def names(steps):
        out, _ = getattr(nn, kind)(1, 2, 3, bidirectional=True)(
            mg.ones((steps, 1, 1), mg.float32), lengths=[1]
        )
        return [node.op.name for node in history([out._node])]

    assert names(2) == names(20)
    assert names(2).count("recurrence") == 6


@pytest.mark.parametrize(
    ("kind", "options"), [("RNN", {"bidirectional": True}), ("GRU", {}), ("LSTM", {"proj_size": 1})]
)
def test_second_derivatives_between_every_pair_of_inputs(kind, options):
    layer, function = getattr(nn, kind)(1, 2, dtype=mg.float64, **options), getattr(F, kind.lower())
    assert gradgradcheck(
        lambda x, *params: function(x, None, params, bidirectional=layer.bidirectional, lengths=[3, 1])[0],
        [leaf(normal(3, 2, 1)), *layer.parameters()],
        fast=True,
    )


def test_frozen_weights_and_a_final_state_alone():
    layer, x = nn.LSTM(2, 3, dtype=mg.float64), leaf(normal(4, 2))
    expected = mg.autograd.grad(layer(x)[0][-1].sum(), [x, layer.bias_hh_l0])
    layer.requires_grad_(False).bias_hh_l0.requires_grad_()
    layer(x)[1][0].sum().backward()
    assert_close(x.grad, expected[0])
    assert_close(layer.bias_hh_l0.grad, expected[1])
    assert layer.weight_ih_l0.grad is None


def test_a_saturated_unit_keeps_its_small_gradient(device):
    x, w = leaf([12.0], device, np.float32), mg.ones((1, 1), mg.float32, device=device)
    F.rnn_cell(x, None, w, w).backward()
    assert_close(x.grad, [1 / np.cosh(12.0) ** 2], 1e-5)


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_16_bit_floats_accumulate_in_float32(dtype, device):
    layer = nn.RNN(1, 1, device=device, dtype=dtype)
    layer.load_state_dict({name: mg.zeros_like(value) for name, value in layer.state_dict().items()})
    out, h = layer(mg.ones((3, 1024, 1), dtype, device=device))
    out.sum().backward()
    assert (out.dtype, h.dtype, layer.bias_ih_l0.grad.dtype) == (dtype,) * 3
    assert layer.bias_ih_l0.grad.item() == 3072


def test_dropout_acts_only_in_training():
    layer, x = nn.GRU(2, 8, 2, dropout=0.5), mg.ones((3, 2), mg.float32)
    assert layer(x)[0].tolist() != layer(x)[0].tolist()
    assert layer.eval()(x)[0].tolist() == layer(x)[0].tolist()
    with pytest.warns(UserWarning, match="between layers"):
        nn.GRU(2, 8, dropout=0.5)


def test_weights_start_uniform_within_the_root_of_the_hidden_size():
    for parameter in nn.LSTM(30, 100, proj_size=10).parameters():
        assert 0.09 < abs(parameter).max() <= 0.1


@pytest.mark.parametrize(
    ("make", "error", "pattern"),
    [
        (lambda: nn.RNN(2, 3, nonlinearity="elu"), ValueError, "RNN: nonlinearity"),
        (lambda: nn.GRU(2, 3, proj_size=1), ValueError, "only an LSTM"),
        (lambda: nn.LSTM(2, 3, proj_size=3), ValueError, "less than hidden_size=3"),
        (lambda: nn.LSTM(2, 0), ValueError, "LSTM: hidden_size must be at least 1"),
        (lambda: nn.LSTM(2, 3)(mg.ones((1, 2)), mg.ones((2, 3))), TypeError, r"LSTM: hx must be a pair"),
    ],
)
def test_bad_arguments(make, error, pattern):
    with pytest.raises(error, match=pattern):
        make()
