"""The command line, and its report."""

from __future__ import annotations

import argparse
import os
import sys
import textwrap
from collections.abc import Iterable

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.devices import as_device
from minigrad._base.dtypes import DType, as_dtype
from minigrad._base.tables import printable
from minigrad._doctor import checks, machine
from minigrad._doctor.checks import Entry, Findings
from minigrad._kernels.cudnn import library

_DTYPES = ("float32", "float16", "bfloat16", "float64")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", nargs="+", help="such as cpu or cuda:1 (default: every device)")
    parser.add_argument(
        "--dtype",
        nargs="+",
        choices=_DTYPES,
        default=_DTYPES[:2],
        help="default: float32 and float16, which between them reach every kernel",
    )
    parser.epilog = (
        "The exit status is 1 if a check failed. A missing GPU, cuDNN or llvmlite is not a failure."
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        chosen = [str(as_device(device)) for device in arguments.device or ()]
    except (ValueError, RuntimeError) as error:
        print(f"doctor: {error}", file=sys.stderr)
        return 2
    switches = {
        name: value for name, value in os.environ.items() if name in ("MINIGRAD_KERNELS", "MINIGRAD_CHECK")
    }
    _section("Versions", (machine.versions() | switches).items())
    _section("Devices", (hardware := machine.hardware()).items())
    dtypes, failures = [as_dtype(getattr(mg, name)) for name in dict.fromkeys(arguments.dtype)], 0
    for device in dict.fromkeys(chosen or [name for name in hardware if name != "cuda"]):
        print(
            f"Checking {device} in {', '.join(map(str, dtypes))}. A first run compiles the kernels.",
            flush=True,
        )
        failures += _report(device, dtypes, checks.check(device, dtypes))
    if declined := library.status().declined:
        _section("minigrad's own code runs in place of cuDNN", [("declined", reason) for reason in declined])
    print(f"{failures} FAILED." if failures else "Every kernel that ran agrees with its reference.")
    return 1 if failures else 0


def _report(device: str, dtypes: list[DType], findings: Findings) -> int:
    """Print what was found on one device, and count the failures."""
    groups: dict[tuple[str, str], list[str]] = {}
    failed = dict(findings.failed)
    for entry, override in checks.registered(device).items():
        if entry in failed:
            continue
        if entry in findings.ran:
            groups.setdefault(("ok", entry.family), []).append(entry.name)
        elif reason := _why_not_run(entry, override, dtypes):
            groups.setdefault(("off", reason), []).append(entry.name)
        elif dispatch._load(entry.target) is None:
            failed[entry] = "it did not import"
        else:
            groups.setdefault(("off", "not reached"), []).append(entry.name)
    rows = [(state, f"{group}: {', '.join(names)}") for (state, group), names in groups.items()]
    rows.sort(key=lambda row: (row[0] != "ok", row[1]))
    rows += [("warning", message) for message in findings.warnings]
    rows += [("FAILED", f"{entry.name} ({entry.family}), {problem}") for entry, problem in failed.items()]
    rows += [("FAILED", problem) for problem in findings.errors]
    _section(f"Kernels on {device}", rows)
    return len(failed) + len(findings.errors)


def _why_not_run(entry: Entry, override: dispatch.Override, dtypes: list[DType]) -> str | None:
    """A good reason why this kernel did not run."""
    if override.dtypes and not any(dtype in override.dtypes for dtype in dtypes):
        return "for other dtypes"
    if entry.family == "cudnn":
        return "cuDNN is missing, turned off or declined"
    if override.device == "cpu" and machine.import_problem("llvmlite"):
        return "without llvmlite, the references run"
    return None


def _section(title: str, rows: Iterable[tuple[str, str]]) -> None:
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    print(title)
    for label, text in rows:
        first, rest = f"  {label:{width}}  ", " " * (width + 6)
        print(
            textwrap.fill(
                printable(text), 110, initial_indent=first, subsequent_indent=rest, break_long_words=False
            )
        )
    print(flush=True)
