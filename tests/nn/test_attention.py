"""Dense, multi-head and sliding-window attention, and the Transformer's encoder."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from minigrad._base import dispatch
from minigrad.testing import gradcheck, gradgradcheck
from tests.catalogue.sequences import windowed_by_loops
from tests.helpers import assert_close, leaf
from tests.nn.twins import assert_twins, module_pair

few = settings(max_examples=settings().max_examples // 2)


def normals(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def flags(draw, *names):
    return {name: draw(st.booleans()) for name in names}


def drawn_mask(draw, kind, *shapes):
    """None, or a mask that leaves the first key visible: PyTorch has no answer for an empty row."""
    shape = draw(st.sampled_from([*shapes, None]))
    if shape is None:
        return None
    (values,) = normals(shape)
    hidden = (values > 0.3) & (np.arange(shape[-1]) > 0)
    return hidden if kind is bool else np.where(hidden, -np.inf, values)


@few
@given(data=st.data())
def test_scaled_dot_product_attention_matches_pytorch(torch, device, data):
    draw = data.draw
    options = flags(draw, "is_causal", "enable_gqa") | {"scale": draw(st.sampled_from([None, 0.3]))}
    batches = [((2, 4), (2, 4)), ((), ()), ((2, 4), (1, 1)), ((1,), (2, 3))]
    own, other = ((2, 4), (2, 2)) if options["enable_gqa"] else draw(st.sampled_from(batches))
    if not options["is_causal"]:
        kind = draw(st.sampled_from([bool, float]))
        mask = drawn_mask(draw, kind, (3, 5), (*own, 1, 5))
        options["attn_mask"] = ~mask if mask is not None and kind is bool else mask
    arrays = normals((*own, 3, 2), (*other, 5, 2), (*other, 5, 3))
    functions = (lib.nn.functional.scaled_dot_product_attention for lib in (mg, torch))
    assert_twins(torch, device, *functions, arrays, options)


@few
@given(data=st.data())
def test_multihead_attention_matches_pytorch(torch, device, data):
    draw = data.draw
    heads, kdim, vdim = draw(st.integers(1, 2)), draw(st.sampled_from([4, 3])), draw(st.sampled_from([4, 2]))
    options = flags(draw, "bias", "add_bias_kv", "add_zero_attn", "batch_first") | {
        "kdim": kdim,
        "vdim": vdim,
    }
    ours, theirs = module_pair(torch, lambda lib: lib.nn.MultiheadAttention(4, heads, **options), device)
    batch, kind = draw(st.sampled_from([(2,), ()])), draw(st.sampled_from([bool, float]))
    sizes = (3, 4), (5, kdim), (5, vdim)
    arrays = normals(*((*batch, n, e) if ours.batch_first else (n, *batch, e) for n, e in sizes))
    call = flags(draw, "need_weights", "average_attn_weights", "is_causal") | {
        "key_padding_mask": drawn_mask(draw, kind, (*batch, 5)),
        "attn_mask": drawn_mask(draw, kind, (3, 5), (heads * (2 if batch else 1), 3, 5)),
    }
    causal = call.pop("is_causal")

    def with_a_causal_mask(*arrays, attn_mask, **call):
        if causal:
            later = torch.ones(3, 5, dtype=bool).triu(1)
            later = later if kind is bool else torch.where(later, -np.inf, 0).double()
            attn_mask = later if attn_mask is None else attn_mask + later
        return theirs(*arrays, attn_mask=attn_mask, **call)

    def with_a_flag(*arrays, **call):
        return ours(*arrays, **call, is_causal=causal)

    parameters = ours.parameters(), theirs.parameters()
    assert_twins(torch, device, with_a_flag, with_a_causal_mask, arrays, call, parameters)


def test_static_keys_and_values_match_pytorch(torch, device):
    def using(lib):
        return lambda x, w_in, w_out, **static: lib.nn.functional.multi_head_attention_forward(
            x, x, x, 4, 2, w_in, None, None, None, True, 0.0, w_out, None, **static
        )

    *arrays, k, v = normals((3, 2, 4), (12, 4), (4, 4), (4, 5, 2), (4, 5, 2))
    assert_twins(torch, device, using(mg), using(torch), arrays, {"static_k": k, "static_v": v})


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@few
@given(data=st.data())
def test_the_encoder_matches_pytorch(torch, device, data):
    draw = data.draw
    options = flags(draw, "batch_first", "norm_first", "bias")
    activation, layers = draw(st.sampled_from(["relu", "gelu", "module"])), draw(st.integers(0, 2))

    def make(lib):
        chosen = lib.nn.GELU("tanh") if activation == "module" else activation
        layer = lib.nn.TransformerEncoderLayer(4, 2, 5, 0.0, chosen, 1e-3, **options)
        return lib.nn.TransformerEncoder(layer, layers, lib.nn.LayerNorm(4)) if layers else layer

    ours, theirs = module_pair(torch, make, device)
    batch, kind = draw(st.sampled_from([(2,), ()])), draw(st.sampled_from([bool, float]))
    (x,) = normals((*batch, 3, 4) if options["batch_first"] else (3, *batch, 4))
    args = x, drawn_mask(draw, kind, (3, 3)), drawn_mask(draw, kind, (*batch, 3)), False
    if kind is bool and draw(st.booleans()):
        args = x, ~np.tri(3, dtype=bool), args[2], True
    assert_twins(torch, device, ours, theirs, args, {}, (ours.parameters(), theirs.parameters()))


@pytest.mark.parametrize("hidden", [True, -np.inf])
@pytest.mark.parametrize("dtype", [mg.float32, mg.float16, mg.bfloat16])
def test_a_fully_padded_sample_gives_zeros_and_finite_gradients(hidden, dtype, device):
    layer = nn.MultiheadAttention(4, 2, batch_first=True, device=device, dtype=dtype)
    x = leaf(normals((2, 3, 4))[0], device, dtype)
    out, weights = layer(x, x, x, mg.tensor([[type(hidden)(0)] * 3, [hidden] * 3], device=device))
    (out.sum() + (weights * weights).sum()).backward()
    assert out.dtype == weights.dtype == x.grad.dtype == dtype
    assert [bool(y[n].any()) for n in (0, 1) for y in (out, weights, x.grad)] == [True] * 3 + [False] * 3
    assert all(mg.isfinite(p.grad).all() for p in layer.parameters())


def test_scores_may_leave_the_range_of_float16(device):
    x = mg.tensor([[300.0], [-300.0]], mg.float16, device=device)
    assert F.scaled_dot_product_attention(x, x, x).tolist() == [[300], [-300]]


def test_dropout_drops_weights_and_scales_the_rest(device):
    zeros, identity = mg.zeros((40, 1), device=device), mg.eye(40, device=device)
    weights = F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=0.75).numpy()
    assert_close(np.unique(weights), [0, 4 / 40])
    assert 0.7 < (weights == 0).mean() < 0.8


def test_the_returned_weights_have_two_derivatives_under_dropout():
    layer = nn.MultiheadAttention(2, 2, dropout=0.4, dtype=mg.float64)

    def run(x):
        mg.manual_seed(1)
        return layer(x, x, x, is_causal=True)

    x = leaf(normals((3, 2))[0])
    for function in (run, lambda x: run(x)[1]):
        assert gradcheck(function, [x], fast=True)
        assert gradgradcheck(function, [x], fast=True)
    assert run(x)[1].sum(-1).tolist() != pytest.approx([1, 1, 1])
    layer.eval()
    assert_close(run(x)[1].sum(-1), np.ones(3))


@few
@given(st.integers(1, 20), st.integers(0, 6), st.lists(st.integers(1, 5), min_size=1, max_size=3), st.data())
def test_sliding_windows_match_loops_whatever_is_in_the_padding(device, steps, window, dilation, data):
    causal, lengths = data.draw(st.booleans()), [data.draw(st.integers(0, steps)), steps]
    arrays = normals(*((2, len(dilation), steps, width) for width in (3, 3, 2)))
    for x in arrays:
        x[0, :, lengths[0] :] = np.nan
    leaves = [leaf(x, device) for x in arrays]
    layer = nn.SlidingWindowAttention(window, dilation, is_causal=causal, dropout=0.5).eval()
    out = layer(*leaves, lengths=lengths)
    assert_close(out, windowed_by_loops(*arrays, window, dilation, causal, lengths), 1e-9, 1e-12)
    assert_close(layer(*(x[1] for x in leaves)), out[1], 1e-9, 1e-12)
    for grad in mg.autograd.grad(out.sum(), leaves):
        assert mg.isfinite(grad).all()
        assert not grad[0, :, lengths[0] :].any()


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
def test_a_window_over_everything_is_dense_attention(dtype, device):
    x = leaf(normals((1, 2, 5, 3))[0], device, dtype)
    out = F.sliding_window_attention(x, x, x, 10**9, scale=0.2, lengths=[5])
    assert out.dtype == dtype
    assert_close(out.astype(float), F.scaled_dot_product_attention(x, x, x, scale=0.2).astype(float), 1e-2)


def test_sliding_windows_take_memory_linear_in_the_sequence():
    def peak(steps):
        x = mg.ones((1, 2, steps, 4), mg.float32, requires_grad=True)
        tracemalloc.start()
        try:
            F.sliding_window_attention(x, x, x, 4, [1, 50], lengths=[steps - 1]).sum().backward()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with dispatch.settings(kernels=False):  # the compiler's own memory would be counted
        short, long = peak(1000), peak(4000)
    assert long < 4.4 * short
    assert long < 4000 * 4000 * 4 / 8  # an eighth of one head's dense scores


@pytest.mark.parametrize("mask_shape", [None, (7,), (2, 1, 1, 7), (6, 1, 7), (2, 6, 1, 1)])
@pytest.mark.parametrize("boolean", [False, True])
def test_one_query_with_grouped_heads_matches_repeated_keys(device, mask_shape, boolean):
    shapes = (2, 6, 1, 4), (2, 2, 7, 4), (1, 2, 7, 3), mask_shape or ()
    q, k, v, mask = (mg.random.normal(size=shape).to(device).requires_grad_() for shape in shapes)
    inputs = (q, k, v) if boolean or not mask_shape else (q, k, v, mask)
    mask = mask_shape and (mask > 0 if boolean else mask)
    grouped = F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    repeated = F.scaled_dot_product_attention(q, k.repeat(3, 1), v.repeat(3, 1), mask)
    found = [(y, *mg.autograd.grad((y**2).sum(), inputs)) for y in (grouped, repeated)]
    for got, expected in zip(*found, strict=True):
        assert got.shape == expected.shape and mg.allclose(got, expected, atol=1e-12)
