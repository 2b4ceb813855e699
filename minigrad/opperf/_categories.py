"""Which category an op is timed under."""

from __future__ import annotations

import re

from minigrad.opperf._samples import CATEGORIES

# The first pattern that matches the whole name decides. Without one, the sampler's family does.
_BY_NAME = {
    "convolution": r"F\.conv.*",
    "pooling": r"F\..*pool\dd",
    "attention": r"F\..*attention.*",
    "loss": r"F\.(.*cross_entropy.*|.*_loss|kl_div|cosine_similarity|pairwise_distance)",
    "activation": r"F\.(log_)?softmax",
    "nn_basic": r"F\.spatial_transformer",
    "gemm": r"matmul|einsum.*|v?dot|inner|tensordot|vecdot|matvec|vecmat|outer|kron",
    "elementwise": r"scipy\..*|clip|erf|gammaln|sinc|ldexp|frexp|modf|nan_to_num|isclose|is...inf|divide:out",
    "reduction": r"logsumexp|count_nonzero|cumulative_.*|nan(sum|prod|mean|var|std|(arg)?m..|cum.*)",
    "sorting": r"(arg|lex)?sort.*|(arg)?partition|topk|searchsorted|digitize|unique.*|isin",
    "indexing": r"[gs]etitem.*|nonzero|.*\.at|(tri[lu]|diag)_indices.*",
    "creation": r"(zeros|ones|empty|full)(_like)?|arange|eye|identity|tri|...m?space|indices|meshgrid|vander",
}


def category_of(name: str) -> str:
    named = (category for category, pattern in _BY_NAME.items() if re.fullmatch(pattern, name))
    return next(named, CATEGORIES.get(name, "nn_basic"))
