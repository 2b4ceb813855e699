"""A stand-in for libcudnn, called through ctypes as the real one is, on an emulated device's memory.

It follows our own reading of cuDNN's manual. So it tests the code around cuDNN, such as layouts, caching and
falling back, and says nothing about what cuDNN itself computes.
"""

import contextlib
from unittest import mock

from minigrad import backends
from minigrad._base import dispatch
from minigrad._kernels.cudnn import frontend as _frontend
from minigrad._kernels.cudnn import library as _library  # this package has modules of both names
from minigrad._kernels.cudnn.binding import Binding
from tests.emulator.cudnn.library import StandIn

__all__ = ["StandIn", "standing_in"]


@contextlib.contextmanager
def standing_in():
    """cuDNN switched on, with a new stand-in as the library and its frontend."""
    stand_in = StandIn()
    dispatch.choices.clear()  # or calls that the last one took would skip this one's self-tests
    found = _library.Library(Binding(stand_in), _library.OUR_BINDING)
    with (
        mock.patch.object(_library, "_search", lambda: found),
        mock.patch.object(_frontend, "load", lambda: stand_in.frontend),
        backends.cudnn.flags(enabled=True),
    ):
        yield stand_in
