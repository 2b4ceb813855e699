"""Recurrent networks and transformers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .framework import Framework, Step


def lstm(f: Framework) -> Step:
    """A BiLSTM from 300 features to 64, over 50 steps, under a small classifier. Batch 50, Adam."""
    nn, batch = f.nn, f.batch(50)
    steps, inputs, hidden = (5, 6, 4) if f.tiny else (50, 300, 64)

    class Classifier(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.lstm = nn.LSTM(inputs, hidden, batch_first=True, bidirectional=True)
            self.head = nn.Linear(2 * hidden, 10)

        def forward(self, x: Any) -> Any:
            states, _ = self.lstm(x)
            return self.head(states.mean(1))

    x, labels = f.random(batch, steps, inputs), f.integers(10, batch)
    return f.classify(Classifier(), x, labels, f.optim.Adam, lr=1e-6)


def gpt(f: Framework) -> Step:
    """4 layers, width 256, 4 heads, 128 tokens, vocabulary 512, batch 16, Adam."""
    nn, batch = f.nn, f.batch(16)
    layers, width, heads, tokens, vocabulary = (2, 16, 2, 6, 11) if f.tiny else (4, 256, 4, 128, 512)

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x: Any) -> Any:
            qkv = self.qkv(self.norm1(x)).reshape(len(x), tokens, 3 * heads, -1).swapaxes(1, 2)
            q, k, v = qkv[:, :heads], qkv[:, heads : 2 * heads], qkv[:, 2 * heads :]
            mixed = f.F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class GPT(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(tokens, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

        def forward(self, ids: Any) -> Any:
            x = self.tokens(ids) + self.positions(f.lib.arange(tokens, device=f.device))
            return self.head(self.norm(self.blocks(x))).reshape(-1, vocabulary)

    ids, labels = f.integers(vocabulary, batch, tokens), f.integers(vocabulary, batch * tokens)
    return f.classify(GPT(), ids, labels, f.optim.Adam, lr=1e-6)


def vit(f: Framework) -> Step:
    """6 layers, width 192, 3 heads, a class token and 64 patches of 3x32x32 images. Batch 16, AdamW."""
    nn, lib, batch = f.nn, f.lib, f.batch(16)
    layers, width, heads, side = (1, 12, 2, 8) if f.tiny else (6, 192, 3, 32)

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x: Any) -> Any:
            qkv = self.qkv(self.norm1(x)).reshape(*x.shape[:2], 3, heads, -1)
            q, k, v = f.permute(qkv, 2, 0, 3, 1, 4)
            weights = f.F.softmax(q @ k.swapaxes(-2, -1) * (width // heads) ** -0.5, dim=-1)
            x = x + self.out((weights @ v).swapaxes(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class ViT(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.patches = nn.Conv2d(3, width, 4, 4)
            self.token = nn.Parameter(0.02 * f.random(1, 1, width))
            self.positions = nn.Parameter(0.02 * f.random(1, (side // 4) ** 2 + 1, width))
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)

        def forward(self, x: Any) -> Any:
            patches = self.patches(x).reshape(len(x), width, -1).swapaxes(1, 2)
            x = lib.concatenate([lib.broadcast_to(self.token, (len(x), 1, width)), patches], axis=1)
            return self.head(self.norm(self.blocks(x + self.positions))[:, 0])

    return f.classify(ViT(), f.random(batch, 3, side, side), f.integers(10, batch), f.optim.AdamW, lr=1e-6)


def llama(f: Framework) -> Step:
    """4 layers, width 256, 8 heads sharing 4 of keys, 128 tokens, batch 8, AdamW.

    The norm, the rotation, the mask and the softmax are written out in array ops.
    """
    nn, lib, batch = f.nn, f.lib, f.batch(8)
    layers, width, heads, tokens, vocabulary = (1, 16, 4, 6, 11) if f.tiny else (4, 256, 8, 128, 2048)
    size, hidden = width // heads, width * 11 // 4
    angles = np.outer(np.arange(tokens), 10000.0 ** -(np.arange(size) % (size // 2) * 2 / size))
    cos, sin = (lib.tensor(table(angles).astype(np.float32), device=f.device) for table in (np.cos, np.sin))
    visible = lib.tensor(np.tri(tokens, dtype=bool), device=f.device)

    def rotated(x: Any) -> Any:
        return x * cos + lib.concatenate([-x[..., size // 2 :], x[..., : size // 2]], axis=-1) * sin

    def repeated(x: Any) -> Any:
        shape = (len(x), heads // 2, 2, tokens, size)
        return lib.broadcast_to(x[:, :, None], shape).reshape(len(x), heads, tokens, size)

    def softmax(x: Any) -> Any:
        e = lib.exp(x - lib.amax(x, axis=-1, keepdims=True))
        return e / e.sum(axis=-1, keepdims=True)

    class Norm(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.weight = nn.Parameter(lib.ones(width, dtype=lib.float32))

        def forward(self, x: Any) -> Any:
            return self.weight * (x / lib.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6))

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = Norm(), Norm()
            self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
            self.k, self.v = (nn.Linear(width, width // 2, bias=False) for _ in range(2))
            self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
            self.down = nn.Linear(hidden, width, bias=False)

        def forward(self, x: Any) -> Any:
            h = self.norm1(x)
            q, k, v = (
                m(h).reshape(len(x), tokens, -1, size).swapaxes(1, 2) for m in (self.q, self.k, self.v)
            )
            scores = rotated(q) @ repeated(rotated(k)).swapaxes(2, 3) / math.sqrt(size)
            mixed = softmax(lib.where(visible, scores, -math.inf)) @ repeated(v)
            x = x + self.out(mixed.swapaxes(1, 2).reshape(x.shape))
            h = self.norm2(x)
            return x + self.down(f.F.silu(self.gate(h)) * self.up(h))

    class Llama(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = nn.Embedding(vocabulary, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
            self.norm, self.head = Norm(), nn.Linear(width, vocabulary, bias=False)

        def forward(self, ids: Any) -> Any:
            return self.head(self.norm(self.blocks(self.tokens(ids)))).reshape(-1, vocabulary)

    ids, labels = f.integers(vocabulary, batch, tokens), f.integers(vocabulary, batch * tokens)
    return f.classify(Llama(), ids, labels, f.optim.AdamW, lr=1e-6)
