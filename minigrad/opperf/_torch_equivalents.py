"""For each op, the fastest way to ask PyTorch for the same thing, given minigrad's arguments."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

Equivalent: TypeAlias = Callable[..., Any]

# Where the path from `torch` is not the op's own. None marks a name that means something else there.
_PATHS = {
    "absolute": "abs", "fabs": "abs", "conjugate": "conj_physical", "power": "pow", "rint": "round",
    "equal": "eq", "array_equal": "equal", "gammaln": "lgamma", "invert": "bitwise_not",
    "left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift",
    "max": "amax", "min": "amin", "cumulative_prod": "cumprod", "cumulative_sum": "cumsum",
    "add.reduce": "sum", "minimum.reduce": "amin", "logaddexp.reduce": "logsumexp",
    "multiply.accumulate": "cumprod", "maximum.accumulate": "cummax", "einsum:sublists": "einsum",
    "copy": "clone", "array_split": "tensor_split", "split": "tensor_split", "unstack": "unbind",
    "broadcast_arrays": "broadcast_tensors", "expand_dims": "unsqueeze", "repeat": "repeat_interleave",
    "matrix_transpose": "adjoint", "unique_values": "unique",
    "dot": "matmul", "matvec": "matmul", "vecmat": "matmul", "vecdot": "linalg.vecdot",
    "F.cdist": "cdist", "cross": "linalg.cross", "linalg.outer": "outer", "linalg.trace": "trace",
    **dict.fromkeys(("select", "imag", "indices", "shape", "size")),
}  # fmt: skip
_KEYWORDS = {"axis": "dim", "axes": "dim", "keepdims": "keepdim", "k": "diagonal"}


def equivalent(torch: Any, name: str, device: str) -> Equivalent | None:
    if name in (adapted := _adapted(torch, device)):
        return adapted[name]
    path = _PATHS.get(name, name.replace("F.", "nn.functional.").removeprefix("scipy."))
    try:
        function = None if path is None else operator.attrgetter(path)(torch)
    except AttributeError:
        return None
    if function is None or name.startswith("F."):
        return function
    if name.startswith("optim."):
        hint = "fused" if name[6:] in ("SGD", "Adam", "AdamW", "Adagrad") else "foreach"
        fastest = {} if name == "optim.SparseAdam" else {hint: True}
        return functools.partial(function, **fastest)
    return lambda *args, **kwargs: function(*args, **{_KEYWORDS.get(k, k): v for k, v in kwargs.items()})


@functools.cache
def _adapted(torch: Any, device: str) -> dict[str, Equivalent]:
    return _layers(torch) | _arrays(torch) | _creation(torch, device)


def _layers(torch: Any) -> dict[str, Equivalent]:
    F = torch.nn.functional

    def recurrent(kind: str) -> Equivalent:
        def run(x: Any, hx: Any, params: Any, bidirectional: bool = False, nonlinearity: str = "tanh") -> Any:
            function = getattr(torch, f"rnn_{nonlinearity}" if kind == "rnn" else kind)
            return function(x, hx, params, True, 1, 0.0, True, bidirectional, False)

        return run

    def l2_normalization(x: Any, eps: float = 1e-10, mode: str = "instance") -> Any:
        axes = {"instance": range(1, x.ndim), "channel": [1], "spatial": range(2, x.ndim)}[mode]
        return F.normalize(x, dim=tuple(axes), eps=eps)

    def spatial_transformer(x: Any, loc: Any, size: Any) -> Any:
        grid = F.affine_grid(loc.view(-1, 2, 3), (*x.shape[:2], *size), align_corners=True)
        return F.grid_sample(x, grid, align_corners=True)

    return {
        **{f"F.{kind}": recurrent(kind) for kind in ("rnn", "gru", "lstm")},
        "F.rnn_cell": lambda *a, nonlinearity="tanh": getattr(torch, f"rnn_{nonlinearity}_cell")(*a),
        "F.gru_cell": torch.gru_cell,
        "F.lstm_cell": torch.lstm_cell,
        "F.im2col": lambda x, kernel, stride=1, dilate=1, pad=0: F.unfold(x, kernel, dilate, pad, stride),
        "F.col2im": lambda x, size, kernel, stride=1, dilate=1, pad=0: F.fold(
            x, size, kernel, dilate, pad, stride
        ),
        "F.l2_normalization": l2_normalization,
        "F.spatial_transformer": spatial_transformer,
        "F.probability_cross_entropy": lambda p, *rest, **options: F.nll_loss(p.log(), *rest, **options),
    }


def _creation(torch: Any, device: str) -> dict[str, Equivalent]:
    def placed(function: Equivalent) -> Equivalent:
        return functools.partial(function, device=device)

    def indices(function: Equivalent) -> Equivalent:
        return lambda n, k=0, m=None: function(n, m or n, k, device=device).unbind()

    plain = (
        "zeros",
        "ones",
        "empty",
        "full",
        "arange",
        "eye",
        "linspace",
        "logspace",
        "fft.fftfreq",
        "fft.rfftfreq",
    )
    return {
        **{name: placed(operator.attrgetter(name)(torch)) for name in plain},
        "identity": placed(torch.eye),
        "tril_indices": indices(torch.tril_indices),
        "triu_indices": indices(torch.triu_indices),
    }


def _arrays(torch: Any) -> dict[str, Equivalent]:
    def spread(function: Equivalent) -> Equivalent:
        return lambda x, axis=None, ddof=0, keepdims=False: function(
            x, axis, correction=ddof, keepdim=keepdims
        )

    def quantile(function: Equivalent, scale: float = 1) -> Equivalent:
        return lambda x, q=0.5, axis=None, method="linear", keepdims=False: function(
            x, q / scale, axis, keepdims, interpolation=method
        )

    def assigned(x: Any, index: Any, values: Any) -> Any:
        y = x.clone()
        y[index] = values
        return y

    def pad(x: Any, widths: Any, mode: str = "constant", constant_values: float = 0) -> Any:
        flat = [width for pair in reversed(widths) for width in pair]
        return torch.nn.functional.pad(x[None], flat, mode, constant_values or None)[0]

    def counted(inverse: bool, counts: bool) -> Equivalent:
        return lambda x: torch.unique(x, return_inverse=inverse, return_counts=counts)

    def converted(x: Any, dtype: type) -> Any:
        return x.to(getattr(torch, dtype.__name__), copy=True)

    def each(values: Any) -> Any:
        return (values,) if isinstance(values, int) else values

    return {
        "getitem": operator.getitem,
        "setitem": assigned,
        "add.at": lambda x, index, values: x.index_add(0, index, values),
        "take": lambda x, at, axis: x.index_select(axis, at % x.shape[axis]),
        "take_along_axis": lambda x, at, axis=-1: x.gather(axis, at % x.shape[axis]),
        "put": lambda x, at, values, mode: x.put(at, values),
        "put_along_axis": lambda x, at, values, axis: x.scatter(axis, at % x.shape[axis], values),
        "putmask": lambda x, mask, values: torch.where(mask, values, x),
        "copyto": lambda x, values, casting, mask: torch.where(mask, values, x),
        "place": torch.masked_scatter,
        "extract": lambda mask, x: x.masked_select(mask),
        "compress": lambda mask, x, axis: x.index_select(axis, mask.nonzero()[:, 0]),
        "nonzero": lambda x: x.nonzero(as_tuple=True),
        "flatnonzero": lambda x: x.ravel().nonzero()[:, 0],
        "sort:descending": lambda x, axis: x.sort(axis, True),
        "argsort:descending": lambda x, axis: x.argsort(axis, True),
        "digitize": lambda x, bins: torch.bucketize(x, bins, right=True),
        "unique_counts": counted(False, True),
        "unique_inverse": counted(True, False),
        "transpose": lambda x, axes=None: x.permute(axes or tuple(reversed(range(x.ndim)))),
        "tile": lambda x, reps: x.tile(each(reps)),
        "flip": lambda x, axis: x.flip(each(axis)),
        **dict.fromkeys(("pad", "pad:copies"), pad),
        **dict.fromkeys(("array", "asarray", "astype", "tensor"), converted),
        "meshgrid": lambda *xs: [x.contiguous() for x in torch.meshgrid(*xs, indexing="xy")],
        "tensordot": lambda a, b, axes=2: torch.tensordot(a, b, axes),
        "vdot": lambda a, b: torch.vdot(a.ravel(), b.ravel()),
        "vander": lambda x, n: torch.linalg.vander(x, N=n).flip(-1),
        "histogram": lambda x, bins=10, **options: torch.histogram(x, bins, **options),
        "var": spread(torch.var),
        "std": spread(torch.std),
        # PyTorch's median is the lower of the middle two, and not their mean.
        "median": quantile(torch.quantile),
        "nanmedian": quantile(torch.nanquantile),
        "quantile": quantile(torch.quantile),
        "nanquantile": quantile(torch.nanquantile),
        "percentile": quantile(torch.quantile, 100),
        "nanpercentile": quantile(torch.nanquantile, 100),
    }
