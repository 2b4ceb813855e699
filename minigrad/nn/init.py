"""Ways to fill a parameter, in place and off the tape.

`generator` is a `mg.random.Generator`. Values are drawn on the host, so a seed gives one model on any device.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from minigrad import _ops, random
from minigrad._base.arguments import as_count
from minigrad._base.dtypes import COMPLEXES, DIFFERENTIABLE, Array
from minigrad._base.interrupts import uninterrupted
from minigrad._core.modes import GradMode
from minigrad._core.tensor import ArrayLike, Tensor, describe
from minigrad.nn._module.parameter import check_initialized, skips_draws

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_",
    "ones_", "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_",
    "zeros_",
]  # fmt: skip

_T = TypeVar("_T", bound=Tensor)
_Generator = random.Generator | None

_GAINS = {
    "linear": 1.0,
    **{f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 0.75,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for what `nonlinearity` does to the variance. `param` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, numbers.Real | None):
            raise ValueError(f"calculate_gain: the negative slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: nonlinearity must be one of {[*_GAINS, 'leaky_relu']}, got {nonlinearity!r}"
        )
    return _GAINS[nonlinearity]


def _check(caller: str, tensor: Tensor, least: int = 0, most: float = math.inf) -> None:
    check_initialized(caller, tensor)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{caller}: expected a Tensor to fill, got {describe(tensor)}")
    if not least <= tensor.ndim <= most:
        count = least if least == most else f"at least {least}" if most == math.inf else f"{least} to {most}"
        raise ValueError(f"{caller}: expected a tensor with {count} axes, got shape {tensor.shape}")


def _stream(caller: str, tensor: Tensor, generator: _Generator) -> Any:
    """Where the random values for `tensor` come from."""
    _check(caller, tensor)
    if tensor.dtype not in DIFFERENTIABLE:
        raise TypeError(f"{caller}: the tensor must hold floats, got {describe(tensor)}")
    if not isinstance(generator, random.Generator | None):
        raise TypeError(f"{caller}: generator must come from mg.random.default_rng, got {generator!r}")
    return random._generator() if generator is None else generator._stream


def _fill(tensor: _T, values: ArrayLike) -> _T:
    with GradMode(False):
        tensor[...] = _ops.asarray(values, tensor.dtype, device=tensor.device)
    return tensor


def _fill_parts(tensor: _T, draw: Callable[[], Array]) -> _T:
    if skips_draws(tensor):
        return tensor
    return _fill(tensor, draw() + 1j * draw() if tensor.dtype in COMPLEXES else draw())


def constant_(tensor: _T, val: float) -> _T:
    """Fill with `val`."""
    _check("constant_", tensor)
    return _fill(tensor, val)


def ones_(tensor: _T) -> _T:
    """Fill with ones."""
    _check("ones_", tensor)
    return _fill(tensor, 1)


def zeros_(tensor: _T) -> _T:
    """Fill with zeros."""
    _check("zeros_", tensor)
    return _fill(tensor, 0)


def eye_(tensor: _T) -> _T:
    """Fill a matrix so that a linear layer passes its input through."""
    _check("eye_", tensor, 2, 2)
    return _fill(tensor, np.eye(tensor.shape[0], tensor.shape[1], dtype=np.float32))


def dirac_(tensor: _T, groups: int = 1) -> _T:
    """Fill a weight so that each group of a convolution passes its input through."""
    _check("dirac_", tensor, 3, 5)
    outputs, inputs, *kernel = tensor.shape
    if outputs % as_count("dirac_", "groups", groups, 1):
        raise ValueError(f"dirac_: {groups} groups must divide the first axis of {tensor.shape}")
    values: Array = np.zeros(tensor.shape, np.float32)
    if values.size:
        values[(..., *(n // 2 for n in kernel))] = np.tile(np.eye(outputs // groups, inputs), (groups, 1))
    return _fill(tensor, values)


def uniform_(tensor: _T, a: float = 0.0, b: float = 1.0, generator: _Generator = None) -> _T:
    """Fill with uniform draws between `a` and `b`."""
    stream = _stream("uniform_", tensor, generator)
    if not a <= b:
        raise RuntimeError(f"uniform_: a must not exceed b, got {a} and {b}")
    return _fill_parts(tensor, lambda: stream.uniform(a, b, tensor.shape))


def normal_(tensor: _T, mean: float = 0.0, std: float = 1.0, generator: _Generator = None) -> _T:
    """Fill with normal draws."""
    stream = _stream("normal_", tensor, generator)
    if not std >= 0:
        raise RuntimeError(f"normal_: std must not be negative, got {std}")
    each = std / math.sqrt(2) if tensor.dtype in COMPLEXES else std
    return _fill_parts(tensor, lambda: stream.normal(mean, each, tensor.shape))


def trunc_normal_(
    tensor: _T,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: _Generator = None,
) -> _T:
    """Fill with normal draws that lie between `a` and `b`, however far those are from the mean."""
    with uninterrupted():
        from scipy import special

    stream = _stream("trunc_normal_", tensor, generator)
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_: needs std > 0 and a <= b, got {std=}, {a=} and {b=}")
    if skips_draws(tensor):
        return tensor
    # Invert the distribution function in logarithms, mirrored into the lower tail where those are precise.
    step = -std if a + b > 2 * mean else std
    low, high = special.log_ndtr(sorted([(a - mean) / step, (b - mean) / step]))
    log_p = high + np.log1p(stream.random(tensor.shape) * np.expm1(low - high))
    return _fill(tensor, np.clip(mean + step * special.ndtri_exp(log_p), a, b))


def _fans(caller: str, tensor: Tensor) -> dict[str, int]:
    _check(caller, tensor, 2)
    outputs, inputs, *kernel = tensor.shape
    return {"fan_in": inputs * math.prod(kernel), "fan_out": outputs * math.prod(kernel)}


def _xavier_std(caller: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(caller, tensor).values()), 1))


def xavier_uniform_(tensor: _T, gain: float = 1.0, generator: _Generator = None) -> _T:
    """Fill with uniform draws of variance `gain**2 * 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: _T, gain: float = 1.0, generator: _Generator = None) -> _T:
    """Fill with normal draws of variance `gain**2 * 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std("xavier_normal_", tensor, gain), generator)


