"""Time tiny layers and small training steps beside PyTorch eager, where Python is most of the cost.

The two sides take turns in one process, and each keeps its best time. Python calls are counted too, which
a busy machine does not disturb.
"""

from __future__ import annotations

import argparse
import math
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

from networks import Framework, chain, resnet

import minigrad as mg

Run = Callable[[], object]
ROWS, IMAGES, SEQUENCES = (8, 8), (2, 4, 8, 8), (2, 4, 8)
# Each layer's class, its arguments and the shapes of its inputs. "labels" are 8 integers below 8.
LAYERS: dict[str, tuple[str, tuple[Any, ...], tuple[Any, ...]]] = {
    "linear": ("Linear", (8, 8), (ROWS,)),
    "linear, 3 axes": ("Linear", (8, 8), (SEQUENCES,)),
    "conv1d": ("Conv1d", (4, 4, 3, 1, 1), (SEQUENCES,)),
    "conv2d": ("Conv2d", (4, 4, 3, 1, 1), (IMAGES,)),
    "conv_transpose2d": ("ConvTranspose2d", (4, 4, 2, 2), (IMAGES,)),
    "max_pool2d": ("MaxPool2d", (2,), (IMAGES,)),
    "avg_pool2d": ("AvgPool2d", (2,), (IMAGES,)),
    "adaptive_avg_pool2d": ("AdaptiveAvgPool2d", (1,), (IMAGES,)),
    "batch_norm1d": ("BatchNorm1d", (8,), (ROWS,)),
    "batch_norm2d": ("BatchNorm2d", (4,), (IMAGES,)),
    "layer_norm": ("LayerNorm", (8,), (ROWS,)),
    "group_norm": ("GroupNorm", (2, 4), (IMAGES,)),
    "rms_norm": ("RMSNorm", (8,), (ROWS,)),
    "relu": ("ReLU", (), (ROWS,)),
    "leaky_relu": ("LeakyReLU", (), (ROWS,)),
    "gelu": ("GELU", (), (ROWS,)),
    "silu": ("SiLU", (), (ROWS,)),
    "sigmoid": ("Sigmoid", (), (ROWS,)),
    "tanh": ("Tanh", (), (ROWS,)),
    "softmax": ("Softmax", (-1,), (ROWS,)),
    "log_softmax": ("LogSoftmax", (-1,), (ROWS,)),
    "dropout": ("Dropout", (0.5,), (ROWS,)),
    "flatten": ("Flatten", (), (IMAGES,)),
    "embedding": ("Embedding", (8, 8), ("labels",)),
    "cross_entropy": ("CrossEntropyLoss", (), (ROWS, "labels")),
    "nll_loss": ("NLLLoss", (), (ROWS, "labels")),
    "mse_loss": ("MSELoss", (), (ROWS, ROWS)),
    "bce_with_logits": ("BCEWithLogitsLoss", (), (ROWS, ROWS)),
    "attention": ("scaled_dot_product_attention", (), ((2, 2, 4, 8),) * 3),
    "multi-head attention": ("MultiheadAttention", (8, 2), (SEQUENCES,) * 3),
    "transformer layer": ("TransformerEncoderLayer", (8, 2, 16), (SEQUENCES,)),
    "lstm": ("LSTM", (8, 8), ((4, 2, 8),)),
    "gru": ("GRU", (8, 8), ((4, 2, 8),)),
    "lstm_cell": ("LSTMCell", (8, 8), (ROWS,)),
}


def layer(f: Framework, name: str) -> Run:
    """One layer's forward pass, and the backward pass from the sum of its result."""
    kind, arguments, shapes = LAYERS[name]
    module = getattr(f.nn, kind)(*arguments) if kind[0].isupper() else getattr(f.F, kind)
    inputs = [
        f.integers(8, 8) if shape == "labels" else f.random(*shape, requires_grad=not (i and "Loss" in kind))
        for i, shape in enumerate(shapes)
    ]
    leaves = [*inputs, *getattr(module, "parameters", tuple)()]

    def run() -> None:
        for leaf in leaves:
            leaf.grad = None
        y = module(*inputs)
        y = y[0] if type(y) is tuple else y
        (y.sum() if y.ndim else y).backward()

    return run


def small_mlp(f: Framework) -> Run:
    """Three layers of width 64, batch 32, Adam."""
    nn = f.nn
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    return f.classify(model, f.random(32, 64), f.integers(10, 32), f.optim.Adam, lr=1e-6)


STEPS: dict[str, Callable[[Framework], Run]] = {"chain": chain, "mlp of width 64": small_mlp}


def python_calls(run: Run) -> int:
    """How many Python functions `run` calls. Those inside an emulated GPU stand for C, and do not count."""
    count, emulated = 0, 0

    def note(frame: FrameType, event: str, _: object) -> None:
        nonlocal count, emulated
        if event == "call":
            emulated += bool(emulated or "emulator" in Path(frame.f_code.co_filename).parts)
            count += not emulated
        elif event == "return" and emulated:
            emulated -= 1

    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(None)
    return count


def best_times(runs: list[Run], seconds: float) -> list[float]:
    """Each turn is a few milliseconds: long enough to warm the caches, and short enough to go undisturbed."""
    for run in runs * 3:
        run()
    best, deadline = [math.inf] * len(runs), time.perf_counter() + seconds
    while time.perf_counter() < deadline or math.inf in best:
        for i, run in enumerate(runs):
            repeats = max(1, int(2e-3 / best[i]))
            start = time.perf_counter()
            for _ in range(repeats):
                run()
            best[i] = min(best[i], (time.perf_counter() - start) / repeats)
    return best


def compare(name: str, runs: list[Run], seconds: float) -> float:
    ours, theirs = best_times(runs, seconds)
    cells = f"{ours * 1e6:.0f} µs", f"{theirs * 1e6:.0f} µs", f"{ours / theirs:.2f}x", python_calls(runs[0])
    print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
    return ours / theirs


def resnet_calls(device: str) -> int:
    """The calls in a step of ResNet-18, once its kernels are loaded. Its width and batch barely matter."""
    step = resnet(Framework("minigrad", tiny=device != "cpu", device=device))
    for _ in range(2):
        step()
    return python_calls(step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the rows whose names match")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to measure each row")
    args = parser.parse_args()
    sides = [Framework("minigrad"), Framework("torch")]
    for f in sides:  # on inputs this small, a second thread only slows PyTorch down
        f.lib.set_num_threads(1)
    print("| forward and backward | minigrad | PyTorch | time ratio | Python calls |\n|---|--:|--:|--:|--:|")
    ratios = [
        compare(name, [layer(f, name) for f in sides], args.seconds)
        for name in LAYERS
        if re.search(args.pattern, name)
    ]
    for name, step in STEPS.items():
        if re.search(args.pattern, name):
            compare(name, [step(f) for f in sides], args.seconds)
    if ratios:
        print(f"\n{len(ratios)} layers: median {statistics.median(ratios):.2f}x, worst {max(ratios):.2f}x")
    if re.search(args.pattern, "resnet"):
        for device in ["cpu", "cuda"][: 1 + mg.cuda.is_available()]:
            print(f"A ResNet-18 step on {device} makes {resnet_calls(device):,} Python calls")


if __name__ == "__main__":
    main()
