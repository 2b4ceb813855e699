import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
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
