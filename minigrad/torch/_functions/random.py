"""Random tensors. The numbers are minigrad's, so a seed does not give PyTorch's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
from minigrad._base.devices import CPU, Device
from minigrad._base.dtypes import COMPLEXES, FLOAT32, FLOAT64, FLOATS, HALVES, DType, Shape, finfo
from minigrad.torch._dtypes import BOOL, INT64, real_of
from minigrad.torch._functions.creation import Maker, create
from minigrad.torch._functions.sorting import searchsorted
from minigrad.torch._functions.table import Native, define, define_all, integers, number
from minigrad.torch._generators import source
from minigrad.torch._promotion import cast, promote


def _floats(name: str, generator: Any) -> Maker:
    """Uniform or standard normal numbers."""

    def make(shape: Shape, dtype: DType, where: Device) -> Native:
        if dtype in COMPLEXES:
            real, imag = (make(shape, real_of(dtype), where) for _ in range(2))
            return (real + imag * 1j) * (1 if name == "random" else math.sqrt(0.5))
        if dtype not in FLOATS:
            raise RuntimeError(f"random floats cannot be drawn as {dtype}; use randint")
        values = getattr(source(generator), name)(shape, FLOAT32 if dtype in HALVES else dtype, device=where)
        if name == "random" and dtype in HALVES:  # rounding would reach 1
            steps = 2 / float(finfo(dtype).eps)
            values = mg.floor(values * steps) / steps
        return cast(values, dtype)

    return make


def _like(name: str, input: Native, generator: Any) -> Native:
    dtype = FLOAT32 if input.dtype in HALVES else input.dtype
    return _floats(name, generator)(input.shape, dtype, input.device)


def _integers(low: Any, high: Any, generator: Any) -> Maker:
    return lambda shape, dtype, where: cast(
        source(generator).integers(number(low), number(high), shape, device=where), dtype
    )


def _factories(public: str, name: str) -> None:
    define_all({
        f"torch.{public}": lambda *sizes, size=None, generator=None, **options: create(
            _floats(name, generator), integers(sizes, size), **options
        ),
        f"torch.{public}_like": lambda input, *, generator=None, **options: create(
            _floats(name, generator), input.shape, None, input, **options
        ),
    })  # fmt: skip


_factories("rand", "random")
_factories("randn", "standard_normal")


def _bounds(caller: str, args: tuple[Any, ...], low: Any, high: Any) -> tuple[Any, Any]:
    """The range of `randint`, whose lower bound comes first but may be left out."""
    given = [*([] if low is None else [low]), *args, *([] if high is None else [high])]
    if len(given) not in (1, 2):
        raise TypeError(f"{caller}: takes high, or low and high, got {given}")
    return given[0] if len(given) == 2 else 0, given[-1]


@define("torch.randint")
def randint(
    *args: Any, low: Any = None, high: Any = None, size: Any = None, generator: Any = None, **options: Any
) -> Native:
    args, size = (args[:-1], args[-1]) if size is None and args else (args, size)
    if not isinstance(size, list | tuple):
        raise TypeError(f"randint: size must be a tuple, such as (3,), got {size!r}")
    make = _integers(*_bounds("randint", args, low, high), generator)
    return create(make, integers((size,)), INT64, **options)


@define("torch.randint_like")
def randint_like(
    input: Native, *args: Any, low: Any = None, high: Any = None, generator: Any = None, **options: Any
) -> Native:
    make = _integers(*_bounds("randint_like", args, low, high), generator)
    return create(make, input.shape, None, input, **options)


@define("random_")
def random_(input: Native, *args: Any, to: Any = None, generator: Any = None, **low: Any) -> Native:
    if low.keys() - {"from"}:
        raise TypeError(f"random_: takes from and to, got {', '.join(low)}")
    if to is None and (not args or args[-1] is None):
        args, dtype = args[:-1], input.dtype
        to = (
            2
            if dtype == BOOL
            else 2 ** (finfo(dtype).nmant + 1) + 1
            if dtype in FLOATS
            else np.iinfo(dtype).max + 1
        )
    return _integers(*_bounds("random_", args, low.get("from"), to), generator)(
        input.shape, input.dtype, input.device
    )


def _require(holds: Any, message: str) -> None:
    """Check a parameter. On a GPU that would make the host wait, so there it goes unchecked."""
    if getattr(holds, "device", CPU) is CPU and not np.all(holds):
        raise ValueError(message)


@define("torch.normal")
def normal(
    mean: Any = 0.0, std: Any = 1.0, size: Any = None, *, generator: Any = None, **options: Any
) -> Native:
    _require(std >= 0, "normal: std must not be negative")
    noise = _floats("standard_normal", generator)
    if size is not None:
        return create(lambda *form: noise(*form) * std + mean, integers((size,)), **options)
    if options or not (tensors := [x for x in (mean, std) if isinstance(x, mg.Tensor)]):
        raise TypeError("normal: takes a Tensor as mean or std, or else numbers, a size and such as dtype")
    mean, std = promote(mean, std)
    drawn = noise(np.broadcast_shapes(mean.shape, std.shape), mean.dtype, tensors[0].device) * std + mean
    return mg.where(True, drawn.detach(), drawn)  # as in PyTorch, the gradient is zero


@define("normal_")
def normal_(input: Native, mean: Any = 0.0, std: Any = 1.0, *, generator: Any = None) -> Native:
    _require(std >= 0, f"normal_: std must not be negative, got {std}")
    return _like("standard_normal", input, generator) * number(std) + number(mean)


@define("uniform_")
def uniform_(
    input: Native, low: Any = 0.0, to: Any = 1.0, /, *, generator: Any = None, **bounds: Any
) -> Native:
    low, to = number(bounds.pop("from", low)), number(bounds.pop("to", to))
    if bounds:
        raise TypeError(f"uniform_: takes from and to, got {', '.join(bounds)}")
    _require(low <= to, f"uniform_: the range must not fall, got [{low}, {to})")
    return _floats("random", generator)(input.shape, input.dtype, input.device) * (to - low) + low


@define("bernoulli")
def bernoulli(input: Native, p: Any = None, *, generator: Any = None) -> Native:
    p = input if p is None else p
    _require((p >= 0) & (p <= 1), "bernoulli: probabilities must be from 0 to 1")
    return cast(source(generator).random(input.shape, FLOAT64, device=input.device) < p, input.dtype)


@define("multinomial")
def multinomial(
    input: Native, num_samples: int, replacement: bool = False, *, generator: Any = None
) -> Native:
    if input.ndim not in (1, 2) or input.dtype not in FLOATS:
        raise ValueError(f"multinomial: needs a vector or a matrix of floats, got {input.dtype}{input.shape}")
    if num_samples < 1 or (not replacement and num_samples > input.shape[-1]):
        raise ValueError(f"multinomial: cannot draw {num_samples} samples of {input.shape[-1]} categories")
    weights = cast(input.detach(), FLOAT64)
    valid = (weights >= 0).all() & mg.isfinite(weights).all() & weights.any(-1).all()
    if weights._storage.level is None and not valid:
        raise ValueError(
            "multinomial: weights must be finite and not negative, and some in each row positive"
        )
    if not replacement:  # the first to finish a race of exponential clocks
        clocks = source(generator).standard_exponential(weights.shape, device=weights.device)
        return mg.topk(weights / clocks, num_samples).indices
    totals = weights.cumsum(-1)
    points = source(generator).random((*weights.shape[:-1], num_samples), device=weights.device)
    return searchsorted(totals, points * totals[..., -1:], right=True)


def _drawn(name: str, input: Native, generator: Any, *parameters: Any) -> Native:
    draw: Callable[..., Native] = getattr(source(generator), name)
    values = [x.detach() if isinstance(x, mg.Tensor) else x for x in parameters]
    return cast(draw(*values, size=input.shape, device=input.device), input.dtype)


define_all({
    "torch.randperm": lambda n, *, generator=None, **options: create(
        lambda _, dtype, where: cast(source(generator).permutation(number(n), device=where), dtype),
        (), INT64, **options,
    ),
    "Tensor.bernoulli_": lambda input, p=0.5, *, generator=None: bernoulli(input, p, generator=generator),
    "torch.poisson": lambda input, generator=None: _drawn("poisson", input, generator, input),
    "torch.binomial": lambda count, prob, generator=None: _drawn(
        "binomial", count, generator, cast(count, INT64), prob
    ),
    "exponential_": lambda input, lambd=1.0, *, generator=None: _drawn(
        "exponential", input, generator, 1 / lambd
    ),
    "geometric_": lambda input, p, *, generator=None: _drawn("geometric", input, generator, p),
    "log_normal_": lambda input, mean=1.0, std=2.0, *, generator=None: _drawn(
        "lognormal", input, generator, mean, std
    ),
    "cauchy_": lambda input, median=0.0, sigma=1.0, *, generator=None: (
        _drawn("standard_cauchy", input, generator) * sigma + median
    ),
})  # fmt: skip
