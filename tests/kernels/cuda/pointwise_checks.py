"""The pointwise and data-moving kernels, against references in float64 or plain loops."""

import ctypes
import functools
import math
from contextlib import contextmanager

import numpy as np

from minigrad._base import devices, dispatch
from minigrad._kernels.cuda import activations, dropout, embedding, means, random, unfolding
from tests.emulator.cuda_c import build
from tests.emulator.standin.array import ndarray as emulated_array
from tests.kernels import activations as cases
from tests.kernels.cuda.checks import assert_close, normal, upload


def place(x, layout="dense"):
    if layout == "misaligned":
        return upload(np.concatenate([np.zeros(1, x.dtype), x.ravel()]))[1:].reshape(x.shape)
    return upload(x, layout == "strided")


@contextmanager
def wide_accesses(expected):
    """In the emulator, the block must make this many loads and stores of 16 bytes."""
    if devices.cupy().ndarray is not emulated_array:
        yield
        return
    counter = ctypes.c_long.in_dll(build.runtime(), "wide_accesses")
    before = counter.value
    yield
    assert counter.value - before == expected


@functools.cache
def _activation_case(number, dtype, count):
    name, options = cases.CASES[number]
    arrays = cases.inputs(name, dtype, count)
    return name, options, arrays, cases.expected(name, options, arrays)


def check_activations(dtype, count):
    for number in range(len(cases.CASES)):
        name, options, arrays, want = _activation_case(number, dtype, count)
        got = getattr(activations, name)(*map(upload, arrays), **options).get()
        cases.assert_accurate(name, got, want, arrays[-1], ulps=8)  # CUDA's erfc is good to 4 or 5


def check_relu(size, dtype, layout="dense"):
    g, x = normal(size, dtype, seed=1), normal(size, dtype)
    assert_close(activations.relu(place(x, layout)), np.maximum(x.astype(float), 0), dtype, 0)
    assert_close(activations.relu_backward(upload(g), place(x, layout)), g.astype(float) * (x > 0), dtype, 0)


def check_dropout(size, dtype, layout="dense"):
    x, options = normal(size, dtype), {"shape": (size,), "seed": 2**62 + 5, "limit": 2**30}
    kept = dispatch.references["draw_kept"](x, **options)
    np.testing.assert_array_equal(dropout.draw_kept(upload(x), **options).get(), kept, strict=True)
    x[~kept] = np.inf
    y = dropout.masked_scale(place(x, layout), place(kept, layout), scale=1.25)
    assert_close(y, np.where(kept, x.astype(float), 0) * 1.25, dtype, 0)


def check_draw(name, size, dtype):
    """The seed may be on either side."""
    like, seed = np.empty(0, dtype), np.array(2**62 + 5)
    expected = dispatch.references[name](like, shape=(size,), seed=seed).astype(float)
    for given in (seed, upload(seed)):
        drawn = getattr(random, name)(upload(like), shape=(size,), seed=given).get()
        np.testing.assert_allclose(drawn, expected, rtol=0, atol=32 * np.finfo(dtype).eps)


def check_weighted_mean(size, dtype):
    losses, g = normal(size, dtype), np.array(3, dtype)
    for counts in (np.abs(normal(size, dtype, seed=1)), np.zeros(size, dtype)):
        total = counts.astype(float).sum() or 1
        assert_close(
            means.weighted_mean(upload(losses), upload(counts)), losses.astype(float).sum() / total, dtype
        )
        dlosses = means.weighted_mean_backward(upload(g), upload(counts), shape=(size,))
        assert_close(dlosses, np.full(size, 3 / total), dtype)


def check_flagged_ids():
    for ids, expected, fault in ([0, 4, 2], [0, 4, 2], 0), ([5, -1, 4, 7], [0, 0, 4, 0], devices.BAD_INDEX):
        word = devices.fault_word(on_gpu := upload(np.array(ids)))
        assert (embedding.flagged_ids(on_gpu, count=5).get().tolist(), word.get()[0]) == (expected, fault)
        word.fill(0)


def check_embedding(ids, rows, width, dtype, padding=None, layout="dense"):
    table, g = normal((rows, width), dtype), normal((len(ids), width), dtype, seed=1)
    y, total = np.zeros(g.shape), np.zeros(table.shape)
    for i, row in enumerate(ids):
        if 0 <= row < rows:
            y[i] = table[row]
            total[row] += g[i].astype(float) * (row != padding)
    ids = place(np.array(ids, np.int64), layout)
    assert_close(embedding.embedding(place(table, layout), ids), y, dtype, 0)
    got = embedding.embedding_backward(place(g, layout), ids, rows=rows, padding=padding)
    assert_close(got, total, dtype, scale=1 + len(y) / rows)


@functools.cache
def _unfolding_case(shape, window, dtype):
    size, out_size = shape[2:], window.out_size(shape[2:])
    x = normal(shape, dtype)
    g = normal((*shape[:2], math.prod(window.kernel), math.prod(out_size)), dtype, seed=1)
    columns, image = np.zeros(g.shape), np.zeros(shape)
    for number, position in enumerate(np.ndindex(out_size)):
        for tap, cell in enumerate(window.cells(position)):
            if all(0 <= i < n for i, n in zip(cell, size, strict=True)):
                columns[..., tap, number] = x[..., *cell]
                image[..., *cell] += g[..., tap, number].astype(float)
    flat = shape[0], shape[1] * g.shape[2], g.shape[3]
    return x, g.reshape(flat), columns.reshape(flat), image


def check_unfolding(shape, window, dtype, layout="dense"):
    x, g, columns, image = _unfolding_case(shape, window, dtype)
    options = {"out_size": window.out_size(shape[2:]), "window": window[:4]}
    assert_close(unfolding.unfold(place(x, layout), **options), columns, dtype, 0)
    assert_close(unfolding.fold(place(g, layout), size=shape[2:], **options), image, dtype)
