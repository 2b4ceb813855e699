"""Complex arrays and short Fourier transforms in native code, against NumPy's own."""

import itertools

import numpy as np
import pytest

import minigrad as mg
from tests.compiler.native.harness import Both, check

SPECIAL = [0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan, 1e300, 1e-300]


def draw(*shape, dtype=np.complex128, seed=0):
    rng = np.random.default_rng(seed)
    return np.asarray(rng.normal(size=shape) + 1j * rng.normal(size=shape), dtype)


def written(z, w):
    z = z.copy()
    z[1:, 0], z[0] = w[0, :2].real, 2j
    return z


PROGRAMS = {
    "arithmetic": lambda z, w: (z * w - 2j) / (w + 3) + 1.5 * -z.conj() + z**3 + w**-2 + np.square(z),
    "parts": lambda z, w: (
        abs(z) + z.real * w.imag,
        np.angle(w),
        np.exp(1j * z.real + w),
        z == w,
        z.real == 1j,
    ),
    "moves": lambda z, w: np.concatenate(
        [np.roll(z, 1, 0).T, w[::-1].T.real, np.pad(z[:1, 1:], (1, 0)).T], 1
    ),
    "choices": lambda z, w: (
        np.where(z.real > 0, w, 1j),
        np.where(z.imag > 0, z, 2),
        z[[2, 0, 0]],
        written(z, w),
    ),
    "sums": lambda z, w: (
        z.sum(),
        z.mean(0),
        np.cumsum(w, 1),
        z @ w.T,
        z.real @ w[0],
        np.einsum("ij,ij->j", z, w),
    ),
    "casts": lambda z, w: (z.astype(np.complex64) * np.float32(2), z.real.astype(z.dtype), z + mg.arange(5)),
    "gradient": mg.grad(lambda z, w: (abs(np.exp(z[[0, 0, 1]] * w) / (2 + z)) ** 2).sum(), argnums=(0, 1)),
    "loop": lambda z, w: mg.scan(lambda c, x: (mg.cond(x[0].real > 0, lambda: c * x, lambda: x), c), w[0], z),
}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", PROGRAMS)
def test_complex_programs_are_native(name, dtype):
    z, w = draw(3, 5, dtype=dtype), np.asfortranarray(draw(3, 5, dtype=dtype, seed=1))
    check(PROGRAMS[name], z, w, precision=np.float32 if name == "casts" else None)


@pytest.mark.parametrize(
    "function", [np.add, np.divide, np.not_equal, lambda z, w: (abs(z), np.exp(w), z**-2)]
)
def test_special_values_are_numpys(function):
    values = np.array([complex(*parts) for parts in itertools.product(SPECIAL, SPECIAL)])
    z, w = (x.copy() for x in np.meshgrid(values, values))
    both = Both.of(function, z, w)
    for got, wanted in zip(both.run(both.native, [z, w]), both.run(both.interpreted, [z, w]), strict=True):
        np.testing.assert_allclose(got.real, wanted.real, rtol=1e-14)
        np.testing.assert_allclose(got.imag, wanted.imag, rtol=1e-14)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_short_fourier_transforms_are_native(kind):
    def function(z):
        x, transform = z.real if kind in ("rfft", "ihfft") else z, getattr(np.fft, kind)
        return transform(x), transform(x, 9, 0, "ortho"), transform(z.imag, 4, 1)

    check(function, draw(6, 7, 2, dtype=np.complex64))
    check(function, z := draw(6, 7, 2))
    both = Both.of(function, z.copy())
    z[0, 0, 0] = np.inf
    both.check(z)


def test_a_long_transform_keeps_its_usual_kernel():
    assert Both.of(lambda z: np.fft.fft(z * 2), draw(256)).left_out == ["fft"]


def test_a_complex_flag_is_true_unless_both_parts_are_zero():
    both = Both.of(lambda z: (mg.cond(z[0], lambda: z * 2, lambda: z + 1), np.where(z, z, 3) * 2), draw(2))
    for z in ([1j, 0], [0, 1j], [1, 1]):
        both.check(np.array(z, complex))
