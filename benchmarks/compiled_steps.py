"""Time whole training steps under `mg.compile`, beside our eager step, PyTorch's and `torch.compile`.

We compile the whole step. PyTorch compiles the forward pass and the loss, as its users do, which takes in the
backward pass. Each framework runs in a process of its own, where its variants take turns, so that a busy
moment on the machine hits them all. A figure is the median of the turns' median steps.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from networks import CONVOLUTIONAL, NETWORKS, Framework, Step

TURNS = 5


def small_mlp(f: Framework) -> Step:
    """20-64-64-10, batch 32, Adam."""
    nn, batch = f.nn, f.batch(32)
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    return f.classify(model, f.random(batch, 20), f.integers(10, batch), f.optim.Adam, lr=1e-6)


def llama(f: Framework) -> Step:
    """4 layers, width 128, 4 heads, 128 tokens, batch 8, AdamW. Norms and rotations are written out."""
    nn, lib, batch = f.nn, f.lib, f.batch(8)
    layers, width, heads, tokens, vocabulary = (1, 16, 2, 6, 11) if f.tiny else (4, 128, 4, 128, 512)
    half, hidden = width // heads // 2, width * 11 // 4
    angles = np.outer(np.arange(tokens), 10000.0 ** -(np.arange(2 * half) % half / half))
    cos, sin = (lib.tensor(table(angles).astype(np.float32)) for table in (np.cos, np.sin))

    def rotated(x: Any) -> Any:
        return x * cos + lib.concatenate([-x[..., half:], x[..., :half]], axis=-1) * sin

    class Norm(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(lib.tensor(np.ones(width, np.float32)))

        def forward(self, x: Any) -> Any:
            return x / lib.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * self.weight

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = Norm(), Norm()
            self.q, self.k, self.v, self.out = (nn.Linear(width, width, bias=False) for _ in range(4))
            self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
            self.down = nn.Linear(hidden, width, bias=False)

        def forward(self, x: Any) -> Any:
            h = self.norm1(x)
            q, k, v = (
                m(h).reshape(batch, tokens, heads, -1).swapaxes(1, 2) for m in (self.q, self.k, self.v)
            )
            mixed = f.F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            gate = self.gate(h := self.norm2(x))
            return x + self.down(gate * f.F.sigmoid(gate) * self.up(h))

    class Llama(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.blocks = (
                nn.Embedding(vocabulary, width),
                nn.Sequential(*(Block() for _ in range(layers))),
            )
            self.norm, self.head = Norm(), nn.Linear(width, vocabulary, bias=False)

        def forward(self, ids: Any) -> Any:
            return self.head(self.norm(self.blocks(self.tokens(ids)))).reshape(-1, vocabulary)

    ids, labels = f.integers(vocabulary, batch, tokens), f.integers(vocabulary, batch * tokens)
    return f.classify(Llama(), ids, labels, f.optim.AdamW, lr=1e-6)


MODELS = {"small_mlp": small_mlp, "llama": llama, **NETWORKS}


def variants(name: str, framework: str, args: argparse.Namespace) -> dict[str, Callable[[], object]]:
    def make(layout: str = "") -> Step:
        return MODELS[name](Framework(framework + layout, tiny=args.tiny))

    lib = Framework(framework).lib
    if framework == "minigrad":
        return {"eager": make(), "compiled": lib.compile(make()), "pure": lib.compile(make(), pure=True)}
    steps: dict[str, Any] = {"torch": make()}
    if name in CONVOLUTIONAL:
        steps["torch channels-last"] = make("-channels-last")
    if not args.no_torch_compile:  # it chooses a layout by itself
        steps["torch.compile"] = dataclasses.replace(step := make(), loss=lib.compile(step.loss))
    return steps


def work(name: str, framework: str, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    steps, warm_ups = variants(name, framework, args), {}
    for variant, step in steps.items():
        start = time.perf_counter()
        for _ in range(3):
            step()
        warm_ups[variant] = time.perf_counter() - start
    turns: dict[str, list[float]] = {variant: [] for variant in steps}
    for _ in range(TURNS):
        for variant, step in steps.items():
            times: list[float] = []
            while not times or sum(times) < args.seconds / TURNS:
                start = time.perf_counter()
                step()
                times.append(time.perf_counter() - start)
            turns[variant].append(statistics.median(times))
    return {x: {"ms": statistics.median(turns[x]) * 1e3, "warm_up_s": warm_ups[x]} for x in steps}


def spawn(name: str, framework: str, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    # These pin OpenBLAS to old kernels where they are set, which would flatter PyTorch.
    env = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    options = ["--seconds", str(args.seconds), *["--tiny"] * args.tiny]
    options += ["--no-torch-compile"] * args.no_torch_compile
    command = [sys.executable, __file__, "--worker", name, framework, *options]
    return dict(json.loads(subprocess.check_output(command, env=env).splitlines()[-1]))


def row(name: str, found: dict[str, dict[str, float]]) -> str:
    ms = {variant: figures["ms"] for variant, figures in found.items()}
    ms["torch"] = min(ms["torch"], ms.get("torch channels-last", np.inf))
    columns = "eager", "compiled", "pure", "torch", "torch.compile"
    cells = [f"{ms[x]:.{3 if ms[x] < 1 else 1}f} ms" if x in ms else "-" for x in columns]
    cells += [
        f"{ms[x] / ms['compiled']:.2f}x" if x in ms else "-" for x in ("eager", "torch", "torch.compile")
    ]
    cells += [f"{found[x]['warm_up_s']:.1f} s" if x in found else "-" for x in ("compiled", "torch.compile")]
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--seconds", type=float, default=2.0, help="how long each variant is measured")
    parser.add_argument("--no-torch-compile", action="store_true", help="which takes minutes to compile")
    parser.add_argument("--tiny", action="store_true", help="shrinks the networks, to check that they run")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.seconds < 0:
        parser.error("--seconds cannot be negative")
    if args.worker:
        print(json.dumps(work(args.worker[0], args.worker[1], args)))
        return
    print("The speed ratios and the time for the first three steps are those of the default mode.\n")
    titles = ["step", "eager", "compiled", "pure=True", "PyTorch", "torch.compile"]
    titles += ["vs eager", "vs PyTorch", "vs torch.compile", "first 3 steps", "torch.compile's"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in args.only:
        print(row(name, spawn(name, "minigrad", args) | spawn(name, "torch", args)), flush=True)


if __name__ == "__main__":
    main()
