"""The switches of `mg.backends.cuda`, which hold for the whole process."""

from __future__ import annotations

from typing import NamedTuple

from minigrad._base import dispatch


class Switches(NamedTuple):
    cublaslt: bool = True
    allow_tf32: bool = False
    graphs: bool = True


_process = Switches()


def current() -> Switches:
    return _process


def change(**values: bool) -> None:
    global _process
    dispatch.announce_switch()
    _process = _process._replace(**values)
