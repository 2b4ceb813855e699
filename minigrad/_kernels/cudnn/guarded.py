"""The only way into cuDNN. Each kind of call must pass a self-test first, and one that fails falls back.

A family is a module with a `TITLE`, its `KERNELS`, which are named after the references they replace, a
`kind_of(name, settings, *arrays, **options)` and a `verify(self_test, kind)`.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from minigrad._base import dispatch
from minigrad._base.dtypes import Array
from minigrad._base.warn_once import warn_once
from minigrad._kernels.capturing import capture
from minigrad._kernels.cudnn import attention, batch_norm, convolution, local_response, recurrence, settings
from minigrad._kernels.cudnn.library import Failure, Library, find, found
from minigrad._kernels.cudnn.self_test import SelfTest

FAMILIES = {
    name: family
    for family in (attention, convolution, batch_norm, local_response, recurrence)
    for name in family.KERNELS
}


def _warn(subject: str, reason: str) -> None:
    message = (
        f"minigrad is running {subject} without cuDNN: {reason}. Results are right, but may come more "
        "slowly. To do without cuDNN and this warning, set mg.backends.cudnn.enabled = False."
    )
    warn_once(message, RuntimeWarning, subject=f"cuDNN: {subject}")


def _classify(name: str, arrays: tuple[Array, ...], options: dict[str, Any]) -> tuple[int, str, Any]:
    family = FAMILIES[name]
    return arrays[0].device.id, family.TITLE, family.kind_of(name, settings.current(), *arrays, **options)


def _exact_call(name: str, key: Hashable, arrays: tuple[Array, ...], options: dict[str, Any]) -> Hashable:
    shapes = tuple(None if x is None else x.shape for x in arrays)
    return name, key, shapes, tuple(sorted(options.items())), settings.current().workspace_limit


def refusal(name: str, arrays: tuple[Array, ...], options: dict[str, Any]) -> str | None:
    """Why cuDNN must not take this call. The first of each kind on a device waits for its self-test."""
    if isinstance(library := find(), str):
        _warn("on the GPU", library)
        return library
    _, title, kind = key = _classify(name, arrays, options)
    if key not in library.tested:
        library.tested[key] = reason = _self_test_failure(library, name, kind)
        if reason:
            _warn(f"some {title}", reason)
    if library.failures and (reason := library.failures.get(_exact_call(name, key, arrays, options))):
        return reason
    return library.tested[key]


def _self_test_failure(library: Library, name: str, kind: Any) -> str | None:
    try:
        FAMILIES[name].verify(SelfTest(library, FAMILIES[name], kind), kind)
    except Failure as failure:
        return str(failure)
    return None


def run(name: str, *arrays: Array, **options: Any) -> Any:
    library = found()
    _, title, kind = key = _classify(name, arrays, options)
    try:
        return getattr(FAMILIES[name], name)(library, kind, *arrays, **options)
    except Failure as failure:
        if capture.get():  # it may be only the capture that has failed
            raise
        library.failures[_exact_call(name, key, arrays, options)] = reason = str(failure)
    _warn(f"some {title}", reason)
    # The table now finds this call refused, and goes on to the next kernel or to the reference.
    dispatch.choices.clear()
    return dispatch.overridable(dispatch.references[name])(*arrays, **options)
