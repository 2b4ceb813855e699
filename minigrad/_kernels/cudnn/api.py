"""The part of cuDNN's C interface that minigrad uses. The tests hold all of it to cuDNN's headers."""

from __future__ import annotations

import ctypes
import re
from typing import Any

from minigrad._kernels import nvidia

# Constants, without the prefix CUDNN_.
STATUS_SUCCESS = 0
DATA_FLOAT, DATA_DOUBLE, DATA_HALF, DATA_BFLOAT16 = 0, 1, 2, 9
DEFAULT_MATH, TENSOR_OP_MATH, FMA_MATH = 0, 1, 3
TENSOR_NCHW, TENSOR_NHWC = 0, 1
CROSS_CORRELATION = 1
CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM = 0, 1
CONVOLUTION_FWD_ALGO_GEMM = 2
CONVOLUTION_BWD_DATA_ALGO_0, CONVOLUTION_BWD_DATA_ALGO_1 = 0, 1
CONVOLUTION_BWD_FILTER_ALGO_0, CONVOLUTION_BWD_FILTER_ALGO_1, CONVOLUTION_BWD_FILTER_ALGO_3 = 0, 1, 3
BATCHNORM_SPATIAL = 1
LRN_CROSS_CHANNEL_DIM1 = 0
LRN_MAX_N, LRN_MIN_K, LRN_MIN_BETA = 16, 1e-5, 0.01
RNN_RELU, RNN_TANH, LSTM, GRU = 0, 1, 2, 3
RNN_ALGO_STANDARD, RNN_DOUBLE_BIAS, UNIDIRECTIONAL, LINEAR_INPUT = 0, 2, 0, 0
RNN_DATA_LAYOUT_SEQ_MAJOR_PACKED, RNN_PADDED_IO_DISABLED = 1, 0
FWD_MODE_INFERENCE, FWD_MODE_TRAINING = 0, 1
WGRAD_MODE_ADD = 0


class AlgoPerf(ctypes.Structure):
    """The three `cudnnConvolution*AlgoPerf_t`, which are laid out alike."""

    _fields_ = (
        ("algo", ctypes.c_int),
        ("status", ctypes.c_int),
        ("time", ctypes.c_float),
        ("memory", ctypes.c_size_t),
        ("determinism", ctypes.c_int),
        ("mathType", ctypes.c_int),
        ("reserved", ctypes.c_int * 3),
    )


_RANKING = "requestedAlgoCount:int returnedAlgoCount:out_int perfResults:out_ranking"
_WORKSPACE = "algo:int workSpace workSpaceSizeInBytes:size"
_RNN_SPACES = "workSpaceSize:size workSpace reserveSpaceSize:size reserveSpace"

# Calls that `cupy.cuda.cudnn` has too, under its names and with its arguments.
SHARED = {
    "create": "handle:out",
    "destroy": "handle",
    "setStream": "handle streamId",
    "createTensorDescriptor": "tensorDesc:out",
    "destroyTensorDescriptor": "tensorDesc",
    "setTensorNdDescriptor": "tensorDesc dataType:int nbDims:int dimA strideA",
    "createFilterDescriptor": "filterDesc:out",
    "destroyFilterDescriptor": "filterDesc",
    "setFilterNdDescriptor_v4": "filterDesc dataType:int format:int nbDims:int filterDimA",
    "createConvolutionDescriptor": "convDesc:out",
    "destroyConvolutionDescriptor": "convDesc",
    "setConvolutionNdDescriptor_v3": (
        "convDesc arrayLength:int padA filterStrideA dilationA mode:int computeType:int"
    ),
    "setConvolutionGroupCount": "convDesc groupCount:int",
    "setConvolutionMathType": "convDesc mathType:int",
    "getConvolutionForwardAlgorithm_v7": f"handle srcDesc filterDesc convDesc destDesc {_RANKING}",
    "getConvolutionBackwardDataAlgorithm_v7": f"handle filterDesc diffDesc convDesc gradDesc {_RANKING}",
    "getConvolutionBackwardFilterAlgorithm_v7": f"handle srcDesc diffDesc convDesc gradDesc {_RANKING}",
    "getConvolutionForwardWorkspaceSize": "handle xDesc wDesc convDesc yDesc algo:int sizeInBytes:out_size",
    "getConvolutionBackwardDataWorkspaceSize": (
        "handle wDesc dyDesc convDesc dxDesc algo:int sizeInBytes:out_size"
    ),
    "getConvolutionBackwardFilterWorkspaceSize": (
        "handle xDesc dyDesc convDesc gradDesc algo:int sizeInBytes:out_size"
    ),
    "convolutionForward": f"handle alpha xDesc x wDesc w convDesc {_WORKSPACE} beta yDesc y",
    "convolutionBackwardData_v3": f"handle alpha wDesc w dyDesc dy convDesc {_WORKSPACE} beta dxDesc dx",
    "convolutionBackwardFilter_v3": f"handle alpha xDesc x dyDesc dy convDesc {_WORKSPACE} beta dwDesc dw",
    "batchNormalizationForwardTraining": (
        "handle mode:int alpha beta xDesc x yDesc y bnScaleBiasMeanVarDesc bnScale bnBias "
        "exponentialAverageFactor:double resultRunningMean resultRunningVariance epsilon:double "
        "resultSaveMean resultSaveInvVariance"
    ),
    "batchNormalizationForwardInference": (
        "handle mode:int alpha beta xDesc x yDesc y bnScaleBiasMeanVarDesc bnScale bnBias "
        "estimatedMean estimatedVariance epsilon:double"
    ),
    "batchNormalizationBackward": (
        "handle mode:int alphaDataDiff betaDataDiff alphaParamDiff betaParamDiff xDesc x dyDesc dy dxDesc dx "
        "dBnScaleBiasDesc bnScale dBnScaleResult dBnBiasResult epsilon:double savedMean savedInvVariance"
    ),
    "createDropoutDescriptor": "dropoutDesc:out",
    "destroyDropoutDescriptor": "dropoutDesc",
    "setDropoutDescriptor": "dropoutDesc handle dropout:float states stateSizeInBytes:size seed:uint64",
    "createRNNDescriptor": "rnnDesc:out",
    "destroyRNNDescriptor": "rnnDesc",
    "createRNNDataDescriptor": "rnnDataDesc:out",
    "destroyRNNDataDescriptor": "rnnDataDesc",
    "setRNNDataDescriptor": (
        "rnnDataDesc dataType:int layout:int maxSeqLength:int batchSize:int vectorSize:int seqLengthArray "
        "paddingFill"
    ),
}

