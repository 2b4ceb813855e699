"""`torch.fft`, the short-time transform and its windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad import fft
from minigrad._base.dtypes import COMPLEXES
from minigrad.torch._functions.creation import constant
from minigrad.torch._functions.shapes import unfold
from minigrad.torch._functions.table import Native, axis_of, define, define_all, integers
from minigrad.torch._promotion import floating

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _one_axis(name: str) -> Callable[..., Native]:
    def call(input: Native, n: int | None = None, dim: int = -1, norm: str | None = None) -> Native:
        return getattr(fft, name)(floating(input), n, axis_of(dim, input.ndim), norm)

    return call


def _many_axes(function: Callable[..., Native], default: Any) -> Callable[..., Native]:
    def call(input: Native, s: Any = None, dim: Any = default, norm: str | None = None) -> Native:
        dims = range(-len(s) if s is not None else -input.ndim, 0) if dim is None else integers((dim,))
        axes = [axis_of(each, input.ndim) for each in dims]
        if s is not None:
            s = [input.shape[a] if n == -1 else n for n, a in zip(integers((s,)), axes, strict=True)]
        return function(floating(input), s, axes, norm)

    return call


_MANY: dict[str, Callable[..., Native]] = {
    **{name: getattr(fft, f"{name}n") for name in ("fft", "ifft", "rfft", "irfft")},
    "hfft": lambda x, s, axes, norm: fft.irfftn(x.conj(), s, axes, _OPPOSITE.get(norm, norm)),
    "ihfft": lambda x, s, axes, norm: fft.rfftn(x, s, axes, _OPPOSITE.get(norm, norm)).conj(),
}
for _name, _function in _MANY.items():
    define(f"fft.{_name}")(_one_axis(_name))
    define(f"fft.{_name}2")(_many_axes(_function, (-2, -1)))
    define(f"fft.{_name}n")(_many_axes(_function, None))


def _window(shape: Callable[..., Any]) -> Callable[..., Native]:
    """A window that `shape` gives for points from -1 to 1."""

    def call(window_length: int, periodic: bool = True, *args: Any, **options: Any) -> Native:
        own = {name: options.pop(name) for name in shape.__code__.co_varnames[1:] if name in options}
        points = np.linspace(-1, 1, window_length, endpoint=not periodic)
        return constant(np.ones(1) if window_length == 1 else shape(points, *args, **own), **options)

    return call


def _centered(window: Native, like: Native, n_fft: int, win_length: int | None) -> Native:
    length = n_fft if win_length is None else win_length
    window = mg.ones(length, like.real.dtype, device=like.device) if window is None else window
    if window.shape != (length,) or length > n_fft:
        raise ValueError(
            f"the window must have win_length={length} elements, at most n_fft; got {window.shape}"
        )
    return mg.pad(window, ((n_fft - length) // 2, (n_fft - length + 1) // 2))


@define("stft")
def stft(
    input: Native,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Native = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Native:
    window = _centered(window, input, n_fft, win_length)
    is_complex = input.dtype in COMPLEXES or window.dtype in COMPLEXES
    if return_complex is None and not is_complex:
        raise RuntimeError("stft: for real input, return_complex must be given; pass return_complex=True")
    if center:
        mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
        input = mg.pad(input, [(0, 0)] * (input.ndim - 1) + [(n_fft // 2,) * 2], mode)
    transform = fft.rfft if (not is_complex if onesided is None else onesided) else fft.fft
    frames = unfold(input, -1, n_fft, hop_length or n_fft // 4) * window
    result = transform(frames, norm="ortho" if normalized else None).mT
    return mg.stack((result.real, result.imag), -1) if return_complex is False else result


@define("istft")
def istft(
    input: Native,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Native = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Native:
    window, hop = _centered(window, input, n_fft, win_length), hop_length or n_fft // 4
    onesided = input.shape[-2] != n_fft if onesided is None else onesided
    if input.dtype not in COMPLEXES or input.shape[-2] != (n_fft // 2 + 1 if onesided else n_fft):
        raise ValueError(
            f"istft: needs a complex result of stft for n_fft={n_fft}, got {input.dtype}{input.shape}"
        )
    frames = (fft.ifft if return_complex else fft.irfft)(
        input.mT, n_fft, norm="ortho" if normalized else None
    )
    places = np.arange(input.shape[-1])[:, None] * hop + np.arange(n_fft)

    def overlapped(parts: Native) -> Native:
        total = mg.zeros((*parts.shape[:-2], places.max() + 1), parts.dtype, device=parts.device)
        mg.add.at(total, (..., places), parts)
        return total[..., start : -start or None] if length is None else total[..., start : start + length]

    start = n_fft // 2 * center
    envelope = overlapped(mg.broadcast_to(window * window, places.shape))
    if abs(envelope.detach()).min() < 1e-11:
        raise ValueError("istft: the windows add up to zero somewhere; use a smaller hop_length, or center")
    signal = overlapped(frames * window) / envelope
    missing = 0 if length is None else length - signal.shape[-1]
    return mg.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(0, missing)])


define_all({
    "fft.fftshift": lambda input, dim=None: fft.fftshift(input, dim) if input.ndim else input.copy(),
    "fft.ifftshift": lambda input, dim=None: fft.ifftshift(input, dim) if input.ndim else input.copy(),
    "fft.fftfreq": lambda n, d=1.0, **options: constant(np.fft.fftfreq(n, d), **options),
    "fft.rfftfreq": lambda n, d=1.0, **options: constant(np.fft.rfftfreq(n, d), **options),
    "torch.hann_window": _window(lambda x: 0.5 + 0.5 * np.cos(np.pi * x)),
    "torch.hamming_window": _window(lambda x, alpha=0.54, beta=0.46: alpha + beta * np.cos(np.pi * x)),
    "torch.blackman_window": _window(lambda x: 0.42 + 0.5 * np.cos(np.pi * x) + 0.08 * np.cos(2 * np.pi * x)),
    "torch.bartlett_window": _window(lambda x: 1 - abs(x)),
    "torch.kaiser_window": _window(lambda x, beta=12.0: np.i0(beta * np.sqrt(1 - x * x)) / np.i0(beta)),
})  # fmt: skip
