"""Runs the probes on one device, with every kernel's result compared with its reference's."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.devices import activate, as_device
from minigrad._base.dtypes import DType
from minigrad._doctor.probes import PROBES, Inputs, Probe
from minigrad.backends import cudnn


class Entry(NamedTuple):
    """A kernel in the table."""

    name: str
    target: str

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def family(self) -> str:
        return (
            self.module.removeprefix("minigrad.")
            .removeprefix("_kernels.")
            .removesuffix(".entries")
            .removesuffix("._kernels")
        )


@dataclass
class Findings:
    ran: set[Entry] = field(default_factory=set)
    failed: dict[Entry, str] = field(default_factory=dict)
    # Failures that cannot be traced to a kernel.
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def registered(device: str) -> dict[Entry, dispatch.Override]:
    kinds = as_device(device).type, "sparse"
    return {
        Entry(name, o.target): o
        for name, listed in dispatch.table.items()
        for o in listed
        if o.device in kinds
    }


def check(device: str, dtypes: Iterable[DType]) -> Findings:
    findings = Findings()
    with_cudnn = device != "cpu" and cudnn.enabled and cudnn.is_available()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for dtype in dtypes:
            for name, probe in PROBES.items():
                with cudnn.flags(enabled=with_cudnn, allow_tf32=False):
                    ran = _check_probe(name, probe, device, dtype, findings)
                if any(entry.family == "cudnn" for entry in ran):  # our own kernels are its fallback
                    with cudnn.flags(enabled=False):
                        _check_probe(name, probe, device, dtype, findings)
                if device == "cpu":  # at their true size, the probes reach the kernels for small arrays
                    _check_probe(name, probe, device, dtype, findings, any_size=False)
    findings.warnings = list(dict.fromkeys(str(warning.message) for warning in caught))
    return findings


def _check_probe(
    name: str, probe: Probe, device: str, dtype: DType, findings: Findings, any_size: bool = True
) -> list[Entry]:
    """A kernel that fails is set aside and the probe run again, so that it cannot hide those after it."""
    log: list[dispatch.Call] = []
    error = None
    try:
        with (
            _without(findings.failed),
            dispatch.settings(kernels=True, check=True, any_size=any_size, log=log),
        ):
            _run(probe, Inputs(device, dtype))
    except Exception as raised:
        error = raised
    ran = [Entry(call.name, call.kernel) for call in log if call.kernel]
    findings.ran.update(ran)
    if error is None:
        return ran
    problem = f"in {name}, {dtype}: {type(error).__name__}: {error}"
    kernel = _failed_kernel(error, ran)
    if kernel is None or kernel in findings.failed:
        place = f"after {ran[-1].name} ({ran[-1].family})" if ran else "before any kernel"
        findings.errors.append(f"{place}, {problem}")
        return ran
    findings.failed[kernel] = problem
    return _check_probe(name, probe, device, dtype, findings, any_size)


def _run(probe: Probe, new: Inputs) -> None:
    with activate(as_device(new.device)):
        mg.manual_seed(0)
        if (result := probe(new)) is not None:
            result.backward(new(*result.shape, tracked=False).astype(result.dtype))
        if new.device != "cpu":
            mg.cuda.synchronize()


def _failed_kernel(error: Exception, ran: list[Entry]) -> Entry | None:
    """The kernel that the comparison names, or else the latest one whose code raised."""
    modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)}
    named = [entry for entry in ran if f"{entry.target} disagrees" in str(error)]
    return next(reversed(named or [entry for entry in ran if entry.module in modules]), None)


@contextmanager
def _without(entries: Iterable[Entry]) -> Iterator[None]:
    before = dict(dispatch.table)
    for name, target in entries:
        dispatch.table[name] = [o for o in dispatch.table[name] if o.target != target]
    dispatch.choices.clear()
    try:
        yield
    finally:
        dispatch.table.update(before)
        dispatch.choices.clear()
