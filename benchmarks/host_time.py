"""What a training step on "cuda" costs the host, beside PyTorch's whole step on the CPU. It needs no GPU.

    python benchmarks/host_time.py [network ...]

The networks are tiny, so PyTorch's step is nearly all overhead too. minigrad runs the real CuPy on the
pretend driver, where every launch returns at once: a real driver adds a few microseconds to each. Times are
the least processor time of 60 steps, taken in turns on one thread.
PyTorch's step is in float32, its quickest on a CPU.
"""

from __future__ import annotations

import importlib
import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from networks import ALL_NETWORKS, NETWORKS, Framework

import minigrad as mg

sys.path.insert(0, str(Path(__file__).parents[1]))
emulator: Any = importlib.import_module("tests.emulator")
cudnn: Any = importlib.import_module("tests.emulator.cudnn")
driver = emulator.driver

WARM_UP, COUNTED, ROUNDS, REPEATS = 10, 10, 6, 10
MODES: dict[str, Callable[[Any], Any]] = {
    "eager": lambda step: step,
    "compiled": mg.compile,
    "pure": mg.compile(pure=True),
}


def least_seconds(step: Callable[[], Any]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.thread_time()
        step()
        times.append(time.thread_time() - start)
    return min(times)


def warm_step(name: str, precision: str, mode: str) -> Callable[[], Any]:
    plain = ALL_NETWORKS[name](Framework("minigrad", tiny=True, device="cuda"))
    if precision != "float32":
        plain.loss = mg.amp.autocast("cuda", getattr(mg, precision))(plain.loss)
    step = MODES[mode](plain)
    for _ in range(WARM_UP):
        step()
    return step  # type: ignore[no-any-return]


def report(name: str, precision: str, mode: str) -> None:
    step = warm_step(name, precision, mode)
    with driver.recording() as done:
        for _ in range(COUNTED):
            step()
    kinds = Counter(work.kind for work in done)
    totals = (
        kinds["kernel"] + kinds["library"] + kinds["memset"],
        kinds["graph"],
        kinds["copy"],
        kinds["upload"],
    )
    peer = ALL_NETWORKS[name](Framework("torch", tiny=True))
    rounds = [(driver.host_seconds(step, REPEATS), least_seconds(peer)) for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    counts = "".join(f"{total / COUNTED:>9g}" for total in (*totals, kinds["sync"]))
    print(f"{name:10}{precision:10}{mode:9}{counts}{ours * 1e3:9.3f}{theirs * 1e3:9.3f}{ours / theirs:9.2f}")


def main(names: list[str]) -> None:
    os.environ[emulator.USE_DRIVER] = "1"
    emulator.install()
    torch.set_num_threads(1)
    headings = "launches", "graphs", "copies", "uploads", "waits", "host ms", "torch ms", "ratio"
    print(f"{'network':10}{'precision':10}{'mode':9}" + "".join(f"{heading:>9}" for heading in headings))
    with driver.dry(), cudnn.standing_in():
        for name in names or NETWORKS:
            for precision in ("float32", "bfloat16"):
                for mode in MODES:
                    report(name, precision, mode)


if __name__ == "__main__":
    main(sys.argv[1:])
