"""Random bits that follow from a seed and a position, so that any thread or device can work them out."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minigrad._base.devices import is_gpu_array, namespace
from minigrad._base.dispatch import overridable
from minigrad._base.dtypes import Array, DType, Shape

# SplitMix64's constants.
GAMMA, LAST_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(31)
MIXING = (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)), (np.uint64(27), np.uint64(0x94D049BB133111EB))


def split_mix(xp: Any, seeds: Array, count: int) -> Array:
    """The first `count` outputs of the generator SplitMix64, along the last axis of `seeds`."""
    seeds = seeds.astype(np.uint64) if is_gpu_array(seeds) else np.uint64(seeds)
    z = xp.arange(1, count + 1, dtype=np.uint64) * GAMMA + seeds
    for shift, factor in MIXING:
        z ^= z >> shift
        z *= factor
    return z ^ z >> LAST_SHIFT


def _fraction(bits: Array, dtype: DType) -> Array:
    digits = np.finfo(dtype).nmant + 1
    return (bits >> np.uint64(64 - digits)).astype(dtype) * 2.0**-digits


@overridable
def draw_uniform(like: Array, *, shape: Shape, seed: Array) -> Array:
    """Numbers from 0 up to, and without, 1, with the dtype and device of `like`."""
    return _fraction(split_mix(namespace(like), seed, math.prod(shape)), like.dtype).reshape(shape)


@overridable
def draw_normal(like: Array, *, shape: Shape, seed: Array) -> Array:
    """Standard normal numbers, by Box and Muller's method."""
    bits = split_mix(namespace(like), seed, 2 * math.prod(shape))
    tail = ((bits[::2] >> np.uint64(11)) + np.uint64(1)).astype(like.dtype) * 2.0**-53
    return (np.sqrt(-2 * np.log(tail)) * np.cos(2 * np.pi * _fraction(bits[1::2], like.dtype))).reshape(shape)
