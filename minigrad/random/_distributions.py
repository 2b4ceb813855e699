"""Drawing from a distribution: NumPy's own numbers on the CPU, and the common ones directly on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import _ops
from minigrad._base.devices import CPU, Device, DeviceLike, as_device, is_gpu_array, to_host
from minigrad._base.dtypes import (
    FLOAT64,
    FLOATS,
    HALVES,
    Array,
    DType,
    DTypeLike,
    Shape,
    accumulator,
    as_dtype,
    is_bfloat16,
)
from minigrad._core.op import explain
from minigrad._core.operands import SCALARS, as_tensor, common_device, is_tracked
from minigrad._core.tensor import Tensor, raw, wrap
from minigrad._core.watching import trace_as_one_step
from minigrad._ops._creation import create
from minigrad._ops._shape import as_shape
from minigrad.random._streams import Stream


class Family(NamedTuple):
    """A distribution that is `shift(noise, *parameters)`, which gives those parameters their gradients."""

    parameters: tuple[str, ...]
    noise: str
    shift: Callable[..., Any]


def _located(noise: str) -> Family:
    return Family(("loc", "scale"), noise, lambda z, loc, scale: loc + scale * z)


def _scaled(noise: str) -> Family:
    return Family(("scale",), noise, lambda z, scale: scale * z)


_FAMILIES = {
    "normal": _located("standard_normal"),
    "laplace": _located("laplace"),
    "logistic": _located("logistic"),
    "gumbel": _located("gumbel"),
    "exponential": _scaled("standard_exponential"),
    "gamma": _scaled("standard_gamma"),
    "rayleigh": _scaled("rayleigh"),
    # Working in halves keeps high - low from overflowing.
    "uniform": Family(
        ("low", "high"), "random", lambda u, low, high: (low / 2 + (high / 2 - low / 2) * u) * 2
    ),
    "lognormal": Family(
        ("mean", "sigma"), "standard_normal", lambda z, mean, sigma: _ops.exp(mean + sigma * z)
    ),
}
_ON_GPU = {"random", "standard_normal"}
_TAKE_DTYPE = {*_ON_GPU, "standard_exponential", "standard_gamma"}
DISCRETE = {
    "binomial", "geometric", "hypergeometric", "logseries", "multinomial", "multivariate_hypergeometric",
    "negative_binomial", "poisson", "zipf",
}  # fmt: skip


def on_host(caller: str, name: str, value: Any) -> Any:
    """A parameter as NumPy takes it. Fetching one from a GPU waits for it."""
    if value is None or isinstance(value, (*SCALARS, str)):
        return value
    if is_tracked(value):
        raise TypeError(
            f"{caller}: draws have no gradient with respect to {name}, so this would cut the graph; "
            f"pass {name}.detach()"
        )
    array = to_host(as_tensor(value, caller)._array)
    return array.astype(np.float32) if is_bfloat16(array.dtype) else array


def call(stream: Stream, name: str, **arguments: Any) -> Any:
    """One of NumPy's methods, with its name on any error."""
    try:
        return getattr(stream, name)(**arguments)
    except (TypeError, ValueError) as error:
        raise explain(error, name, ()) from None


def destination(caller: str, device: DeviceLike, *parameters: Any) -> Device:
    """The device asked for, or else that of the parameters."""
    return common_device(caller, parameters) if device is None else as_device(device)


def float_dtype(caller: str, dtype: DTypeLike) -> DType:
    if as_dtype(dtype) not in FLOATS:
        raise TypeError(
            f"{caller}: dtype must be float64, float32, float16 or bfloat16, got {as_dtype(dtype)}"
        )
    return as_dtype(dtype)


def _plain(
    stream: Stream, name: str, arguments: dict[str, Any], size: Any, dtype: DType, device: Device
) -> Tensor:
    """Draws that are not on the tape."""
    if name in _ON_GPU and device.type != "cpu":
        # CuPy cannot save a generator's state, so each draw gets a new generator.
        seed, shape = int(stream.integers(2**63)), () if size is None else as_shape(size)
        made = create(
            name,
            lambda xp: getattr(xp.random.default_rng(seed), name)(shape, accumulator(dtype)),
            device,
            False,
        )
    else:
        options = {key: on_host(name, key, value) for key, value in arguments.items()}
        if name in _TAKE_DTYPE:
            options["dtype"] = accumulator(dtype)
        made = wrap(np.asarray(call(stream, name, size=size, **options), options.get("dtype")))
    result = _ops.asarray(made, dtype, device=device)
    if name == "random" and dtype in HALVES:  # rounding to 16 bits can reach 1
        return _ops.minimum(result, np.nextafter(dtype.type(1), dtype.type(0)))
    return result


