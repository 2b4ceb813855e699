"""Layers and losses, with PyTorch's names, arguments, defaults and state-dict keys."""

from minigrad.nn import _batching, functional, init, utils  # noqa: F401
from minigrad.nn._activation.modules import (
    CELU,
    ELU,
    GELU,
    GLU,
    SELU,
    Hardshrink,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    Mish,
    PReLU,
    ReLU6,
    RReLU,
    Sigmoid,
    SiLU,
    Softplus,
    Softshrink,
    Softsign,
    Tanh,
    Tanhshrink,
    Threshold,
)
from minigrad.nn._activation.relu_softmax import LogSoftmax, ReLU, Softmax, Softmax2d, Softmin
from minigrad.nn._attention.decoder import Transformer, TransformerDecoder, TransformerDecoderLayer
from minigrad.nn._attention.functions import SlidingWindowAttention
from minigrad.nn._attention.multihead import MultiheadAttention
from minigrad.nn._attention.transformer import TransformerEncoder, TransformerEncoderLayer
from minigrad.nn._convolution.convolution import Conv1d, Conv2d, Conv3d
from minigrad.nn._convolution.padding import (
    CircularPad1d,
    CircularPad2d,
    CircularPad3d,
    ConstantPad1d,
    ConstantPad2d,
    ConstantPad3d,
    ReflectionPad1d,
    ReflectionPad2d,
    ReflectionPad3d,
    ReplicationPad1d,
    ReplicationPad2d,
    ReplicationPad3d,
    ZeroPad1d,
    ZeroPad2d,
    ZeroPad3d,
)
from minigrad.nn._convolution.transposed import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from minigrad.nn._convolution.unfolding import Col2Im, Fold, Im2Col, Unfold
from minigrad.nn._dropout import AlphaDropout, Dropout, Dropout1d, Dropout2d, Dropout3d, FeatureAlphaDropout
from minigrad.nn._embedding_bag import EmbeddingBag
from minigrad.nn._lazy import (
    LazyBatchNorm1d,
    LazyBatchNorm2d,
    LazyBatchNorm3d,
    LazyConv1d,
    LazyConv2d,
    LazyConv3d,
    LazyConvTranspose1d,
    LazyConvTranspose2d,
    LazyConvTranspose3d,
    LazyInstanceNorm1d,
    LazyInstanceNorm2d,
    LazyInstanceNorm3d,
    LazyLinear,
)
from minigrad.nn._linear.bilinear import Bilinear
from minigrad.nn._linear.embedding import Embedding
from minigrad.nn._linear.linear import Flatten, Identity, Linear, Unflatten
from minigrad.nn._loss.adaptive_softmax import AdaptiveLogSoftmaxWithLoss
from minigrad.nn._loss.cross_entropy import CrossEntropyLoss, NLLLoss, ProbabilityCrossEntropyLoss
from minigrad.nn._loss.ctc import CTCLoss
from minigrad.nn._loss.distance import (
    CosineEmbeddingLoss,
    CosineSimilarity,
    MarginRankingLoss,
    PairwiseDistance,
    TripletMarginLoss,
)
from minigrad.nn._loss.elementwise import (
    BCELoss,
    BCEWithLogitsLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    SmoothL1Loss,
)
from minigrad.nn._loss.likelihood import GaussianNLLLoss, PoissonNLLLoss
from minigrad.nn._loss.margin import (
    HingeEmbeddingLoss,
    MultiLabelMarginLoss,
    MultiLabelSoftMarginLoss,
    MultiMarginLoss,
    SoftMarginLoss,
    TripletMarginWithDistanceLoss,
)
from minigrad.nn._loss.output_layers import (
    LinearRegressionOutput,
    LogisticRegressionOutput,
    MAERegressionOutput,
    SoftmaxOutput,
    SVMOutput,
)
from minigrad.nn._module.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from minigrad.nn._module.module import Module
from minigrad.nn._module.parameter import Parameter
from minigrad.nn._module.stateless import functional_call
from minigrad.nn._normalization import activated as _activated  # noqa: F401  (registers its fusion)
from minigrad.nn._normalization.batch_norm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from minigrad.nn._normalization.l2_normalization import L2Normalization
from minigrad.nn._normalization.per_sample import GroupNorm, LayerNorm, LocalResponseNorm, RMSNorm
from minigrad.nn._pooling.adaptive import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
)
from minigrad.nn._pooling.fractional import FractionalMaxPool2d, FractionalMaxPool3d
from minigrad.nn._pooling.pooling import AvgPool1d, AvgPool2d, AvgPool3d, MaxPool1d, MaxPool2d, MaxPool3d
from minigrad.nn._pooling.power import LPPool1d, LPPool2d, LPPool3d
from minigrad.nn._pooling.unpooling import MaxUnpool1d, MaxUnpool2d, MaxUnpool3d
from minigrad.nn._recurrent.modules import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from minigrad.nn._resampling.correlation import Correlation
from minigrad.nn._resampling.grid_sample import AffineGrid, GridSample, SpatialTransformer
from minigrad.nn._resampling.interpolate import Upsample, UpsamplingBilinear2d, UpsamplingNearest2d
from minigrad.nn._resampling.shuffle import ChannelShuffle, PixelShuffle, PixelUnshuffle

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "GRU", "LSTM", "RNN", "SELU", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d", "AdaptiveLogSoftmaxWithLoss", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AffineGrid", "AlphaDropout", "AvgPool1d", "AvgPool2d", "AvgPool3d", "BCELoss",
    "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Bilinear", "CTCLoss", "ChannelShuffle",
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "Col2Im", "ConstantPad1d", "ConstantPad2d",
    "ConstantPad3d", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
    "Correlation", "CosineEmbeddingLoss", "CosineSimilarity", "CrossEntropyLoss", "Dropout", "Dropout1d",
    "Dropout2d", "Dropout3d", "Embedding", "EmbeddingBag", "FeatureAlphaDropout", "Flatten", "Fold",
    "FractionalMaxPool2d", "FractionalMaxPool3d", "GRUCell", "GaussianNLLLoss", "GridSample", "GroupNorm",
    "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "HingeEmbeddingLoss", "HuberLoss", "Identity",
    "Im2Col", "InstanceNorm1d", "InstanceNorm2d", "InstanceNorm3d", "KLDivLoss", "L1Loss", "L2Normalization",
    "LPPool1d", "LPPool2d", "LPPool3d", "LSTMCell", "LayerNorm", "LazyBatchNorm1d", "LazyBatchNorm2d",
    "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d", "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d",
    "LazyConvTranspose3d", "LazyInstanceNorm1d", "LazyInstanceNorm2d", "LazyInstanceNorm3d", "LazyLinear",
    "LeakyReLU", "Linear", "LinearRegressionOutput", "LocalResponseNorm", "LogSigmoid", "LogSoftmax",
    "LogisticRegressionOutput", "MAERegressionOutput", "MSELoss", "MarginRankingLoss", "MaxPool1d",
    "MaxPool2d", "MaxPool3d", "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d", "Mish", "Module", "ModuleDict",
    "ModuleList", "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "MultiheadAttention",
    "NLLLoss", "PReLU", "PairwiseDistance", "Parameter", "ParameterDict", "ParameterList", "PixelShuffle",
    "PixelUnshuffle", "PoissonNLLLoss", "ProbabilityCrossEntropyLoss", "RMSNorm", "RNNCell", "RReLU", "ReLU",
    "ReLU6", "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d",
    "ReplicationPad3d", "SVMOutput", "Sequential", "SiLU", "Sigmoid", "SlidingWindowAttention",
    "SmoothL1Loss", "SoftMarginLoss", "Softmax", "Softmax2d", "SoftmaxOutput", "Softmin", "Softplus",
    "Softshrink", "Softsign", "SpatialTransformer", "Tanh", "Tanhshrink", "Threshold", "Transformer",
    "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder", "TransformerEncoderLayer",
    "TripletMarginLoss", "TripletMarginWithDistanceLoss", "Unflatten", "Unfold", "Upsample",
    "UpsamplingBilinear2d", "UpsamplingNearest2d", "ZeroPad1d", "ZeroPad2d", "ZeroPad3d", "functional",
    "functional_call", "init", "utils",
]  # fmt: skip
