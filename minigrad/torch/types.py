"""The names that programs annotate with."""

from minigrad.torch._devices import device
from minigrad.torch._dtypes import dtype

_dtype, _size = dtype, tuple[int, ...] | list[int]
Number = int | float | bool
Device = device | str | int | None
