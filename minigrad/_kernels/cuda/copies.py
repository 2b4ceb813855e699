"""Many arrays copied in one launch, as a model's weights and gradients are. The kernel is in copies.cu."""

from __future__ import annotations

from minigrad._base.channels_last import channels_to_last
from minigrad._base.devices import cupy
from minigrad._base.dtypes import Array
from minigrad._kernels.cuda.launch import BLOCK, Grid, Kernel

_copy_all = Kernel("copies.cu", "copy_all")
_CHUNK = 16 * BLOCK
_JOBS, _ENTRIES = 80, 6  # as many as the struct Jobs holds


def _is_channels_last(x: Array) -> bool | None:
    """None if `x` is dense in neither layout."""
    if x.flags.c_contiguous:
        return False
    return True if x.ndim > 2 and channels_to_last(x).flags.c_contiguous else None


def copy_all(targets: list[Array], sources: list[Array]) -> None:
    jobs = []
    for target, source in zip(targets, sources, strict=True):
        to_last, from_last = _is_channels_last(target), _is_channels_last(source)
        if to_last is None or from_last is None:
            target[...] = source
        elif size := target.size:
            rows = columns = 1
            if to_last != from_last:
                channels, positions = target.shape[1], size // (target.shape[0] * target.shape[1])
                rows, columns = (positions, channels) if to_last else (channels, positions)
            jobs.append((source.data.ptr, target.data.ptr, size, rows, columns))
    likes = cupy().empty(0, sources[0].dtype), cupy().empty(0, targets[0].dtype)
    for start in range(0, len(jobs), _JOBS):
        entries: list[int] = []
        blocks, chosen = 0, jobs[start : start + _JOBS]
        for job in chosen:
            entries += blocks, *job
            blocks += -(-job[2] // _CHUNK)
        entries += [0] * (_JOBS * _ENTRIES - len(entries))
        _copy_all(Grid(blocks, (BLOCK,)), *likes, entries, len(chosen), _CHUNK)