def _shape_of(caller: str, size: Any, *shapes: Shape) -> Shape:
    """The shape to draw, to which parameters of `shapes` must broadcast."""
    wanted = None if size is None else as_shape(size)
    try:
        common = np.broadcast_shapes(*shapes, wanted or ())
    except ValueError:
        common = None
    if common is None or wanted not in (None, common):
        raise ValueError(
            f"{caller}: parameters must broadcast together and to size, got {list(shapes)} and {size=}"
        )
    return common


def _shifted(
    stream: Stream, name: str, arguments: dict[str, Any], size: Any, dtype: DType, device: Device
) -> Tensor:
    """Draws as a function of their parameters. Those on a GPU go unchecked, to avoid waiting for it."""
    family = _FAMILIES[name]
    given = {key: as_tensor(arguments[key], name) for key in family.parameters}
    if any(value.dtype.kind == "c" for value in given.values()):
        raise TypeError(f"{name}: {' and '.join(given)} must be real, got a complex number")
    shape = _shape_of(name, size, *(as_tensor(value, name).shape for value in arguments.values()))
    spread, least = raw(given[family.parameters[-1]]), raw(given.get("low", 0))
    if not is_gpu_array(spread) and not is_gpu_array(least) and np.any(spread < least):
        raise ValueError(f"{name}: {family.parameters[-1]} must not be below {least}, got {spread}")
    others = {key: on_host(name, key, value) for key, value in arguments.items() if key not in given}
    # The CPU's noise is double precision whatever the dtype, so that tracking does not change the numbers.
    wide = FLOAT64 if device.type == "cpu" else accumulator(dtype)
    noise = _plain(stream, family.noise, others, shape, wide, device)
    parameters = [
        float(arguments[key])
        if isinstance(arguments[key], SCALARS)
        else _ops.asarray(value, wide, device=device)
        for key, value in given.items()
    ]
    return _ops.asarray(family.shift(noise, *parameters), dtype)


@trace_as_one_step
def sample(
    stream: Stream, name: str, arguments: dict[str, Any], size: Any, dtype: DTypeLike, device: DeviceLike
) -> Tensor:
    """Draws from the distribution that NumPy's generator calls `name`."""
    where = destination(name, device, *arguments.values())
    if name in DISCRETE and (dtype is None or as_dtype(dtype).kind in "biu"):
        return _plain(stream, name, arguments, size, np.dtype(dtype or np.int64), where)
    reparameterised = name in _FAMILIES and (where.type != "cpu" or is_tracked(arguments))
    return (_shifted if reparameterised else _plain)(
        stream, name, arguments, size, float_dtype(name, dtype), where
    )


@trace_as_one_step
def integers(
    stream: Stream, low: Any, high: Any, size: Any, dtype: DTypeLike, endpoint: bool, device: DeviceLike
) -> Tensor:
    where = destination("integers", device, low, high)
    drawn = np.int64 if as_dtype(dtype) in FLOATS else dtype
    bounds = {"low": on_host("integers", "low", low), "high": on_host("integers", "high", high)}
    values = call(stream, "integers", **bounds, size=size, dtype=drawn, endpoint=endpoint)
    return _ops.asarray(wrap(np.asarray(values, drawn)), dtype, device=where)


def correlated(
    stream: Stream, mean: Any, cov: Any, size: Any, options: dict[str, Any], device: Device
) -> Tensor:
    """Multivariate normal draws, as a function of `mean` and, through its Cholesky factor, of `cov`."""
    name = "multivariate_normal"
    center, spread = as_tensor(mean, name), as_tensor(cov, name)
    if center.dtype.kind == "c":
        raise TypeError(f"{name}: mean must be real, got {center.dtype}")
    if not is_tracked(spread):
        zero: Array = np.zeros(center.shape)
        deviations = _plain(stream, name, {"mean": zero, "cov": spread, **options}, size, FLOAT64, device)
    elif options["method"] != "cholesky":
        raise TypeError(f"{name}: draws have a gradient with respect to cov only with method='cholesky'")
    elif center.ndim != 1 or spread.shape != center.shape * 2:
        raise ValueError(
            f"{name}: mean and cov must have shapes (n,) and (n, n), got {center.shape} and {spread.shape}"
        )
    else:
        shape = (() if size is None else as_shape(size)) + center.shape
        noise = _plain(stream, "standard_normal", {}, shape, FLOAT64, CPU).to(device)
        deviations = noise @ np.linalg.cholesky(_ops.asarray(spread, FLOAT64, device=device)).T
    return _ops.asarray(center, FLOAT64, device=device) + deviations
