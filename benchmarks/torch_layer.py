"""Time a nanoGPT training step written for `minigrad.torch`, beside the same step on native tensors.

Both call the same layers and optimizer, so the difference is the layer's own cost. The two take turns, and a
figure is the quickest step.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import minigrad as mg
import minigrad.torch as torch
from minigrad.torch._wrapping import lift

LAYERS = ("cross_entropy", "embedding", "gelu", "layer_norm", "linear", "scaled_dot_product_attention")
VOCABULARY = 65
# Layers, heads, width, tokens and batch. The first is what nanoGPT's README trains on a CPU.
SIZES = {"nanoGPT": (4, 4, 128, 64, 12), "a tiny one": (2, 2, 32, 16, 4)}


def make_step(
    wrapped: bool, layers: int, heads: int, width: int, tokens: int, batch: int
) -> Callable[[], float]:
    rng, natives = np.random.default_rng(0), []
    convert: Any = torch.as_tensor if wrapped else mg.asarray
    functions = {name: getattr(mg.nn.functional, name) for name in LAYERS}
    F = SimpleNamespace(**{name: lift(f) if wrapped else f for name, f in functions.items()})

    def weight(*shape: int) -> Any:
        natives.append(mg.nn.Parameter(rng.normal(len(shape) == 1, 0.02, shape).astype(np.float32)))
        return convert(natives[-1])

    table, places, last_norm = weight(VOCABULARY, width), weight(tokens, width), weight(width)
    shapes = [(width,), (3 * width, width), (width, width), (width,), (4 * width, width), (width, 4 * width)]
    blocks = [[weight(*shape) for shape in shapes] for _ in range(layers)]
    ids, targets = (convert(rng.integers(VOCABULARY, size=(batch, tokens))) for _ in range(2))
    optimizer = mg.optim.AdamW(natives, lr=1e-3)

    def attention(qkv: Any) -> Any:
        if wrapped:
            q, k, v = (x.view(batch, tokens, heads, -1).transpose(1, 2) for x in qkv.split(width, dim=2))
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return y.transpose(1, 2).contiguous().view(batch, tokens, width)
        q, k, v = (x.reshape(batch, tokens, heads, -1).swapaxes(1, 2) for x in mg.split(qkv, 3, axis=2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.swapaxes(1, 2).reshape(batch, tokens, width)

    def step() -> float:
        x = F.embedding(ids, table) + F.embedding((torch if wrapped else mg).arange(tokens), places)
        for norm1, qkv, out, norm2, up, down in blocks:
            x = x + F.linear(attention(F.linear(F.layer_norm(x, (width,), norm1), qkv)), out)
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, (width,), norm2), up)), down)
        logits = F.linear(F.layer_norm(x, (width,), last_norm), table)
        loss = F.cross_entropy(logits.reshape(-1, VOCABULARY), targets.reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    count = parser.parse_args().steps
    print("| Model | Native, ms | minigrad.torch, ms | Added |\n|---|---|---|---|")
    for name, size in SIZES.items():
        steps, best, losses = (
            [make_step(wrapped, *size) for wrapped in (False, True)],
            [np.inf] * 2,
            [0.0] * 2,
        )
        for _ in range(count):
            for i, step in enumerate(steps):
                start = time.perf_counter()
                losses[i] = step()
                best[i] = min(best[i], (time.perf_counter() - start) * 1e3)
        np.testing.assert_allclose(losses[1], losses[0], rtol=1e-3)
        print(f"| {name} | {best[0]:.2f} | {best[1]:.2f} | {best[1] / best[0] - 1:.1%} |")


if __name__ == "__main__":
    main()
