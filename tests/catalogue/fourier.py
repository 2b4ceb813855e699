"""Rows for `minigrad.fft`."""

from __future__ import annotations

import numpy as np

from minigrad.opperf._draw import Call
from tests.catalogue.row import Bad, Row

_M = np.ones((2, 3))


def _rows(names: str, *bad: Bad) -> list[Row]:
    return [Row(f"fft.{name}", bad=bad) for name in names.split()]


_NORM = Bad(Call(_M, norm="unit"), ValueError, "norm must be")
_COMPLEX = Bad(Call(_M * 1j), TypeError, "needs real input")
_ONE = (_NORM, Bad(Call(_M, 0), ValueError, "at least 1 point"), Bad(Call(_M, axis=2), IndexError, "axis 2"))
_MANY = (_NORM, Bad(Call(_M, (2,), (0, 1)), ValueError, "one length for each"))


ROWS = [
    *_rows("fft ifft irfft hfft", *_ONE),
    *_rows("rfft ihfft", *_ONE, _COMPLEX),
    *_rows("fft2 ifft2 irfft2 fftn ifftn irfftn", *_MANY),
    *_rows("rfft2 rfftn", *_MANY, _COMPLEX),
    *_rows("fftshift ifftshift", Bad(Call(_M, 2), IndexError, "axis 2")),
    *(
        Row(
            f"fft.{name}",
            reference=getattr(np.fft, name),  # NumPy does not dispatch these
            bad=[
                Bad(Call(2.5), ValueError, "positive integer"),
                Bad(Call(4, dtype=int), TypeError, "a float"),
            ],
        )
        for name in ("fftfreq", "rfftfreq")
    ),
]
