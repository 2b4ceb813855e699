"""Time a nanoGPT training step written for `minigrad.torch`, beside the same step on native tensors.

Both build the same modules and optimizer, so the difference is the layer's own cost. The two take turns, and
a figure is the quickest step.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import minigrad as mg
import minigrad.torch as torch

VOCABULARY = 65
# Layers, heads, width, tokens and batch. The first is what nanoGPT's README trains on a CPU.
SIZES = {"nanoGPT": (4, 4, 128, 64, 12), "a tiny one": (2, 2, 32, 16, 4)}


def make_step(
    wrapped: bool, layers: int, heads: int, width: int, tokens: int, batch: int
) -> Callable[[], float]:
    library: Any = torch if wrapped else mg
    nn, F, rng = library.nn, library.nn.functional, np.random.default_rng(0)
    mg.manual_seed(0)

    def block() -> Any:
        before = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        after = nn.Sequential(nn.Linear(width, width), nn.Dropout(0.0))
        up, down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        return nn.ModuleList(
            [before, after, nn.Sequential(nn.LayerNorm(width), up, nn.GELU(), down, nn.Dropout(0.0))]
        )

    table, places = nn.Embedding(VOCABULARY, width), nn.Embedding(tokens, width)
    blocks = [block() for _ in range(layers)]
    head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, VOCABULARY))
    model = nn.ModuleList([table, places, *blocks, head])
    ids, targets = (library.asarray(rng.integers(VOCABULARY, size=(batch, tokens))) for _ in range(2))
    optimizer = library.optim.AdamW(model.parameters(), lr=1e-3)

    def attention(qkv: Any) -> Any:
        if wrapped:
            q, k, v = (x.view(batch, tokens, heads, -1).transpose(1, 2) for x in qkv.split(width, dim=2))
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            return y.transpose(1, 2).contiguous().view(batch, tokens, width)
        q, k, v = (x.reshape(batch, tokens, heads, -1).swapaxes(1, 2) for x in mg.split(qkv, 3, axis=2))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.swapaxes(1, 2).reshape(batch, tokens, width)

    def step() -> float:
        x = table(ids) + places(library.arange(tokens))
        for before, after, mlp in blocks:
            x = x + after(attention(before(x)))
            x = x + mlp(x)
        logits = head(x)
        loss = F.cross_entropy(logits.reshape(-1, VOCABULARY), targets.reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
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
