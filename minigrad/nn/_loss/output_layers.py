"""MXNet's output layers: each returns a prediction, and sends back the gradient of a loss that it implies.

MXNet ignores the gradient that arrives, which defeats loss scaling. Here each term of the hidden loss is
weighted by the mean of the gradient that arrives at the outputs it is made from: one element, or the classes
of one softmax. So `out.sum().backward()` gives MXNet's gradient, a scale carries through, and a sample that
is masked out drops out. Labels get no gradient.
"""

from __future__ import annotations

import math

import numpy as np

from minigrad import _ops
from minigrad._base.arguments import as_real, check_choice
from minigrad._base.casting import cast, widen
from minigrad._base.dtypes import Array, Shape, accumulator
from minigrad._base.warn_once import warn
from minigrad._core.autocast import amp_class
from minigrad._core.op import op
from minigrad._core.operands import as_tensors
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad._ops._exponential import sigmoid
from minigrad.nn._activation.relu_softmax import softmax_op
from minigrad.nn._arguments import as_float
from minigrad.nn._loss.base import check_values
from minigrad.nn._module.module import Module


def _operands(caller: str, data: ArrayLike, label: ArrayLike, least_axes: int) -> tuple[Tensor, Tensor]:
    x, y = as_tensors(caller, data, label)
    if x.ndim < least_axes:
        raise RuntimeError(f"{caller}: expected data with {least_axes} or more axes, got shape {x.shape}")
    return as_float(caller, x), y.detach()


def _one_hot(caller: str, labels: Tensor, classes: int, ignored: ArrayLike = False) -> Tensor:
    """Which class each label names, on a new last axis. As in MXNet, labels may be floats."""
    chosen = labels[..., None] == _ops.arange(classes, device=labels.device)
    message = f"{caller}: a label must be a class from 0 to {classes - 1}, got {{}}"
    return check_values(chosen, labels, ~(chosen.any(-1) | ignored), error=IndexError, message=message)


@op(amp="full", name="softmax_output")
def _softmax_output(x: Array, target: Array, weight: Array, *, out_grad: bool) -> Array:
    return softmax_op(x, axis=1)


@_softmax_output.gradient("x")
def _(g: Array, x: Array, target: Array, weight: Array, out_grad: bool) -> Array:
    g = widen(g) if out_grad or g.size == 0 else widen(g).mean(axis=1, keepdims=True)
    # An ignored row may hold anything.
    p = softmax_op(np.where(weight == 0, 0, widen(x)), axis=1)
    return g * weight * (p - target)


def _softmax_layout(shape: Shape, multi_output: bool, preserve_shape: bool) -> tuple[Shape, list[Shape]]:
    """The data's shape as (rows, classes, positions), and the shapes that its labels may have."""
    if multi_output and preserve_shape:
        raise ValueError("softmax_output: multi_output and preserve_shape name different axes; choose one")
    if multi_output:
        batch, classes, *rest = shape
        positions = math.prod(rest)
        return (batch, classes, positions), [(batch, *rest), (batch, 1, *rest), (batch, positions)]
    split = -1 if preserve_shape else 1
    return (math.prod(shape[:split]), math.prod(shape[split:]), 1), [shape[:split]]


