import math
import warnings

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.large_arrays import LARGE
from minigrad.nn import functional as F
from tests.kernels import activations
from tests.kernels.cpu.harness import (
    LAYOUTS,
    WIDE,
    assert_close,
    lay_out,
    normal,
    reference,
    refusal,
    run,
    sprinkle,
)

# Each formula is compiled anew for float64, so only those with code of their own for it are.
IN_FLOAT64 = ("gelu", "logsigmoid", "elu")


@pytest.mark.parametrize(("name", "options"), activations.CASES)
def test_activations_are_right_to_a_few_ulp(name, options):
    for dtype in WIDE if name in IN_FLOAT64 else WIDE[:1]:
        arrays = activations.inputs(name, dtype, 2000)
        want = activations.expected(name, options, arrays)
        activations.assert_accurate(name, run(name, *arrays, **options), want, arrays[-1])


def test_what_the_formulas_do_not_cover_is_refused():
    x = np.ones(3, np.float32)
    assert "negative" in refusal("celu", x, slope=1.0, depth=-1.0, width=-1.0)
    assert "differ" in refusal("gelu_backward", x, x.astype(float))
    assert "empty" in refusal("gelu", x[:0])


def test_operands_in_any_layout_and_broadcast_along_any_axes():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        shape = tuple(map(int, rng.choice([1, 2, 3, 12, 131], rng.integers(1, 4))))
        x = sprinkle(rng, normal(rng, shape, np.float32))
        if seed % 3 == 0:  # half of each row, as `glu` takes
            x = np.concatenate([x, x], axis=-1)[..., shape[-1] :]
        g = normal(rng, shape, np.float32)
        slope = normal(rng, tuple(n if rng.random() < 0.5 else 1 for n in shape)[-1 - seed % 3 :], np.float32)
        for name, *arrays in (
            ("prelu", x, slope),
            ("prelu_backward", g, x, slope),
            ("prelu_slope_terms", g, x),
            ("selected", x, np.asarray(slope > 0)),
        ):
            np.testing.assert_array_equal(run(name, *arrays), reference(name, *arrays), strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((2,), 0), ((3, 70), 1), ((4, 6, 33), 1), ((2, 4099), 0)])
def test_glu(shape, axis):
    rng = np.random.default_rng(0)
    for layout in LAYOUTS:
        x = lay_out(rng.standard_normal(shape, np.float32), layout)
        values, gates = np.split(x.astype(float), 2, axis)
        g, opening = normal(rng, values.shape, np.float32), 1 / (1 + np.exp(-gates))
        assert_close(run("glu", x, axis=axis), values * opening, np.float32)
        dx = np.concatenate([g * opening, g * values * opening * (1 - opening)], axis)
        assert_close(run("glu_backward", g, x, axis=axis), dx, np.float32)


@pytest.mark.parametrize("shape", [(1, 1, 2), (2, 35, 1, 3), (3, 2, 5, 7), (2, 1, 3, 2, 33)])
def test_dropping_channels(shape):
    rng = np.random.default_rng(0)
    values = sprinkle(rng, rng.standard_normal(shape, np.float32))
    for layout in LAYOUTS:
        x, kept = (
            lay_out(values, layout),
            lay_out(rng.random(shape[:2] + (1,) * len(shape[2:])) > 0.5, layout),
        )
        y = run("masked_scale", x, kept, scale=1.5)
        np.testing.assert_array_equal(y, np.where(kept, x, 0) * 1.5, strict=True)
        assert layout not in LAYOUTS[:2] or y.squeeze().strides == x.squeeze().strides


def test_the_mask_is_split_mix_64():
    # The generator's published first outputs from this seed.
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    halves, like = np.array(outputs, "<u8").view("<u4"), np.ones(1, np.float32)
    for limit in (*map(int, halves), *map(int, halves - 1), 0, 2**32 - 1):
        for draw in (run, reference):
            kept = draw("draw_kept", like, shape=(5,), seed=1234567, limit=limit)
            np.testing.assert_array_equal(kept, halves[:5] > limit, strict=True)


