"""Kernels for cross entropy."""

from minigrad._base import dispatch
from minigrad._base.dtypes import FLOAT32, FLOAT64, FLOATS, Array, Shape
from minigrad._kernels.cpu.runtime.refusals import empty

for _name in ("softmax_cross_entropy", "softmax_cross_entropy_backward"):
    _cpu, _cuda = (f"minigrad._kernels.{package}.cross_entropy:{_name}" for package in ("cpu.losses", "cuda"))
    dispatch.register(_name, "cpu", _cpu, dtypes=FLOATS, min_size=512, refuses=empty)
    dispatch.register(_name, "cuda", _cuda, dtypes=FLOATS)


def _unpaired(first: Array, counts: Array, shape: Shape | None = None) -> str | None:
    alike = (first.shape if shape is None else shape) == counts.shape and first.dtype == counts.dtype
    return None if alike else "the counts are not one for each loss, in its dtype"


for _name in ("weighted_mean", "weighted_mean_backward"):  # beyond this size, one block would be slow
    _target = f"minigrad._kernels.cuda.means:{_name}"
    dispatch.register(_name, "cuda", _target, dtypes=(FLOAT32, FLOAT64), max_size=1 << 16, refuses=_unpaired)
