"""`Generator`: NumPy's methods, giving tensors."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.devices import DeviceLike, is_array
from minigrad._base.dtypes import DTypeLike
from minigrad._core.op import explain
from minigrad._core.operands import as_tensor, common_device
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._assignment import as_destination, deliver
from minigrad.random._distributions import (
    as_size,
    correlated,
    destination,
    draw,
    float_dtype,
    integers,
    sample,
)
from minigrad.random._streams import Stream, _generator


def _signature(parameters: str) -> inspect.Signature:
    """The signature of a method with `parameters`, such as "loc=0.0 size=None", and those that all take."""
    kind = inspect.Parameter
    listed = [kind("self", kind.POSITIONAL_ONLY)]
    for name, _, default in (parameter.partition("=") for parameter in parameters.split()):
        listed.append(
            kind(
                name, kind.POSITIONAL_OR_KEYWORD, default=ast.literal_eval(default) if default else kind.empty
            )
        )
    for name, value in {"dtype": None, "device": None, "requires_grad": False}.items():
        if f"{name}=" not in parameters:
            listed.append(kind(name, kind.KEYWORD_ONLY, default=value))
    return inspect.Signature(listed)


def _method(name: str, parameters: str, doc: str) -> Callable[..., Tensor]:
    signature = _signature(parameters if "size=" in parameters else f"{parameters} size=None")

    def method(*args: Any, **kwargs: Any) -> Tensor:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        bound.apply_defaults()
        given = bound.arguments
        self, size, dtype, device, requires_grad, out = (
            given.pop(key, None) for key in ("self", "size", "dtype", "device", "requires_grad", "out")
        )
        if out is not None:
            target = as_destination(name, out)
            size, device = target.shape if size is None else size, device or target.device
            dtype = target.dtype if dtype is None else dtype
        result = deliver(name, sample(self._stream, name, given, size, dtype, device), out, "no")
        return _ops.asarray(result, requires_grad=True) if requires_grad else result

    method.__name__, method.__qualname__, method.__doc__ = name, f"Generator.{name}", doc
    vars(method)["__signature__"] = signature
    return method


def _take(x: Tensor, positions: Any, axis: int) -> Tensor:
    return x[(*(slice(None),) * axis, positions)]


def _population(caller: str, a: ArrayLike, axis: int) -> tuple[Tensor, int]:
    x = as_tensor(a, caller)
    return x, np.lib.array_utils.normalize_axis_index(axis, x.ndim, caller)


def _is_count(a: ArrayLike) -> bool:
    """Whether `a` is an integer that stands for `arange(a)`."""
    return (
        not isinstance(a, list | tuple | range) and as_tensor(a).ndim == 0 and as_tensor(a).dtype.kind in "iu"
    )


class Generator:
    """A stream of random tensors. On the CPU it gives the numbers that NumPy's does from the same seed.

    Methods take NumPy's arguments, and `dtype`, `device` and `requires_grad`. Draws are on the device of
    their parameters unless `device` says otherwise. Locations and scales get gradients.
    """

    def __init__(self, bit_generator: Any = None) -> None:
        self._own = Stream(bit_generator)

    @property
    def _stream(self) -> Stream:
        return self._own

    @property
    def bit_generator(self) -> Any:
        """NumPy's bit generator, whose `state` is all the state there is, on any device."""
        return self._stream.bit_generator

    def __repr__(self) -> str:
        return f"Generator({type(self.bit_generator).__name__})"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return Generator, (self.bit_generator,)

    def spawn(self, n_children: int) -> list[Generator]:
        """Generators that are independent of this one and of each other."""
        return [Generator(child) for child in self._stream.spawn(n_children)]

    def bytes(self, length: int) -> bytes:
        """Random bytes."""
        return bytes(self._stream.bytes(length))

    random = _method("random", "size=None dtype=None out=None", "Uniform draws from 0 up to, and without, 1.")
    standard_normal = _method(
        "standard_normal", "size=None dtype=None out=None", "Normal draws of variance 1."
    )
    standard_exponential = _method(
        "standard_exponential", "size=None dtype=None method='zig' out=None", "Exponential draws of mean 1."
    )
    standard_gamma = _method(
        "standard_gamma", "shape size=None dtype=None out=None", "Gamma draws of scale 1."
    )
    standard_cauchy = _method("standard_cauchy", "", "Cauchy draws about 0, of scale 1.")
    standard_t = _method("standard_t", "df", "Student's t draws.")

    uniform = _method("uniform", "low=0.0 high=1.0", "Uniform draws between two bounds.")
    normal = _method("normal", "loc=0.0 scale=1.0", "Normal draws.")
    lognormal = _method("lognormal", "mean=0.0 sigma=1.0", "The exponentials of normal draws.")
    laplace = _method("laplace", "loc=0.0 scale=1.0", "Laplace draws.")
    logistic = _method("logistic", "loc=0.0 scale=1.0", "Logistic draws.")
    gumbel = _method("gumbel", "loc=0.0 scale=1.0", "Gumbel draws.")
    exponential = _method("exponential", "scale=1.0", "Exponential draws of mean `scale`.")
    rayleigh = _method("rayleigh", "scale=1.0", "Rayleigh draws.")
    gamma = _method("gamma", "shape scale=1.0", "Gamma draws.")

    beta = _method("beta", "a b", "Beta draws.")
    chisquare = _method("chisquare", "df", "Chi-square draws.")
    dirichlet = _method("dirichlet", "alpha", "Dirichlet draws, along a new last axis.")
    f = _method("f", "dfnum dfden", "Draws from Fisher's F distribution.")
    noncentral_chisquare = _method("noncentral_chisquare", "df nonc", "Noncentral chi-square draws.")
    noncentral_f = _method("noncentral_f", "dfnum dfden nonc", "Noncentral F draws.")
    pareto = _method("pareto", "a", "Lomax draws, which are Pareto draws moved to start at 0.")
    power = _method("power", "a", "Draws from 0 to 1 with density `a * x**(a - 1)`.")
    triangular = _method("triangular", "left mode right", "Draws whose density is a triangle.")
    vonmises = _method("vonmises", "mu kappa", "Angles about `mu`, with concentration `kappa`.")
    wald = _method("wald", "mean scale", "Inverse Gaussian draws.")
    weibull = _method("weibull", "a", "Weibull draws.")

    binomial = _method("binomial", "n p", "The successes in `n` trials.")
    geometric = _method("geometric", "p", "The trials up to the first success.")
    hypergeometric = _method("hypergeometric", "ngood nbad nsample", "The good items in a sample.")
    logseries = _method("logseries", "p", "Logarithmic series draws.")
    multinomial = _method("multinomial", "n pvals", "How often each outcome occurs in `n` trials.")
    multivariate_hypergeometric = _method(
        "multivariate_hypergeometric", "colors nsample size=None method='marginals'", "Each kind in a sample."
    )
    negative_binomial = _method("negative_binomial", "n p", "The failures before `n` successes.")
    poisson = _method("poisson", "lam=1.0", "Poisson counts.")
    zipf = _method("zipf", "a", "Zipf draws.")

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike = None,
        size: Any = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Integers from `low` up to `high`, or from 0 up to `low`. `endpoint` includes the upper bound."""
        result = integers(self._stream, low, high, size, dtype, endpoint, device)
        return _ops.asarray(result, requires_grad=True) if requires_grad else result

    def multivariate_normal(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """Normal vectors, along a new last axis. `cov` gets gradients with `method="cholesky"`."""
        dtype, where = (
            float_dtype("multivariate_normal", dtype),
            destination("multivariate_normal", device, mean, cov),
        )
        options = {"check_valid": check_valid, "tol": tol, "method": method}
        return _ops.asarray(
            correlated(self._stream, mean, cov, size, options, where), dtype, requires_grad=requires_grad
        )

    def choice(
        self,
        a: ArrayLike,
        size: Any = None,
        replace: bool = True,
        p: ArrayLike = None,
        axis: int = 0,
        shuffle: bool = True,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """A sample of `a` along `axis`, or of `arange(a)`, with probabilities `p`. Gradients reach `a`."""
        where = destination("choice", device, a, p)
        options = {"size": as_size(size), "replace": replace, "shuffle": shuffle}
        if _is_count(a):
            result = draw(self._stream, "choice", {"a": a, "p": p}, **options)
        else:
            x, axis = _population("choice", a, axis)
            result = _take(x, draw(self._stream, "choice", {"p": p}, a=x.shape[axis], **options), axis)
        return _ops.asarray(result, dtype, device=where, requires_grad=requires_grad)

    def permutation(
        self,
        x: ArrayLike,
        axis: int = 0,
        *,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """A copy of `x` in a random order along `axis`, or `arange(x)` in a random order."""
        if _is_count(x):
            result = draw(self._stream, "permutation", {}, x=int(x))
        else:
            values, axis = _population("permutation", x, axis)
            result = _take(values, draw(self._stream, "permutation", {}, x=values.shape[axis]), axis)
        return _ops.asarray(
            result, dtype, device=destination("permutation", device, x), requires_grad=requires_grad
        )

    def permuted(
        self,
        x: ArrayLike,
        *,
        axis: int | None = None,
        out: Any = None,
        dtype: DTypeLike = None,
        device: DeviceLike = None,
        requires_grad: bool = False,
    ) -> Tensor:
        """A copy of `x` with each slice along `axis` in its own random order, or all mixed if None."""
        values = as_tensor(x, "permuted", common_device("permuted", (x, out)))
        positions = np.arange(values.size).reshape(values.shape)
        mixed = values.ravel()[draw(self._stream, "permuted", {"x": positions}, axis=axis)]
        result = deliver("permuted", _ops.asarray(mixed, dtype, device=device), out, "safe")
        return _ops.asarray(result, requires_grad=True) if requires_grad else result

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put a tensor, an array or a list in a random order along `axis`, in place."""
        if isinstance(x, Tensor) or is_array(x):
            target, axis = _population("shuffle", x, axis)
            target[...] = self.permutation(target, axis)
        else:
            try:
                self._stream.shuffle(x, axis)
            except (TypeError, ValueError) as error:
                raise explain(error, "shuffle", ()) from None


class _Global(Generator):
    """The generator behind the module's functions. A copy of one of those must still follow `manual_seed`."""

    def __init__(self) -> None:
        pass

    @property
    def _stream(self) -> Stream:
        return _generator()

    def __reduce__(self) -> str:
        return "GLOBAL"


GLOBAL = _Global()


def default_rng(seed: Any = None) -> Generator:
    """A generator from anything that `numpy.random.default_rng` takes. A `Generator` passes through."""
    return seed if isinstance(seed, Generator) else Generator(seed)
