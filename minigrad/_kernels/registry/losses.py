"""Kernels for cross entropy."""

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOATS
from minigrad._kernels.cpu.runtime.refusals import empty

for _name in ("softmax_cross_entropy", "softmax_cross_entropy_backward"):
    _cpu, _cuda = (f"minigrad._kernels.{package}.cross_entropy:{_name}" for package in ("cpu.losses", "cuda"))
    dispatch.register(_name, "cpu", _cpu, dtypes=FLOATS, min_size=512, refuses=empty)
    dispatch.register(_name, "cuda", _cuda, dtypes=FLOATS)
