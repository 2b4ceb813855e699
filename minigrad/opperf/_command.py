"""`python -m minigrad opperf`."""

from __future__ import annotations

import argparse
import ast
import os
import pkgutil
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

from minigrad._base.atomic_files import replacing
from minigrad.opperf._benchmarks import benchmarks
from minigrad.opperf._report import Report
from minigrad.opperf._run import run_performance_test
from minigrad.opperf._selection import select

_FORMATS: dict[str, Callable[[Report], str]] = {
    "table": repr,
    "json": Report.json,
    "markdown": Report.markdown,
}
_SUFFIXES = {".json": "json", ".md": "markdown"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if an op failed or regressed, 2 for bad usage and 130 after Ctrl-C."
    add = parser.add_argument
    add(
        "ops",
        nargs="*",
        help="names, categories, patterns like 'conv*' or your_module:function (default: all)",
    )
    add("--list", action="store_true", help="list the ops by category, and time nothing")
    add(
        "--inputs",
        type=_literal,
        action="append",
        metavar="ARGS",
        help="one case, as '(64, 784), (512, 784)'",
    )
    add("--no-backward", action="store_true", help="time only the forward pass, without recording it")
    add("--dtype", default="float32", help="float16, bfloat16, float32 (default) or float64")
    add("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    add("--warmup", type=int, metavar="N", help="untimed runs (default: at least 2)")
    add("--runs", type=int, metavar="N", help="timed runs (default: at least 9, and more if they are quick)")
    add("--channels-last", action="store_true", help="lay images out channels-last in memory")
    add("--small", action="store_true", help="use tiny inputs, to measure the cost of a call")
    add("--against", choices=["torch"], help="time PyTorch too, and give ratios")
    add("--compare", metavar="OLD.json", help="flag regressions since an earlier run")
    add("--tolerance", type=float, default=0.2, help="the slowdown that is a regression (default: 0.2)")
    add("--format", choices=_FORMATS, help="default: by the suffix of --output, or else table")
    add("--output", "-o", type=Path, metavar="FILE", help="write the report here, and print the table")


def _literal(text: str) -> Any:
    try:
        arguments = ast.literal_eval(f"[{text}]")
    except (ValueError, SyntaxError, TypeError):
        raise argparse.ArgumentTypeError(
            f"expected Python literals, as in (8, 3), (3, 4) or {{'a': (8, 3), 'axis': 0}}, got {text!r}"
        ) from None
    return arguments[0] if len(arguments) == 1 and isinstance(arguments[0], dict) else arguments


def _resolve(name: str) -> Any:
    if ":" not in name or name.partition(":")[0] in benchmarks():
        return name
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"opperf: cannot import {name!r}: {error}") from None


def _list(ops: Any) -> None:
    chosen = select(ops)
    for category in dict.fromkeys(benchmark.category for benchmark in chosen):
        names = " ".join(benchmark.name for benchmark in chosen if benchmark.category == category)
        print(textwrap.fill(f"{category}: {names}", 100, subsequent_indent="    "))


def _require_writable(path: Path) -> None:
    """Before the run, which may be long."""
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise ValueError(
            f"opperf: cannot write to {str(path)!r}; give a file in a folder that can be written"
        )


def run(arguments: argparse.Namespace) -> int:
    try:
        return _run(arguments)
    except BrokenPipeError:
        raise
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as error:
        print(error if str(error).startswith("opperf:") else f"opperf: {error}", file=sys.stderr)
        return 2


def _run(arguments: argparse.Namespace) -> int:
    ops, path = list(map(_resolve, arguments.ops)) or None, arguments.output
    if arguments.list:
        _list(ops)
        return 0
    if path is not None:
        _require_writable(path)
    names = ("dtype", "device", "warmup", "runs", "against", "compare", "tolerance", "channels_last", "small")
    options = {name: getattr(arguments, name) for name in names}
    report = run_performance_test(ops, arguments.inputs, not arguments.no_backward, **options)
    write = _FORMATS[arguments.format or _SUFFIXES.get(path and path.suffix.lower(), "table")]
    try:
        if path is not None and len(report):
            with replacing(path) as file:
                file.write(f"{write(report)}\n".encode())
    finally:
        text, encoding = write(report) if path is None else repr(report), sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))
    if report.interrupted:
        return 130
    if arguments.compare is not None and not any(result.old_times for result in report):
        raise ValueError(f"opperf: {arguments.compare!r} has none of these cases, so nothing was compared")
    return 1 if report.failures or report.regressions else 0
