import numpy as np
import pytest

import minigrad as mg
from minigrad._base import devices, dispatch
from minigrad._base.trees import map_tree
from minigrad.amp._scaler import GradScaler
from tests import emulator
from tests.helpers import assert_close, leaf
from tests.optim.signatures import arguments


def iterate(scaler, loss, *optimizers):
    for optimizer in optimizers:
        optimizer.zero_grad()
    with np.errstate(all="ignore"):
        scaler.scale(loss).backward()
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()


def test_two_optimizers_follow_pytorch(torch, device):
    def run(lib, scaler, **placement):
        a, b = (lib.tensor([1.0, 2], dtype=lib.float32, requires_grad=True, **placement) for _ in range(2))
        optimizers, history = (lib.optim.SGD([a], 0.1, 0.9), lib.optim.Adam([b], 0.1)), []
        for factor in (1, 1, 1, np.inf, 1, 1, np.nan, 1, 1, 1, 1):
            iterate(scaler, (a * a).sum() * factor + (b * b).sum(), *optimizers)
            history.append([scaler.get_scale(), *a.tolist(), *b.tolist()])
        return history, scaler.state_dict()

    options = {"init_scale": 1000.0, "growth_factor": 3.0, "backoff_factor": 0.25, "growth_interval": 3}
    ours = run(mg, GradScaler(device, **options), device=device)
    theirs = run(torch, torch.amp.GradScaler("cpu", **options))
    assert_close(ours[0], theirs[0], 1e-5, 1e-6)
    assert ours[1] == theirs[1]
    assert arguments(GradScaler) == arguments(torch.amp.GradScaler)
    assert {name for name in vars(torch.amp.GradScaler) if name[0] != "_"} <= set(vars(GradScaler))


@pytest.mark.parametrize("dtype", [mg.float32, mg.float16, mg.bfloat16])
@pytest.mark.parametrize("sparse", [False, True])
def test_an_overflow_changes_nothing_but_the_scale(dtype, sparse, device):
    table = leaf(np.ones((4, 2)), device, dtype)
    optimizer, scaler = mg.optim.Adam([table]), GradScaler(device, 64)

    def run(factor):
        rows = mg.nn.functional.embedding(mg.tensor([2, 0], device=device), table, sparse=sparse)
        iterate(scaler, rows.sum() * factor, optimizer)
        assert table.grad.stype == ("row_sparse" if sparse else "dense")
        return map_tree(
            lambda x: x.tolist() if isinstance(x, mg.Tensor) else x, [table, optimizer.state_dict()]
        )

    assert run(np.inf)[1]["state"] == {}
    assert run(1) == run(np.nan) != run(1)
    assert scaler.get_scale() == 16


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("clip", [False, True])
def test_float16_gradients_do_not_underflow_when_unscaled(sparse, clip, device):
    table = leaf(np.zeros((3, 1)), device, mg.float16)
    optimizer, scaler = mg.optim.SGD([table], 2.0**30), GradScaler(device, 2.0**20)
    for _ in range(2):
        optimizer.zero_grad(set_to_none=False)
        rows = mg.nn.functional.embedding(mg.tensor([1], device=device), table, sparse=sparse)
        scaler.scale(rows.astype(mg.float32).sum() * 2.0**-30).backward()
        assert table.grad.dtype == mg.float16
        if clip:
            scaler.unscale_(optimizer)
            assert mg.nn.utils.clip_grad_norm_(table, 1).item() == 2.0**-30
        scaler.step(optimizer)
        scaler.update()
    assert table.tolist() == [[0], [-2], [0]]


def test_a_parameter_in_two_optimizers_is_unscaled_once(device):
    p = leaf([1.0], device, mg.float32)
    iterate(GradScaler(), p.sum(), mg.optim.SGD([p], 1), mg.optim.SGD([p], 2))
    assert p.tolist() == [-2]


def test_one_wait_serves_all_unscaled_optimizers_and_reports_faults(cuda, monkeypatch):
    monkeypatch.setattr(devices, "_fault_words", {})
    with emulator.emulating(), dispatch.settings(check=False):
        params, scaler = [leaf([1], cuda, dtype) for dtype in (mg.float32, mg.float16)], GradScaler(cuda, 4)
        optimizers, before = [mg.optim.SGD([p], 1) for p in params], emulator.counts["sync"]
        scaler.scale(sum(params).sum()).backward()
        for action in (scaler.unscale_, scaler.step):
            for optimizer in optimizers:
                action(optimizer)
        scaler.update()
        assert (scaler.get_scale(), emulator.counts["sync"] - before) == (4, 1)
        devices.flag_fault(params[0]._array == 0, devices.BAD_LABEL)
        with pytest.raises(IndexError, match="label"):
            scaler.step(optimizers[0])


def test_the_state_survives_a_file(tmp_path):
    p, scaler, other = leaf([1.0]), GradScaler("cpu", 8, 4, 0.25, 2), GradScaler()
    optimizer = mg.optim.SGD([p])
    iterate(scaler, p.sum(), optimizer)
    mg.save(scaler.state_dict(), tmp_path / "scaler")
    other.load_state_dict(mg.load(tmp_path / "scaler"))
    assert other.state_dict() == scaler.state_dict()
    iterate(other, p.sum(), optimizer)
    assert other.get_scale() == 32
    other.update(mg.tensor([3.0]))
    assert other.get_scale() == 3