# Calls that CuPy never had.
OURS_ONLY = {
    "createLRNDescriptor": "normDesc:out",
    "destroyLRNDescriptor": "lrnDesc",
    "setLRNDescriptor": "normDesc lrnN:uint lrnAlpha:double lrnBeta:double lrnK:double",
    "LRNCrossChannelForward": "handle normDesc lrnMode:int alpha xDesc x beta yDesc y",
    "LRNCrossChannelBackward": "handle normDesc lrnMode:int alpha yDesc y dyDesc dy xDesc x beta dxDesc dx",
    "setRNNDescriptor_v8": (
        "rnnDesc algo:int cellMode:int biasMode:int dirMode:int inputMode:int dataType:int mathPrec:int "
        "mathType:int inputSize:int hiddenSize:int projSize:int numLayers:int dropoutDesc auxFlags:uint"
    ),
    "getRNNWeightSpaceSize": "handle rnnDesc weightSpaceSize:out_size",
    "getRNNWeightParams": (
        "handle rnnDesc pseudoLayer:int weightSpaceSize:size weightSpace linLayerID:int "
        "mDesc mAddr:out bDesc bAddr:out"
    ),
    "getRNNTempSpaceSizes": (
        "handle rnnDesc fwdMode:int xDesc workSpaceSize:out_size reserveSpaceSize:out_size"
    ),
    "RNNForward": (
        "handle rnnDesc fwdMode:int devSeqLengths xDesc x yDesc y hDesc hx hy cDesc cx cy "
        f"weightSpaceSize:size weightSpace {_RNN_SPACES}"
    ),
    "RNNBackwardData_v8": (
        "handle rnnDesc devSeqLengths yDesc y dy xDesc dx hDesc hx dhy dhx cDesc cx dcy dcx "
        f"weightSpaceSize:size weightSpace {_RNN_SPACES}"
    ),
    "RNNBackwardWeights_v8": (
        "handle rnnDesc addGrad:int devSeqLengths xDesc x hDesc hx yDesc y "
        f"weightSpaceSize:size dweightSpace {_RNN_SPACES}"
    ),
}

# Those calls return a status, and these do not.
OTHER_RESULTS: dict[str, tuple[Any, str]] = {
    "getVersion": (ctypes.c_size_t, ""),
    "getErrorString": (ctypes.c_char_p, "status:int"),
    "getLastErrorString": (None, "message max_size:size"),
}
PROTOTYPES = {name: (ctypes.c_int, text) for name, text in (SHARED | OURS_ONLY).items()} | OTHER_RESULTS


def symbol(name: str) -> str:
    """The C function behind a call. CuPy's names keep two suffixes that cuDNN has since dropped."""
    return "cudnn" + name[0].upper() + re.sub(r"_v[34]$", "", name[1:])


def parameters(name: str) -> dict[str, Any]:
    """The ctypes type of each of a call's parameters, in order."""
    return nvidia.parse(PROTOTYPES[name][1], out_ranking=ctypes.POINTER(AlgoPerf))
