"""Drawing from a distribution: NumPy's own numbers on the CPU, and the common ones directly on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigrad import _ops
from minigrad._base.devices import CPU, Device, DeviceLike, as_device
from minigrad._base.dtypes import (
    FLOAT32,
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
from minigrad._core.checks import Check
from minigrad._core.operands import SCALARS, as_tensor, common_device, is_tracked, tensors_in
from minigrad._core.tensor import Tensor
from minigrad._ops._shape import as_shape
from minigrad.random._draws import draw_seed, gpu_sampler, sampler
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


def _on_host(caller: str, name: str, value: Any) -> Any:
    """A parameter as NumPy takes it. Fetching one from a GPU waits for it."""
    if is_tracked(value):
        raise TypeError(
            f"{caller}: draws have no gradient with respect to {name}, so this would cut the graph; "
            f"pass {name}.detach()"
        )
    x = as_tensor(value, caller)
    return _ops.asarray(x, FLOAT32 if is_bfloat16(x.dtype) else None, device=CPU)


def draw(stream: Stream, method: str, arguments: dict[str, Any], **options: Any) -> Tensor:
    """NumPy's `method`, on the host. The numbers and arrays among `arguments` are the op's inputs."""
    inputs = {}
    for name, value in arguments.items():
        if isinstance(value, SCALARS):
            inputs[name] = value
        elif value is None or type(value) is str:
            options[name] = value
        else:
            inputs[name] = _on_host(method, name, value)
    return sampler(method).apply(*inputs.values(), stream=stream, names=tuple(inputs), **options)


def as_size(size: Any) -> Shape | None:
    return None if size is None else (size,) if type(size) is int else as_shape(size)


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
        seed, shape = draw_seed.apply(stream=stream), as_size(size) or ()
        made = gpu_sampler(name).apply(seed, shape=shape, dtype=accumulator(dtype), device=device)
    elif name in _TAKE_DTYPE:
        made = draw(stream, name, arguments, size=as_size(size), dtype=accumulator(dtype))
    else:
        made = draw(stream, name, arguments, size=as_size(size))
    result = _ops.asarray(made, dtype, device=device)
    if name == "random" and dtype in HALVES:  # rounding to 16 bits can reach 1
        return _ops.minimum(result, np.nextafter(dtype.type(1), dtype.type(0)))
    return result


def _shape_of(caller: str, size: Any, *shapes: Shape) -> Shape:
    """The shape to draw, to which parameters of `shapes` must broadcast."""
    wanted = as_size(size)
    try:
        common = np.broadcast_shapes(*shapes, wanted or ())
    except ValueError:
        common = None
    if common is None or wanted not in (None, common):
        raise ValueError(
            f"{caller}: parameters must broadcast together and to size, got {list(shapes)} and {size=}"
        )
    return common


@Check
def _check_spread(_: Array, spread: Array, least: Array, *, caller: str, name: str) -> None:
    if np.any(spread < least):
        raise ValueError(f"{caller}: {name} must not be below {least}, got {spread}")


def _shifted(
    stream: Stream, name: str, arguments: dict[str, Any], size: Any, dtype: DType, device: Device
) -> Tensor:
    """Draws as a function of their parameters. Those on a GPU go unchecked, to avoid waiting for it."""
    family = _FAMILIES[name]
    given: dict[str, Any] = {key: as_tensor(arguments[key], name) for key in family.parameters}
    if any(value.dtype.kind == "c" for value in given.values()):
        raise TypeError(f"{name}: {' and '.join(given)} must be real, got a complex number")
    shape = _shape_of(name, size, *(as_tensor(value, name).shape for value in arguments.values()))
    given |= {key: float(arguments[key]) for key in given if isinstance(arguments[key], SCALARS)}
    bounds = {key: given[key] for key in (family.parameters[-1], "low") if key in given}
    if all(x.device is CPU for x in tensors_in(bounds)):
        key = max(bounds, key=lambda key: isinstance(bounds[key], Tensor))
        spread, least, *_ = *bounds.values(), 0
        given[key] = _check_spread(given[key], spread, least, caller=name, name=family.parameters[-1])
    others = {
        key: x if isinstance(x, SCALARS) else _on_host(name, key, x)
        for key, x in arguments.items()
        if key not in given
    }
    # The CPU's noise is double precision whatever the dtype, so that tracking does not change the numbers.
    wide = FLOAT64 if device.type == "cpu" else accumulator(dtype)
    noise = _plain(stream, family.noise, others, shape, wide, device)
    parameters = [x if type(x) is float else _ops.asarray(x, wide, device=device) for x in given.values()]
    return _ops.asarray(family.shift(noise, *parameters), dtype)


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


def integers(
    stream: Stream, low: Any, high: Any, size: Any, dtype: DTypeLike, endpoint: bool, device: DeviceLike
) -> Tensor:
    where = destination("integers", device, low, high)
    drawn = np.int64 if as_dtype(dtype) in FLOATS else dtype
    bounds = {"low": low, "high": high}
    values = draw(stream, "integers", bounds, size=as_size(size), dtype=drawn, endpoint=endpoint)
    return _ops.asarray(values, dtype, device=where)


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
        shape = (as_size(size) or ()) + center.shape
        noise = _plain(stream, "standard_normal", {}, shape, FLOAT64, CPU).to(device)
        deviations = noise @ np.linalg.cholesky(_ops.asarray(spread, FLOAT64, device=device)).T
    return _ops.asarray(center, FLOAT64, device=device) + deviations
