"""The noise predictor of a diffusion model."""

from __future__ import annotations

import math
from typing import Any

from .framework import Framework, Step


def unet(f: Framework) -> Step:
    """DDPM's U-Net with widths 32, 64 and 128 and attention in the middle. 3x32x32, batch 8, AdamW."""
    nn, F, lib, batch = f.nn, f.F, f.lib, f.batch(8)
    side, width, groups = (8, 4, 2) if f.tiny else (32, 32, 8)
    frequencies = lib.exp(lib.arange(width // 2, dtype=lib.float32, device=f.device) * (-18.4 / width))

    class Block(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            self.norm1, self.conv1 = nn.GroupNorm(groups, inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
            self.norm2, self.conv2 = nn.GroupNorm(groups, outputs), nn.Conv2d(outputs, outputs, 3, padding=1)
            self.time = nn.Linear(4 * width, outputs)
            self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

        def forward(self, x: Any, time: Any) -> Any:
            h = self.conv1(F.silu(self.norm1(x))) + self.time(F.silu(time))[:, :, None, None]
            return self.conv2(F.silu(self.norm2(h))) + self.shortcut(x)

    class Attention(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self, width: int) -> None:
            super().__init__()
            self.norm, self.out = nn.GroupNorm(groups, width), nn.Conv2d(width, width, 1)
            self.qkv = nn.Conv2d(width, 3 * width, 1)

        def forward(self, x: Any) -> Any:
            qkv = self.qkv(self.norm(x)).reshape(len(x), 3, x.shape[1], -1)
            weights = F.softmax(qkv[:, 0].swapaxes(1, 2) @ qkv[:, 1] / math.sqrt(x.shape[1]), dim=-1)
            return x + self.out((qkv[:, 2] @ weights.swapaxes(1, 2)).reshape(x.shape))

    class UNet(nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            a, b, c = width, 2 * width, 4 * width
            self.time = nn.Sequential(nn.Linear(a, c), nn.SiLU(), nn.Linear(c, c))
            self.stem = nn.Conv2d(3, a, 3, padding=1)
            self.left1, self.down1 = Block(a, a), nn.Conv2d(a, a, 3, 2, 1)
            self.left2, self.down2 = Block(a, b), nn.Conv2d(b, b, 3, 2, 1)
            self.middle1, self.attention, self.middle2 = Block(b, c), Attention(c), Block(c, c)
            self.up2, self.right2 = nn.ConvTranspose2d(c, b, 4, 2, 1), Block(2 * b, b)
            self.up1 = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(b, a, 3, padding=1))
            self.right1 = Block(2 * a, a)
            self.head = nn.Sequential(nn.GroupNorm(groups, a), nn.SiLU(), nn.Conv2d(a, 3, 3, padding=1))

        def forward(self, x: Any, t: Any) -> Any:
            angles = t[:, None] * frequencies
            time = self.time(lib.concatenate([lib.sin(angles), lib.cos(angles)], axis=-1))
            skip1 = self.left1(self.stem(x), time)
            skip2 = self.left2(self.down1(skip1), time)
            h = self.middle2(self.attention(self.middle1(self.down2(skip2), time)), time)
            h = self.right2(lib.concatenate([self.up2(h), skip2], axis=1), time)
            return self.head(self.right1(lib.concatenate([self.up1(h), skip1], axis=1), time))

    model, x = f.place(UNet(), f.random(batch, 3, side, side))
    t, noise = 100 * abs(f.random(batch)), f.random(*x.shape)
    optimizer = f.optim.AdamW(model.parameters(), lr=1e-6)
    return Step(model, x, lambda: F.mse_loss(model(x, t), noise), optimizer, (t,))
