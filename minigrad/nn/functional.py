"""The layers and losses as functions."""

from minigrad.nn._activation.gumbel import gumbel_softmax
from minigrad.nn._activation.piecewise import (
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    prelu,
    relu6,
    rrelu,
    softshrink,
    threshold,
)
from minigrad.nn._activation.relu_softmax import log_softmax, relu, softmax, softmin
from minigrad.nn._activation.smooth import (
    celu,
    elu,
    gelu,
    glu,
    logsigmoid,
    mish,
    selu,
    sigmoid,
    silu,
    softplus,
    softsign,
    tanh,
    tanhshrink,
)
from minigrad.nn._attention.functions import scaled_dot_product_attention, sliding_window_attention
from minigrad.nn._attention.multihead import multi_head_attention_forward
from minigrad.nn._convolution.convolution import conv1d, conv2d, conv3d
from minigrad.nn._convolution.padding import pad
from minigrad.nn._convolution.transposed import conv_transpose1d, conv_transpose2d, conv_transpose3d
from minigrad.nn._convolution.unfolding import col2im, fold, im2col, unfold
from minigrad.nn._dropout import (
    alpha_dropout,
    dropout,
    dropout1d,
    dropout2d,
    dropout3d,
    feature_alpha_dropout,
)
from minigrad.nn._embedding_bag import embedding_bag
from minigrad.nn._linear.bilinear import bilinear
from minigrad.nn._linear.embedding import embedding, one_hot
from minigrad.nn._linear.linear import linear
from minigrad.nn._loss.all_pairs import cdist, pdist
from minigrad.nn._loss.cross_entropy import cross_entropy, nll_loss, probability_cross_entropy
from minigrad.nn._loss.ctc import ctc_loss
from minigrad.nn._loss.distance import (
    cosine_embedding_loss,
    cosine_similarity,
    margin_ranking_loss,
    pairwise_distance,
    triplet_margin_loss,
)
from minigrad.nn._loss.elementwise import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from minigrad.nn._loss.likelihood import gaussian_nll_loss, poisson_nll_loss
from minigrad.nn._loss.margin import (
    hinge_embedding_loss,
    multi_margin_loss,
    multilabel_margin_loss,
    multilabel_soft_margin_loss,
    soft_margin_loss,
    triplet_margin_with_distance_loss,
)
from minigrad.nn._loss.output_layers import (
    linear_regression_output,
    logistic_regression_output,
    mae_regression_output,
    softmax_output,
    svm_output,
)
from minigrad.nn._normalization.batch_norm import batch_norm, instance_norm
from minigrad.nn._normalization.l2_normalization import l2_normalization
from minigrad.nn._normalization.per_sample import (
    group_norm,
    layer_norm,
    local_response_norm,
    normalize,
    rms_norm,
)
from minigrad.nn._pooling.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from minigrad.nn._pooling.fractional import fractional_max_pool2d, fractional_max_pool3d
from minigrad.nn._pooling.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from minigrad.nn._pooling.power import lp_pool1d, lp_pool2d, lp_pool3d
from minigrad.nn._pooling.unpooling import max_unpool1d, max_unpool2d, max_unpool3d
from minigrad.nn._recurrent.functions import gru, gru_cell, lstm, lstm_cell, rnn, rnn_cell
from minigrad.nn._resampling.correlation import correlation
from minigrad.nn._resampling.grid_sample import affine_grid, grid_sample, spatial_transformer
from minigrad.nn._resampling.interpolate import interpolate
from minigrad.nn._resampling.shuffle import channel_shuffle, pixel_shuffle, pixel_unshuffle

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "affine_grid", "alpha_dropout", "avg_pool1d", "avg_pool2d",
    "avg_pool3d", "batch_norm", "bilinear", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "cdist", "celu", "channel_shuffle", "col2im", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "correlation", "cosine_embedding_loss", "cosine_similarity",
    "cross_entropy", "ctc_loss", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu", "embedding",
    "embedding_bag", "feature_alpha_dropout", "fold", "fractional_max_pool2d", "fractional_max_pool3d",
    "gaussian_nll_loss", "gelu", "glu", "grid_sample", "group_norm", "gru", "gru_cell", "gumbel_softmax",
    "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "hinge_embedding_loss", "huber_loss", "im2col",
    "instance_norm", "interpolate", "kl_div", "l1_loss", "l2_normalization", "layer_norm", "leaky_relu",
    "linear", "linear_regression_output", "local_response_norm", "log_softmax", "logistic_regression_output",
    "logsigmoid", "lp_pool1d", "lp_pool2d", "lp_pool3d", "lstm", "lstm_cell", "mae_regression_output",
    "margin_ranking_loss", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d",
    "max_unpool3d", "mish", "mse_loss", "multi_head_attention_forward", "multi_margin_loss",
    "multilabel_margin_loss", "multilabel_soft_margin_loss", "nll_loss", "normalize", "one_hot", "pad",
    "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle", "poisson_nll_loss", "prelu",
    "probability_cross_entropy", "relu", "relu6", "rms_norm", "rnn", "rnn_cell", "rrelu",
    "scaled_dot_product_attention", "selu", "sigmoid", "silu", "sliding_window_attention", "smooth_l1_loss",
    "soft_margin_loss", "softmax", "softmax_output", "softmin", "softplus", "softshrink", "softsign",
    "spatial_transformer", "svm_output", "tanh", "tanhshrink", "threshold", "triplet_margin_loss",
    "triplet_margin_with_distance_loss", "unfold",
]  # fmt: skip