@pytest.mark.parametrize(("scale", "factor"), [(2.0**126, 1), (2.0**-126, np.inf)])
def test_the_scale_stays_in_range(scale, factor):
    p, scaler = leaf([1.0]), GradScaler(init_scale=scale, growth_interval=1)
    iterate(scaler, p.sum() * factor, mg.optim.SGD([p]))
    assert scaler.get_scale() == scale


def test_scale_takes_nests_and_a_disabled_scaler_does_nothing():
    p, off = leaf([2.0], dtype=mg.float16), GradScaler(enabled=False)
    first, (second,) = GradScaler().scale([p, (p,)])
    assert first.tolist() == second.tolist() == [2.0**17]
    iterate(off, p.sum(), mg.optim.SGD([p], 1))
    assert (p.tolist(), off.scale(p) is p, off.get_scale(), off.state_dict()) == ([1], True, 1, {})


@pytest.mark.parametrize(
    ("misuse", "error", "pattern"),
    [
        (lambda s, o: GradScaler(1024.0), ValueError, "init_scale="),
        (lambda s, o: GradScaler(init_scale=0), ValueError, "init_scale"),
        (lambda s, o: GradScaler(growth_factor=1), ValueError, "growth_factor"),
        (lambda s, o: s.set_backoff_factor(1), ValueError, "backoff_factor"),
        (lambda s, o: s.set_growth_interval(0.5), ValueError, "growth_interval"),
        (lambda s, o: s.scale(1.0), ValueError, "expected a tensor"),
        (lambda s, o: s.step(mg.nn.ReLU()), TypeError, "expected an optimizer"),
        (lambda s, o: s.step(o, closure=print), RuntimeError, "closure"),
        (lambda s, o: [s.step(o), s.step(o)], RuntimeError, r"step\(\) has already"),
        (lambda s, o: [s.step(o), s.unscale_(o)], RuntimeError, r"step\(\) has already"),
        (lambda s, o: [s.unscale_(o), s.unscale_(o)], RuntimeError, r"unscale_\(\) has already"),
        (lambda s, o: s.update(), RuntimeError, "call step"),
        (lambda s, o: s.load_state_dict({}), RuntimeError, "empty"),
        (lambda s, o: s.load_state_dict(o.state_dict()), KeyError, "scale"),
    ],
)
def test_misuse(misuse, error, pattern):
    with pytest.raises(error, match=pattern):
        misuse(GradScaler(), mg.optim.SGD([leaf([1.0])]))


def half_step(scaler, optimizer, value, through=1.0):
    """An iteration whose gradient, `value`, passes through float16, also at `through` times its size."""
    (p,) = optimizer.param_groups[0]["params"]
    before = p.item()
    with np.errstate(all="ignore"):
        inner = (p.astype(mg.float16).astype(mg.float32) / through).astype(mg.float16)
        iterate(scaler, inner.astype(mg.float32).sum() * (value * through), optimizer)
    return before - p.item()


@pytest.mark.parametrize(
    ("bad", "gradient"), [(12, 1e-9), (20, 1.0), (45, 1.0), pytest.param(160, 1e-6, marks=pytest.mark.slow)]
)
def test_the_scale_recovers_from_bad_batches(bad, gradient, device):
    optimizer, scaler = mg.optim.SGD([leaf([0.0], device, mg.float32)], 1), GradScaler(device)
    for _ in range(bad):
        assert half_step(scaler, optimizer, np.nan) == 0
    moves = [half_step(scaler, optimizer, gradient) for _ in range(3)]
    assert_close(moves[-1], gradient, 2e-3)
    assert scaler.get_scale() >= 2**15


def test_occasional_bad_batches_do_not_wear_the_scale_down():
    optimizer, scaler = mg.optim.SGD([leaf([0.0], dtype=mg.float32)], 1), GradScaler()
    for _ in range(40):
        half_step(scaler, optimizer, np.inf)
        assert_close(half_step(scaler, optimizer, 1e-3), 1e-3, 2e-3)


def test_a_collapsed_scale_from_a_file_recovers():
    optimizer, scaler = mg.optim.SGD([leaf([0.0], dtype=mg.float32)], 1), GradScaler()
    scaler.load_state_dict(scaler.state_dict() | {"scale": 2.0**-40, "_growth_tracker": 9})
    assert [half_step(scaler, optimizer, 0.5) for _ in range(2)] == [0, 0.5]


@pytest.mark.parametrize(("gradient", "through"), [(1e6, 1.0), (1e-3, 1e6)])
def test_a_model_that_needs_a_low_scale_keeps_it(gradient, through):
    optimizer, scaler = mg.optim.SGD([leaf([0.0], dtype=mg.float32)], 1e-9), GradScaler()
    assert all([half_step(scaler, optimizer, gradient, through) for _ in range(34)][24:])


def test_gradients_that_are_never_finite_raise(monkeypatch):
    monkeypatch.setattr("minigrad.amp._scaler._MOST_SKIPS", 3)
    optimizer, scaler = mg.optim.SGD([leaf([0.0], dtype=mg.float32)]), GradScaler()
    for value in (np.nan, np.nan, 1e-3, np.nan, np.nan):
        half_step(scaler, optimizer, value)
    with pytest.raises(FloatingPointError, match="3 steps in a row"):
        half_step(scaler, optimizer, np.nan)


def test_a_loop_that_never_updates_raises():
    p, scaler = leaf([0.0]), GradScaler()
    optimizer = mg.optim.SGD([p], 1)
    with pytest.raises(RuntimeError, match=r"without update\(\)"):
        for _ in range(3):
            optimizer.zero_grad()
            scaler.scale(p.sum()).backward()
            scaler.step(optimizer)
    assert p.item() == -2
