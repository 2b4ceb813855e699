"""The multi-tensor kernels against their references, and what a step costs."""

import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.devices import to_host
from minigrad._base.dtypes import FLOAT32
from minigrad._kernels import tables
from minigrad._kernels.cpu.runtime import threads
from minigrad.amp._scaler import GradScaler
from tests import emulator
from tests.helpers import leaf, run_python
from tests.kernels import updates

SHAPES = [(2,), (0,), (), (1,), (31,), (3, 0), (33,), (1025,), (2, 3, 5, 7), (83, 101), (9, 4)]


@pytest.fixture(autouse=True)
def many_pieces(monkeypatch):
    monkeypatch.setattr(threads, "SMALLEST_PIECE", 1)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", updates.CASES)
def test_updates_at_awkward_sizes_and_layouts(name, mixed, device):
    updates.check_update(name, SHAPES, np.float32, device, mixed=mixed)


@pytest.mark.parametrize("name", updates.CASES)
@pytest.mark.parametrize("hard", [(1e20, -3e38), (np.inf, -np.inf, np.nan)])
def test_updates_with_hard_gradients(name, hard, device):
    updates.check_update(name, [(3,), (9,)], np.float32, device, hard=hard)


@pytest.mark.parametrize(
    ("name", "dtype", "wide_grads"),
    [("sgd_step", mg.float16, True), ("sgd_step", mg.bfloat16, False), ("adam_step", mg.float64, False)],
)
def test_updates_in_other_dtypes(name, dtype, wide_grads, device):
    hard = (1e300,) if dtype == mg.float64 else ()
    updates.check_update(name, SHAPES, dtype, device, mixed=True, wide_grads=wide_grads, hard=hard)


@pytest.mark.parametrize("name", updates.CASES)
def test_every_cuda_update_keeps_masters(name, cuda):
    updates.check_update(name, SHAPES[:7], mg.float16, cuda)


@pytest.mark.parametrize(("dtype", "given"), [(mg.float16, FLOAT32), (mg.bfloat16, mg.bfloat16)])
def test_the_cpu_reads_and_rounds_every_16_bit_float_as_numpy_does(dtype, given):
    params = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        ties = np.diff(params.astype(FLOAT32), append=FLOAT32.type(0)) / 2
        for grads in (ties.astype(given), (ties * 0.9).astype(given), np.full(2**16, 16, given)):
            lists = [[params.copy()], [grads], [np.full(2**16, np.nan, FLOAT32)], None]
            options = updates.CASES["sgd_step"][-1][1] | {"lr": -1.0}
            placed = updates.check("sgd_step", lists, "cpu", **options)
            for column in (0, 2):
                np.testing.assert_array_equal(placed[column][0].astype(float), lists[column][0].astype(float))


@pytest.mark.parametrize("unit", [1, 1e-25, 1e38])
def test_the_norm(unit, device):
    grads = [np.asarray(x * unit) for x in updates.draw(np.random.default_rng(0), SHAPES, FLOAT32)]
    updates.check("grad_norm", [grads], device, mixed=True, order=2)
    updates.check("grad_norm", [grads[1:2]], device, order=2)


@pytest.mark.parametrize("bad", [0, np.nan, -np.inf])
@pytest.mark.parametrize("dtype", [mg.float32, mg.float16])
def test_rescaling_flags_any_one_bad_element(dtype, bad, device):
    grads = updates.draw(np.random.default_rng(0), SHAPES, dtype)
    grads[-2][-1, -1] = bad
    widened = [np.zeros_like(x, FLOAT32) for x in grads] if dtype == mg.float16 else None
    updates.check("rescale_grads", [grads, widened], device, np.array(0.25), mixed=True)


def test_decaying_state_does_not_linger_among_the_subnormals():
    p = leaf(np.ones(40), dtype=mg.float32)
    optimizer, p.grad = mg.optim.Adam([p], betas=(0.6, 0.6)), np.full(40, 1e-15)
    with dispatch.settings(kernels=True, any_size=True):
        for _ in range(200):
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
    assert not optimizer.state[p]["exp_avg"].any() and not optimizer.state[p]["exp_avg_sq"].any()


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad", "LAMB"])
def test_launches_do_not_grow_with_the_number_of_parameters(name, emulated_cuda):
    def cost(count):
        params = [leaf(np.ones((3, 2 + i)), "cuda:1", mg.float32) for i in range(count)]
        optimizer = getattr(mg.optim, name)(params, **({"momentum": 0.9} if name == "SGD" else {}))
        scaler = GradScaler()
        for _ in range(2):  # the first step makes the state
            for p in params:
                p._grad = mg.ones(p.shape[::-1], mg.float32, device=p.device).T
            before = emulator.counts.copy()
            scaler.unscale_(optimizer)
            mg.nn.utils.clip_grad_norm_(params, 1)
            unscaled = emulator.counts.copy()
            scaler.step(optimizer)
            scaler.update()
        assert (emulator.counts - unscaled)["launch"] <= 5
        return emulator.counts - before

    assert cost(12) == (few := cost(2))
    assert few["sync"] == 1


@pytest.fixture
def emulated_cuda(emulated):
    with dispatch.settings(kernels=True, check=False):
        yield


def test_check_compares_what_kernels_change_in_place(device, monkeypatch):
    p = leaf(np.ones(5), device, mg.float32)
    optimizer, p.grad = mg.optim.SGD([p], 0.25, momentum=0.5), mg.ones_like(p)
    with dispatch.settings(kernels=True, check=True, any_size=True):
        optimizer.step()
        assert to_host(p._array).tolist() == [0.75] * 5
        monkeypatch.setitem(dispatch.table, "sgd_step", [])
        dispatch.register("sgd_step", device, f"{__name__}:does_nothing", dtypes={FLOAT32})
        with pytest.raises(RuntimeError, match="does_nothing disagrees"):
            optimizer.step()


@pytest.mark.parametrize("name", ["Adam", "LAMB"])
def test_a_scaled_and_clipped_step_passes_the_check(name, device):
    params = [leaf(x, device, mg.float32) for x in updates.draw(np.random.default_rng(0), SHAPES, FLOAT32)]
    optimizer, scaler, log = getattr(mg.optim, name)(params), GradScaler(), []
    scaler.scale(sum((p * p).sum() for p in params)).backward()
    with dispatch.settings(kernels=True, check=True, any_size=True, log=log):
        scaler.unscale_(optimizer)
        mg.nn.utils.clip_grad_norm_(params, 1)
        scaler.step(optimizer)
    ran = [call.name for call in log if call.kernel]
    assert ran == ["rescale_grads", "grad_norm", "rescale_grads", f"{name.lower()}_step"]


def test_a_table_keeps_its_arrays_alive():
    lists = [[np.ones(3)]]
    alive, rows = weakref.ref(lists[0][0]), tables.address_table(lists, 2).rows
    del lists
    assert rows.tolist() == [[0, 3, alive().ctypes.data]]


def does_nothing(*lists, **options):
    pass


def test_a_tiny_model_trains_without_llvmlite():
    code = """
import sys, minigrad as mg
from minigrad.amp._scaler import GradScaler
model = mg.nn.Linear(50, 50)
model(mg.ones((2, 50), mg.float32)).sum().backward()
mg.nn.utils.clip_grad_norm_(model.parameters(), 1)
GradScaler().step(mg.optim.Adam(model.parameters()))
print("llvmlite" in sys.modules)
"""
    assert run_python(code) == "False"
