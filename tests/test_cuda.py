"""`mg.cuda`, streams and running out of memory."""

import sys

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base.devices import cupy
from tests import emulator

MIB = 2**20


def test_without_cupy_there_is_no_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert (mg.cuda.is_available(), mg.cuda.device_count(), mg.cuda.empty_cache()) == (False, 0, None)
    with pytest.raises(RuntimeError, match="pip install"):
        mg.cuda.memory_allocated()


def test_choosing_a_device(cuda):
    with emulator.emulating():
        assert mg.cuda.is_available() and mg.cuda.get_device_name("cuda:1") == "stand-in on the CPU"
        with mg.cuda.device(np.argmax([0, 1])):
            assert (mg.cuda.current_device(), str(mg.ones(1, device="cuda").device)) == (1, "cuda:1")
        assert mg.cuda.current_device() == 0
        with pytest.raises(ValueError, match="expected a GPU"):
            mg.cuda.set_device("cpu")


def test_memory_in_use_and_its_peak(cuda):
    mg.cuda.reset_peak_memory_stats()
    before = mg.cuda.memory_allocated()
    kept = mg.zeros(MIB, np.uint8, device=cuda)
    for size in (2, 4, 1):
        mg.zeros(size * MIB, np.uint8, device=cuda)
    assert mg.cuda.memory_allocated(kept.device) - before == MIB
    assert mg.cuda.max_memory_allocated() - before == 5 * MIB
    cached = mg.cuda.memory_reserved()
    mg.cuda.empty_cache()
    assert mg.cuda.memory_allocated() <= mg.cuda.memory_reserved() < cached
    mg.cuda.reset_peak_memory_stats()
    assert mg.cuda.max_memory_allocated() - before == MIB


def test_running_out_says_what_was_asked_and_held_and_training_goes_on(cuda):
    weight, pool = mg.ones(MIB, np.float32, device=cuda, requires_grad=True), cupy().get_default_memory_pool()
    mg.cuda.empty_cache()
    pool.set_limit(pool.total_bytes() + 16 * MIB)
    try:
        with pytest.raises(
            mg.cuda.OutOfMemoryError, match=r"asked for 32.0 MiB while arrays hold [\d.]+ MiB"
        ):
            mg.stack([weight] * 8)
        (2 * weight).sum().backward()
    finally:
        pool.set_limit(0)
    assert weight.grad[0].item() == 2


def test_another_allocator_is_left_alone(cuda):
    module = cupy()
    before, theirs = module.cuda.get_allocator(), module.cuda.MemoryPool().malloc
    module.cuda.set_allocator(theirs)
    try:
        mg.ones(1, device=cuda)
        assert module.cuda.get_allocator() == theirs
        with pytest.raises(RuntimeError, match="another is set"):
            mg.cuda.max_memory_allocated()
    finally:
        module.cuda.set_allocator(before)


def test_synchronize_raises_for_a_bad_label_once(cuda):
    F.cross_entropy(mg.ones((1, 3), device=cuda), mg.tensor([3], device=cuda))
    with pytest.raises(IndexError, match="label"):
        mg.cuda.synchronize()
    mg.cuda.synchronize()


def test_the_loaders_thread_uploads_on_the_callers_stream(cuda):
    streams = []
    loader = mg.data.DataLoader(
        mg.arange(4.0),
        2,
        num_workers=1,
        device=cuda,
        transform=lambda x: streams.append(cupy().cuda.get_current_stream().ptr) or x,
    )
    with cupy().cuda.Stream(non_blocking=True) as stream:
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    assert streams == [stream.ptr] * 2


def test_empty_cache_reaches_a_gpu_that_is_not_current(emulated):
    mg.zeros(MIB, np.uint8, device="cuda:1")
    assert mg.cuda.memory_reserved(1) > mg.cuda.memory_allocated(1)
    mg.cuda.empty_cache()
    assert mg.cuda.memory_reserved(1) == mg.cuda.memory_allocated(1)


def test_a_copy_between_gpus_is_ordered_with_the_work_on_both(emulated, monkeypatch):
    x, queued = mg.arange(6.0, device="cuda:0").reshape(2, 3).T, []

    def noting(owner, name):
        original = getattr(owner, name)

        def method(self, *arguments):
            result = original(self, *arguments)
            queued.append((name, mg.cuda.current_device(), result if name == "record" else arguments))
            return result

        monkeypatch.setattr(owner, name, method)

    noting(emulated.cuda.Stream, "record")
    noting(emulated.cuda.Stream, "wait_event")
    noting(emulated.ndarray, "copy")
    y = x.to("cuda:1")
    assert [step[:2] for step in queued] == [
        ("copy", 0), ("record", 0), ("wait_event", 1), ("copy", 1), ("record", 1), ("wait_event", 0),
    ]  # fmt: skip
    assert (queued[2][2], queued[5][2]) == ((queued[1][2],), (queued[4][2],))
    assert y.tolist() == [[0, 3], [1, 4], [2, 5]]