@amp_class("full")
def softmax_output(
    data: ArrayLike,
    label: ArrayLike,
    grad_scale: float = 1.0,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: str = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Tensor:
    """Softmax, with the gradient of its cross entropy against class labels or probabilities like `data`.

    The classes are all axes but the first, axis 1 with `multi_output`, or the last with `preserve_shape`.
    `normalization` divides by 1 ("null"), the rows ("batch") or the labels other than `ignore_label`
    ("valid"). The incoming gradient is averaged over the classes, or multiplies each with `out_grad`.
    """
    caller = "softmax_output"
    check_choice(caller, "normalization", normalization, ("null", "batch", "valid"))
    if not 0 <= as_real(caller, "smooth_alpha", smooth_alpha) <= 1:
        raise ValueError(f"{caller}: smooth_alpha must be between 0 and 1, got {smooth_alpha}")
    x, y = _operands(caller, data, label, 2)
    (rows, classes, positions), label_shapes = _softmax_layout(x.shape, multi_output, preserve_shape)
    scores, soft = widen(x).reshape(rows, classes, positions), y.shape == x.shape
    if soft and (use_ignore or normalization != "null" or smooth_alpha):
        unused = "use_ignore, normalization and smooth_alpha do"
        warn(f"{caller}: as in MXNet, {unused} not apply to probabilities as labels")
    elif multi_output and smooth_alpha:
        warn(f"{caller}: as in MXNet, smooth_alpha does not apply with multi_output")
    if soft:
        target = y.reshape(scores.shape).astype(scores.dtype, copy=False)
        weight = _ops.ones((), scores.dtype, device=x.device)
    elif y.shape in label_shapes:
        y = widen(y).reshape(rows, positions)
        valid = y != ignore_label
        ignored = ~valid & bool(use_ignore)
        target = _one_hot(caller, y, classes, ignored).swapaxes(1, 2).astype(scores.dtype)
        if smooth_alpha and not multi_output:
            alpha = float(smooth_alpha)
            target = target * (1 - alpha) + (1 - target) * (alpha / max(classes - 1, 1))
        count = (
            valid.sum() if normalization == "valid" else positions * (rows if normalization == "batch" else 1)
        )
        weight = (~ignored[:, None] / (count + (count == 0))).astype(scores.dtype)
    else:
        raise ValueError(
            f"{caller}: data {x.shape} needs labels of shape {label_shapes[0]} or probabilities of its own "
            f"shape, got {y.shape}"
        )
    p = _softmax_output.apply(
        scores, target, weight * as_real(caller, "grad_scale", grad_scale), out_grad=bool(out_grad)
    )
    return p.reshape(x.shape).astype(x.dtype, copy=False)


@op(amp="full", name="regression_output")
def _regression_output(x: Array, y: Array, *, kind: str, scale: float) -> Array:
    return sigmoid(x) if kind == "logistic" else x.copy()


@_regression_output.gradient("x")
def _(g: Array, x: Array, y: Array, kind: str, scale: float) -> Array:
    x = widen(x)
    if kind == "logistic":  # sigmoid(x) - y, which would round to 0 for a confident yes
        slope = (1 - y) * sigmoid(x) - y * sigmoid(-x)
    elif kind == "mae":
        slope = np.sign(x - y) - cast(x == y, x.dtype)  # MXNet gives -1 at a tie
    else:
        slope = x - y
    return widen(g) * scale * slope


def _regression(kind: str, data: ArrayLike, label: ArrayLike, grad_scale: float) -> Tensor:
    caller = f"{kind}_regression_output"
    x, y = _operands(caller, data, label, 1)
    if y.shape[:1] != x.shape[:1] or y.size != x.size:
        raise ValueError(f"{caller}: data {x.shape} needs a label for each element, got shape {y.shape}")
    y, scale = (
        y.reshape(x.shape).astype(accumulator(x.dtype)),
        as_real(caller, "grad_scale", grad_scale) / max(math.prod(x.shape[1:]), 1),
    )
    return _regression_output.apply(x, y, kind=kind, scale=scale)


def linear_regression_output(data: ArrayLike, label: ArrayLike, grad_scale: float = 1.0) -> Tensor:
    """`data`, with the gradient of half the squared error, averaged within samples and summed over them."""
    return _regression("linear", data, label, grad_scale)


def logistic_regression_output(data: ArrayLike, label: ArrayLike, grad_scale: float = 1.0) -> Tensor:
    """`sigmoid(data)`, with the gradient of its cross entropy, averaged within samples and summed."""
    return _regression("logistic", data, label, grad_scale)


def mae_regression_output(data: ArrayLike, label: ArrayLike, grad_scale: float = 1.0) -> Tensor:
    """`data`, with the gradient of the absolute error, averaged within samples and summed over them."""
    return _regression("mae", data, label, grad_scale)


@op(amp="full", name="svm_output")
def _svm_output(x: Array, chosen: Array, *, margin: float, scale: float, linear: bool) -> Array:
    return x.copy()


@_svm_output.gradient("x")
def _(g: Array, x: Array, chosen: Array, margin: float, scale: float, linear: bool) -> Array:
    x = widen(x)
    sign = 2 * cast(chosen, x.dtype) - 1
    shortfall = np.maximum(margin - sign * x, 0)
    return widen(g) * -scale * sign * (np.sign(shortfall) if linear else 2 * shortfall)


def svm_output(
    data: ArrayLike,
    label: ArrayLike,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Tensor:
    """`data`, with the gradient of a one-against-the-rest hinge on its last axis, squared unless linear."""
    x, y = _operands("svm_output", data, label, 1)
    if y.shape != x.shape[:-1]:
        raise ValueError(f"svm_output: data {x.shape} needs labels of shape {x.shape[:-1]}, got {y.shape}")
    margin = as_real("svm_output", "margin", margin)
    scale = as_real("svm_output", "regularization_coefficient", regularization_coefficient)
    chosen = _one_hot("svm_output", widen(y), x.shape[-1])
    return _svm_output.apply(x, chosen, margin=margin, scale=scale, linear=bool(use_linear))


class SoftmaxOutput(Module):
    """`softmax_output` as a layer."""

    _shown = (
        *("grad_scale", "ignore_label", "multi_output", "use_ignore"),
        *("preserve_shape", "normalization", "out_grad", "smooth_alpha"),
    )

    def __init__(
        self,
        grad_scale: float = 1.0,
        ignore_label: float = -1,
        multi_output: bool = False,
        use_ignore: bool = False,
        preserve_shape: bool = False,
        normalization: str = "null",
        out_grad: bool = False,
        smooth_alpha: float = 0.0,
    ) -> None:
        self.grad_scale, self.ignore_label, self.use_ignore = grad_scale, ignore_label, use_ignore
        self.multi_output, self.preserve_shape = multi_output, preserve_shape
        self.normalization, self.out_grad, self.smooth_alpha = normalization, out_grad, smooth_alpha

    def forward(self, data: ArrayLike, label: ArrayLike) -> Tensor:
        return softmax_output(data, label, **{name: getattr(self, name) for name in self._shown})


class _RegressionOutput(Module):
    _kind: str
    _shown = ("grad_scale",)

    def __init__(self, grad_scale: float = 1.0) -> None:
        self.grad_scale = grad_scale

    def forward(self, data: ArrayLike, label: ArrayLike) -> Tensor:
        return _regression(self._kind, data, label, self.grad_scale)


class LinearRegressionOutput(_RegressionOutput):
    """`linear_regression_output` as a layer."""

    _kind = "linear"


class LogisticRegressionOutput(_RegressionOutput):
    """`logistic_regression_output` as a layer."""

    _kind = "logistic"


class MAERegressionOutput(_RegressionOutput):
    """`mae_regression_output` as a layer."""

    _kind = "mae"


class SVMOutput(Module):
    """`svm_output` as a layer."""

    _shown = ("margin", "regularization_coefficient", "use_linear")

    def __init__(
        self, margin: float = 1.0, regularization_coefficient: float = 1.0, use_linear: bool = False
    ) -> None:
        self.margin, self.use_linear = margin, use_linear
        self.regularization_coefficient = regularization_coefficient

    def forward(self, data: ArrayLike, label: ArrayLike) -> Tensor:
        return svm_output(data, label, self.margin, self.regularization_coefficient, self.use_linear)
