"""Local response norm. cuDNN squares its input, so it is given a copy in a dtype that has room for that."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minigrad._base.devices import cupy
from minigrad._base.dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType
from minigrad._kernels.cudnn import api, descriptors
from minigrad._kernels.cudnn.library import Library, Owned
from minigrad._kernels.cudnn.self_test import SelfTest
from minigrad._kernels.cudnn.settings import Settings

TITLE = "local response norms"
KERNELS = ("local_response", "local_response_backward")


class Kind(NamedTuple):
    dtype: DType
    size: int
    alpha: float
    beta: float
    k: float
    tf32: bool = False


def kind_of(name: str, switches: Settings, *arrays: Array, **options: Any) -> Kind:
    return Kind(arrays[0].dtype, **options)


def verify(self_test: SelfTest, kind: Kind) -> None:
    # Large enough for the neighbours to matter, which with the usual alpha takes values near 100.
    scale = min(math.sqrt(kind.k / kind.alpha), 1e3)
    shape = (2, kind.size + 3, 3)
    x, g = self_test.sample(shape, kind.dtype, scale), self_test.sample(shape, kind.dtype)
    options = {"size": kind.size, "alpha": kind.alpha, "beta": kind.beta, "k": kind.k}
    self_test.compare("local_response", x, **options)
    self_test.compare("local_response_backward", g, x, **options)


def _converted(kind: Kind, x: Array, dtype: DType) -> Array:
    """A dense copy. An even window leans the other way in cuDNN, so for one the channels are mirrored."""
    return (x if kind.size % 2 else x[:, ::-1]).astype(dtype, "C")


def _forward(library: Library, kind: Kind, x: Array) -> tuple[Owned, Owned, Array, Array]:
    x = _converted(kind, x, FLOAT32 if x.dtype == FLOAT16 else FLOAT64)
    y, (one, zero) = cupy().empty(x.shape, x.dtype), descriptors.one_and_zero(x.dtype)
    norm = descriptors.local_response(library, kind.size, kind.alpha, kind.beta, kind.k)
    image = descriptors.tensor(library, x.dtype, (*x.shape[:2], 1, math.prod(x.shape[2:])))
    library.run("LRNCrossChannelForward", norm, api.LRN_CROSS_CHANNEL_DIM1, one, image, x, zero, image, y)
    return norm, image, x, y


def local_response(library: Library, kind: Kind, x: Array, **_: Any) -> Array:
    return _converted(kind, _forward(library, kind, x)[-1], kind.dtype)


def local_response_backward(library: Library, kind: Kind, g: Array, x: Array, **_: Any) -> Array:
    norm, image, x, y = _forward(library, kind, x)  # again, because the result that the user got was rounded
    dx, (one, zero) = cupy().empty(x.shape, x.dtype), descriptors.one_and_zero(x.dtype)
    library.run(
        "LRNCrossChannelBackward", norm, api.LRN_CROSS_CHANNEL_DIM1, one, image, y, image,
        _converted(kind, g, x.dtype), image, x, zero, image, dx,
    )  # fmt: skip
    return _converted(kind, dx, kind.dtype)
