"""Registers the rules by which `vmap` applies each family's ops to a batch."""

from minigrad.nn._activation import batching as _activation  # noqa: F401
from minigrad.nn._attention import batching as _attention  # noqa: F401
from minigrad.nn._convolution import batching as _convolution  # noqa: F401
from minigrad.nn._linear import batching as _linear  # noqa: F401
from minigrad.nn._loss import batching as _loss  # noqa: F401
from minigrad.nn._normalization import batching as _normalization  # noqa: F401
from minigrad.nn._pooling import batching as _pooling  # noqa: F401
from minigrad.nn._recurrent import batching as _recurrent  # noqa: F401
from minigrad.nn._resampling import batching as _resampling  # noqa: F401
