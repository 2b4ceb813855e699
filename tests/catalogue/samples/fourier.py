"""Samplers for `minigrad.fft`."""

from __future__ import annotations

from minigrad.opperf._draw import Call
from tests.catalogue.samples.draw import Case, Draw

_NORMS = (None, "ortho", "forward", "backward")


def _one_axis(d: Draw) -> Call:
    x = d.array(d.shape(1, 3, 1))
    if d.choice(False, False, False, True):
        return Call(d.array((0, *x.shape)))
    return Call(x, d.choice(None, 1, 2, 3, 4, 7), d.axis(x.ndim), d.choice(*_NORMS))


def _many_axes(d: Draw) -> Call:
    x = d.array(d.shape(2, 3, 1))
    axes = d.choice((-2, -1), (1, 0), (0,), (0, 0), tuple(range(x.ndim)))
    s = [d.choice(3, 2, 5, -1) for _ in axes] if d.flag() else None
    return Call(x, norm=d.choice(*_NORMS), **d.choice({"s": s, "axes": axes}, {"s": s, "axes": axes}, {}))


def _shift(d: Draw) -> Call:
    x = d.array(d.shape(1))
    return Call(x, d.choice(None, -1, (0,), (0, -1)))


def _frequencies(d: Draw) -> Call:
    return Call(d.size(1, 7, 10**6), d.choice(0.1, 2, d.array((), "f", 0.5, 2)))


def _each(names: str, sample: Case) -> dict[str, Case]:
    return {f"fft.{name}": sample for name in names.split()}


SAMPLES: dict[str, Case] = {
    **_each("fft ifft irfft hfft", _one_axis),
    **_each("rfft ihfft", _one_axis),
    **_each("fft2 ifft2 irfft2 fftn ifftn irfftn", _many_axes),
    **_each("rfft2 rfftn", _many_axes),
    **_each("fftshift ifftshift", _shift),
    **_each("fftfreq rfftfreq", _frequencies),
}
