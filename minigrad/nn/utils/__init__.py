"""Gradient clipping, weight and spectral norm, packed sequences, quantization, and other tools."""

from minigrad.nn._linear.quantized import quantize
from minigrad.nn._module.parameter import skip_init
from minigrad.nn.utils import parametrizations, parametrize, rnn
from minigrad.nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from minigrad.nn.utils._norm_hooks import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from minigrad.nn.utils._vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "parametrizations", "parametrize",
    "quantize", "remove_spectral_norm", "remove_weight_norm", "rnn", "skip_init", "spectral_norm",
    "vector_to_parameters", "weight_norm",
]  # fmt: skip
