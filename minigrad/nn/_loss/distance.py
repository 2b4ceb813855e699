"""How near vectors are to each other, and the losses that rank them by it."""

from __future__ import annotations

from minigrad import _ops
from minigrad._base.arguments import as_axis, as_real
from minigrad._core.autocast import amp_class
from minigrad._core.plans import per_signature
from minigrad._core.tensor import ArrayLike, Tensor
from minigrad.linalg import vector_norm
from minigrad.nn._arguments import widened
from minigrad.nn._loss.base import Loss, check_paired, check_values, common_shape, reduce
from minigrad.nn._loss.distance_ops import cosine, euclidean
from minigrad.nn._loss.elementwise_ops import penalize
from minigrad.nn._module.module import Module


def _cosine(caller: str, x1: Tensor, x2: Tensor, dim: int, eps: float = 1e-8) -> Tensor:
    shape = common_shape(caller, x1, x2) or (1,)
    axis = as_axis(caller, "dim", dim, len(shape))

    def aligned(x: Tensor) -> Tensor:
        # Broadcasting along the vectors changes their length. Along other axes it can wait.
        own = (1,) * (len(shape) - x.ndim) + x.shape
        own = (*own[:axis], shape[axis], *own[axis + 1 :])
        return x if x.shape == own else _ops.broadcast_to(x, own)

    return cosine.apply(aligned(x1), aligned(x2), axis=axis, eps=eps)


@per_signature
@amp_class("full")
def cosine_similarity(x1: ArrayLike, x2: ArrayLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine between vectors along `dim`, their lengths at least `eps`. A zero vector has gradient 0."""
    if not as_real("cosine_similarity", "eps", eps) >= 0:
        raise RuntimeError(f"cosine_similarity: eps must be at least 0, got {eps}")
    (a, b), dtype = widened("cosine_similarity", x1, x2)
    return _cosine("cosine_similarity", a, b, dim, float(eps)).astype(dtype, copy=False)


def _distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool = False) -> Tensor:
    if p == 2 and x1.ndim and x1.size and x2.size:
        lengths = euclidean.apply(x1, x2, eps=eps)
        return lengths[..., None] if keepdim else lengths
    gap = x1 - x2 + eps
    return vector_norm(gap, axis=-1 if gap.ndim else None, keepdims=keepdim, ord=p)


@per_signature
@amp_class("full")
def pairwise_distance(
    x1: ArrayLike, x2: ArrayLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    (a, b), dtype = widened("pairwise_distance", x1, x2)
    common_shape("pairwise_distance", a, b)
    p, eps = as_real("pairwise_distance", "p", p), as_real("pairwise_distance", "eps", eps)
    return _distance(a, b, p, eps, keepdim).astype(dtype, copy=False)


def _hinge(x: Tensor) -> Tensor:
    """`max(x, 0)` with slope 1 at 0, so that tied scores are pushed apart even without a margin."""
    return _ops.asarray(_ops.where(x < 0, 0, x))


@per_signature
@amp_class("full")
def margin_ranking_loss(
    input1: ArrayLike, input2: ArrayLike, target: ArrayLike, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`: `target` is 1 where `input1` should win, else -1."""
    caller = "margin_ranking_loss"
    (a, b, sign), dtype = widened(caller, input1, input2, target)
    check_paired(caller, a, b, sign)
    return penalize(caller, "hinge", as_real(caller, "margin", margin), a - b, sign, reduction, dtype)


def _check_margin(caller: str, margin: float) -> None:
    if not as_real(caller, "margin", margin) > 0:
        raise ValueError(f"{caller}: margin must be greater than 0, got {margin}")


@per_signature
@amp_class("full")
def triplet_margin_loss(
    anchor: ArrayLike,
    positive: ArrayLike,
    negative: ArrayLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """How far `positive` is from being nearer to `anchor` than `negative` is, by `margin`.

    With `swap`, the negative's distance is to the nearer of the other two.
    """
    caller = "triplet_margin_loss"
    _check_margin(caller, margin)
    p, eps = as_real(caller, "p", p), as_real(caller, "eps", eps)
    (a, near, far), dtype = widened(caller, anchor, positive, negative)
    if not a.ndim == near.ndim == far.ndim:
        raise RuntimeError(
            f"{caller}: expected inputs with equally many axes, got {a.shape}, {near.shape} and {far.shape}"
        )
    common_shape(caller, a, near, far)

    apart = _distance(a, far, p, eps)
    if swap:
        apart = _ops.minimum(apart, _distance(near, far, p, eps))
    return reduce(caller, _hinge(_distance(a, near, p, eps) - apart + float(margin)), reduction, dtype)


@per_signature
@amp_class("full")
def cosine_embedding_loss(
    input1: ArrayLike, input2: ArrayLike, target: ArrayLike, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cos` for the pairs whose `target` is 1, and `max(0, cos - margin)` for those where it is -1."""
    caller = "cosine_embedding_loss"
    (a, b, sign), dtype = widened(caller, input1, input2, target)
    if sign.ndim > 1 or not a.ndim == b.ndim == sign.ndim + 1:
        raise RuntimeError(
            f"{caller}: expected inputs (N, D) with target (N,), or inputs (D,) with target (), "
            f"got {a.shape} and {b.shape} with {sign.shape}"
        )
    message = f"{caller}: a target is 1 or -1, got {{}}"
    sign = check_values(sign, sign, abs(sign) != 1, error=ValueError, message=message)
    cos = _cosine(caller, a, b, -1)
    check_paired(caller, cos, sign)
    margin = as_real(caller, "margin", margin)
    return reduce(caller, _ops.where(sign == 1, 1 - cos, _hinge(cos - margin)), reduction, dtype)


class CosineSimilarity(Module):
    """`cosine_similarity` as a module."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: ArrayLike, x2: ArrayLike) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """`pairwise_distance` as a module."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: ArrayLike, x2: ArrayLike) -> Tensor:
        return pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)


class _MarginLoss(Loss):
    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.margin = margin


class MarginRankingLoss(_MarginLoss):
    """`margin_ranking_loss` as a module."""

    def forward(self, input1: ArrayLike, input2: ArrayLike, target: ArrayLike) -> Tensor:
        return margin_ranking_loss(input1, input2, target, self.margin, reduction=self.reduction)


class CosineEmbeddingLoss(_MarginLoss):
    """`cosine_embedding_loss` as a module."""

    def forward(self, input1: ArrayLike, input2: ArrayLike, target: ArrayLike) -> Tensor:
        return cosine_embedding_loss(input1, input2, target, self.margin, reduction=self.reduction)


class TripletMarginLoss(_MarginLoss):
    """`triplet_margin_loss` as a module."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        _check_margin(type(self).__name__, margin)
        super().__init__(margin, reduction=reduction)
        self.p, self.eps, self.swap = p, eps, swap

    def forward(self, anchor: ArrayLike, positive: ArrayLike, negative: ArrayLike) -> Tensor:
        return triplet_margin_loss(
            anchor, positive, negative, self.margin, self.p, self.eps, self.swap, reduction=self.reduction
        )
