"""Each layer beside PyTorch's of the same name, in float64, over drawn arguments."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minigrad as mg
from minigrad._base import dispatch
from tests.helpers import assert_close


def pairs(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


def conv(draw):
    groups = draw(st.integers(1, 2))
    padding = draw(pairs(0, 2) | st.sampled_from(["same", "valid"]))
    options = {
        "stride": 1 if padding == "same" else draw(pairs(1, 3)),
        "padding": padding,
        "dilation": draw(pairs(1, 2)),
        "groups": groups,
        "bias": draw(st.booleans()),
        "padding_mode": draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"])),
    }
    return (2 * groups, 3 * groups, draw(pairs(1, 3))), options, (2 * groups, 7, 6)


def pool(draw, **extras):
    kernel = draw(st.integers(2, 4))
    options = {
        "stride": st.none() | pairs(1, 3),
        "padding": pairs(0, kernel // 2),
        "ceil_mode": st.booleans(),
    }
    return (kernel,), draw(st.fixed_dictionaries(options | extras)), (2, 7, 8)


LAYERS = {
    "Conv2d": conv,
    "MaxPool2d": lambda draw: pool(draw, dilation=pairs(1, 2), return_indices=st.booleans()),
    "AvgPool2d": lambda draw: pool(
        draw, count_include_pad=st.booleans(), divisor_override=st.none() | st.just(3)
    ),
    "Linear": lambda draw: ((4, 3), {"bias": draw(st.booleans())}, (2, 4)),
    "ReLU": lambda draw: ((), {"inplace": draw(st.booleans())}, (3,)),
    "Softmax": lambda draw: ((draw(st.integers(-2, 1)),), {}, (3, 4)),
    "LogSoftmax": lambda draw: ((draw(st.integers(-2, 1)),), {}, (3, 4)),
    "Flatten": lambda draw: ((draw(st.integers(0, 1)), draw(st.sampled_from([-1, 1]))), {}, (2, 3, 4)),
}


def assert_same_values_and_gradients(torch, ours, theirs, arrays, device):
    ours.to(device, mg.float64).load_state_dict(
        {k: v.numpy() for k, v in theirs.double().state_dict().items()}
    )
    xs = [mg.tensor(a, device=device, requires_grad=a.dtype.kind == "f") for a in arrays]
    ts = [torch.tensor(a, requires_grad=a.dtype.kind == "f") for a in arrays]
    with dispatch.settings(any_size=True, check=True):
        got, expected = ours(xs[0] * 1, *xs[1:]), theirs(ts[0] * 1, *ts[1:])
        if isinstance(expected, tuple):
            assert got[1].tolist() == expected[1].tolist()
            got, expected = got[0], expected[0]
        assert_close(got, expected.detach(), 1e-9, 1e-12)
        cotangent = np.random.default_rng(1).standard_normal(got.shape)
        got.backward(mg.tensor(cotangent, device=device))
    expected.backward(torch.tensor(cotangent))
    for x, t in zip([*xs, *ours.parameters()], [*ts, *theirs.parameters()], strict=True):
        if t.requires_grad:
            assert_close(x.grad, t.grad, 1e-9, 1e-12)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
@given(data=st.data())
def test_layers(name, torch, device, data):
    args, options, shape = LAYERS[name](data.draw)
    # Few distinct values make ties in pooling windows, and zeros for ReLU.
    x = np.random.default_rng(0).integers(-3, 4, (*data.draw(st.sampled_from([(2,), ()])), *shape)) / 2
    ours, theirs = (getattr(lib.nn, name)(*args, **options) for lib in (mg, torch))
    assert_same_values_and_gradients(torch, ours, theirs, [x], device)


@pytest.mark.parametrize("name", ["CrossEntropyLoss", "NLLLoss"])
@given(data=st.data())
def test_losses(name, torch, device, data):
    rng, rest = np.random.default_rng(0), data.draw(st.sampled_from([(6,), (), (2, 3, 2)]))
    x = rng.standard_normal((*rest[:1], 4, *rest[1:]))
    options = {"reduction": data.draw(st.sampled_from(["mean", "sum", "none"]))}
    if name == "CrossEntropyLoss":
        options["label_smoothing"] = data.draw(st.sampled_from([0.0, 0.3, 1.0]))
    if name == "CrossEntropyLoss" and data.draw(st.booleans()):
        target = rng.random(x.shape)
    else:
        target = np.asarray(rng.integers(0, 4, rest))
        options["ignore_index"] = data.draw(st.sampled_from([-100, 1])) if rest else -100
    weight = data.draw(st.sampled_from([None, [0.5, 1.0, 2.0, 3.0]]))
    ours, theirs = (getattr(lib.nn, name)(weight and lib.tensor(weight), **options) for lib in (mg, torch))
    assert_same_values_and_gradients(torch, ours, theirs, [x, target], device)