def _kaiming_std(caller: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if (fan := _fans(caller, tensor).get(str(mode).lower())) is None:
        raise ValueError(f'{caller}: mode must be "fan_in" or "fan_out", got {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: _T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Generator = None,
) -> _T:
    """Fill with uniform draws of variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: _T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: _Generator = None,
) -> _T:
    """Fill with normal draws of variance `calculate_gain(nonlinearity, a)**2 / fan`."""
    return normal_(tensor, 0.0, _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: _T, gain: float = 1, generator: _Generator = None) -> _T:
    """Fill with `gain` times a random matrix of orthonormal rows or columns. Later axes count as one."""
    _check("orthogonal_", tensor, 2)
    if skips_draws(tensor):
        return tensor
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    noise = _stream("orthogonal_", tensor, generator).standard_normal(sorted([rows, columns], reverse=True))
    q, r = np.linalg.qr(noise)
    q *= np.where(r.diagonal() < 0, -gain, gain)  # LAPACK's own choice of signs is biased
    return _fill(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: _T, sparsity: float, std: float = 0.01, generator: _Generator = None) -> _T:
    """Fill a matrix with normal draws, but for a fraction `sparsity` of each column, which is zero."""
    _check("sparse_", tensor, 2, 2)
    if not (0 <= sparsity <= 1 and std >= 0):
        raise ValueError(f"sparse_: needs sparsity between 0 and 1 and std >= 0, got {sparsity} and {std}")
    stream = _stream("sparse_", tensor, generator)
    if skips_draws(tensor):
        return tensor
    values = stream.normal(0.0, std, tensor.shape)
    values[: math.ceil(sparsity * len(values))] = 0
    return _fill(tensor, stream.permuted(values, axis=0))
