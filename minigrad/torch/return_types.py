"""The classes of results with named parts, such as that of `max`."""

from minigrad.torch._functions.table import RETURN_TYPES

globals().update(RETURN_TYPES)