@pytest.mark.parametrize("drop", [F.dropout, F.dropout2d, lambda x, p: F.alpha_dropout(x, p, True)])
def test_a_seed_drops_the_same_with_kernels_and_in_any_layout(drop, device):
    values, results = np.random.default_rng(0).standard_normal((3, 5, 7, 9), np.float32), []
    for kernels, axes in (False, (0, 1, 2, 3)), (True, (0, 2, 3, 1)):
        mg.manual_seed(1)
        x = mg.tensor(values.transpose(axes).copy(), device=device, requires_grad=True)
        with dispatch.settings(kernels=kernels, any_size=True):
            y = drop(x.transpose(np.argsort(axes).tolist()), 0.3)
            y.sum().backward()
        results.append([y.numpy(), x.grad.numpy().transpose(np.argsort(axes))])
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_a_seed_drops_the_same_on_both_devices(cuda):
    results = []
    for device in "cpu", cuda:
        mg.manual_seed(1)
        results.append([F.dropout(mg.ones(99, device=device)).tolist() for _ in range(2)])
    assert results[0] == results[1] and results[0][0] != results[0][1]


@pytest.mark.parametrize(("rows", "width", "count"), [(1, 1, 1), (5, 33, 31), (300, 70, 257), (2, 1025, 40)])
def test_embedding(rows, width, count):
    rng = np.random.default_rng(0)
    table, ids = (
        rng.standard_normal((rows, width), np.float32),
        lay_out(rng.integers(rows, size=count), "gaps"),
    )
    many = np.resize(ids, (2, math.ceil(8192 / width)))
    got = run("embedding", table, many, padding=None, by_frequency=False)
    np.testing.assert_array_equal(got, table[many], strict=True)
    for padding in None, rows - 1:
        g, want = normal(rng, (count, width), np.float32), np.zeros_like(table)
        np.add.at(want, ids[ids != padding], g[ids != padding])
        got = run("embedding_backward", g, ids, rows=rows, padding=padding)
        np.testing.assert_array_equal(got, want, strict=True)


def outcome(function, *operands):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = np.asarray(function(*operands))
    return result.dtype, result.strides, result.tobytes(), [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "tanh"])
def test_large_arithmetic_is_numpys_to_the_bit_and_the_warning(name):
    rng, shape, log = np.random.default_rng(0), (5, 33, LARGE // 160), []
    base = rng.standard_normal(shape, np.float32)
    for layout, values in zip(LAYOUTS[:4], (base, base, sprinkle(rng, base), base), strict=True):
        x = lay_out(values, layout)
        others = [x, base, base[0], base[0, 0], base[0, :, :1], base[0, 0].astype(float), 3e37, 1e300, 0]
        pairs = [pair for other in others for pair in ((x, other), (other, x))]
        for operands in [(x,)] if name == "tanh" else pairs:
            tensors = [
                mg.asarray(a, requires_grad=True) if isinstance(a, np.ndarray) else a for a in operands
            ]
            with dispatch.settings(kernels=True, check=False, log=log):
                assert outcome(getattr(mg, name), *tensors) == outcome(getattr(np, name), *operands)
    assert sum(call.kernel is not None for call in log) >= (3 if name == "tanh" else 30)


def test_large_arithmetic_follows_errstate():
    x = mg.full(8 * LARGE, 1e-30, mg.float32)
    assert not (x * x).any()
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        x * x


def test_large_gradients_add_up():
    x = mg.asarray(np.arange(LARGE, dtype=np.float32), requires_grad=True)
    y = x * 1
    (y * y + y + mg.where(y > 4, y * y, 0)).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), np.where(x.numpy() > 4, 4, 2) * x.numpy() + 1)
