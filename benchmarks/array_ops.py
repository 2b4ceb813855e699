"""Time every forward op beside NumPy's on about a million elements, and backward through many slices.

The calls come from the op catalogue. The two sides take turns, and each keeps its best time.
"""

from __future__ import annotations

import argparse
import functools
import math
import re
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import minigrad as mg
from minigrad._base.trees import map_tree
from minigrad._core.tensor import raw
from minigrad.opperf._draw import Call, Fixed

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests import catalogue
from tests.catalogue.row import Row
from tests.catalogue.samples.draw import Draw

LIMIT = 1.2
# Below this NumPy has made a view or an empty buffer without touching the elements, and a ratio would compare
# two constant overheads.
CONSTANT_TIME = 50e-6


def best_times(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    best, deadline, rounds = [math.inf] * len(calls), time.perf_counter() + seconds, 0
    while rounds < 2 or time.perf_counter() < deadline:
        for i, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[i] = min(best[i], time.perf_counter() - start)
        rounds += 1
    return best


def as_tensor(value: Any, tracked: bool) -> mg.Tensor:
    if isinstance(value, Fixed):
        return mg.tensor(value.values)
    return mg.tensor(value, requires_grad=tracked and value.dtype.kind in "fc")


def time_row(row: Row, seconds: float, tracked: bool) -> list[float]:
    ours = (row.bench or row.sample)(Draw()).map(lambda value: as_tensor(value, tracked))
    # NumPy gets the very same buffers, so that where they landed in memory favours neither.
    theirs = Call(*map_tree(raw, ours.args), **map_tree(raw, ours.kwargs))
    calls: list[Callable[[], object]] = [
        functools.partial(ours, row.ours),
        functools.partial(theirs, row.theirs),
    ]
    times = best_times(calls, seconds)
    if times[0] > LIMIT * times[1] > CONSTANT_TIME:  # look longer before calling it slow
        times = list(map(min, times, best_times(calls, 8 * seconds)))
    return times


def forward_ops(pattern: str, seconds: float, tracked: bool, verbose: bool) -> None:
    rows = [
        row for row in catalogue.rows() if not row.name.startswith("nn.") and re.search(pattern, row.name)
    ]
    with warnings.catch_warnings(action="ignore"):
        times = {row.name: time_row(row, seconds, tracked) for row in rows}
    ratios = {name: ours / theirs for name, (ours, theirs) in times.items() if theirs > CONSTANT_TIME}
    overheads = {name: ours - theirs for name, (ours, theirs) in times.items() if name not in ratios}
    print("| op | minigrad | NumPy | time ratio |\n|---|---|---|---|")
    for name in sorted(ratios, key=ratios.__getitem__, reverse=True)[: None if verbose else 12]:
        ours, theirs = times[name]
        print(f"| {name} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {ratios[name]:.2f}x |")
    if ratios:
        slow = sum(ratio > LIMIT for ratio in ratios.values())
        print(f"\n{len(ratios)} ops: median {statistics.median(ratios.values()):.2f}x, {slow} over {LIMIT}x")
    if overheads:
        worst = max(overheads, key=overheads.__getitem__)
        print(
            f"{len(overheads)} ops take NumPy under {CONSTANT_TIME * 1e6:.0f} µs: we add a median of "
            f"{statistics.median(overheads.values()) * 1e6:.0f} µs, "
            f"at most {overheads[worst] * 1e6:.0f} µs ({worst})"
        )


def backward_through_slices() -> None:
    print("\n| slices of 100 floats | backward | per slice |\n|---|---|---|")
    for count in (1_000, 4_000, 16_000, 64_000):
        x = mg.ones((count, 100), requires_grad=True)
        loss = mg.stack([(row * row).sum() for row in mg.sin(x)]).sum()
        (seconds,) = best_times([functools.partial(loss.backward, retain_graph=True)], 0)
        print(f"| {count:,} | {seconds * 1e3:.0f} ms | {seconds / count * 1e6:.1f} µs |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="time only the ops whose names match")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long to measure each op")
    parser.add_argument("--tracked", action="store_true", help="record the ops, for a later backward pass")
    parser.add_argument("--all", action="store_true", help="list every op, not just the slowest")
    args = parser.parse_args()
    forward_ops(args.pattern, args.seconds, args.tracked, args.all)
    if not args.pattern:
        backward_through_slices()


if __name__ == "__main__":
    main()
