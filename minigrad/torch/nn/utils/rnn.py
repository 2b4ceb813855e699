"""Batches of sequences of different lengths, padded or packed."""

from __future__ import annotations

from typing import Any

from minigrad.nn.utils import rnn as _native
from minigrad.torch._missing import module_getattr
from minigrad.torch.nn._derived import TWINS, with_natives

__all__ = list(_native.__all__)
__getattr__ = module_getattr(__name__)


class PackedSequence(_native.PackedSequence):
    """The native class, whose methods suit either kind of tensor."""

    __slots__ = ()

    @property
    def is_cuda(self) -> Any:
        return self.data.device.type == "cuda"


globals().update({name: with_natives(getattr(_native, name)) for name in __all__ if name.islower()})
TWINS.update({_native.PackedSequence: PackedSequence, PackedSequence: _native.PackedSequence})
