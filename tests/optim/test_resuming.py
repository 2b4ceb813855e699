"""Loading optimizers and schedules. The reference is a run that was never broken off."""

import collections
import copy
import pickle
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad.optim import lr_scheduler
from tests.helpers import assert_close, leaf
from tests.optim.test_schedules import SCHEDULES, make, run


class Own(mg.optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    def step(self):
        pass


class Halving(lr_scheduler.LRScheduler):
    def get_lr(self):
        return [group["lr"] * (0.5 if self.last_epoch else 0.1) for group in self.optimizer.param_groups]


def fresh(kind="SGD"):
    return getattr(mg.optim, kind)([{"params": [leaf([1.0])], "lr": lr} for lr in (0.1, 0.02)])


def stepped(pairs):
    optimizer = mg.optim.SGD(pairs, 0.1, momentum=0.9)
    for number, p in enumerate(optimizer._parameters(), 1):
        p.grad = [float(number)]
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    "order",
    ["make optimizer schedule", "make schedule optimizer", "optimizer make schedule", "make schedule"],
)
@pytest.mark.parametrize("name", SCHEDULES)
def test_any_order_resumes(name, order):
    for done in (0, 3, 22):
        first, optimizer = make(mg, name, "Adam"), fresh("Adam")
        run(first, range(done))
        for action in order.split():
            if action == "make":
                second = SCHEDULES[name](lr_scheduler, optimizer)
            elif action == "optimizer":
                optimizer.load_state_dict(first.optimizer.state_dict())
            else:
                second.load_state_dict(first.state_dict())
        assert run(second, range(done, 27)) == run(first, range(done, 27))


@pytest.mark.parametrize("early", [False, True])
def test_separate_schedules_and_a_rate_set_by_hand_resume(early):
    def schedules(o):
        return [lr_scheduler.LinearLR(o, 0.1, 1, 8), lr_scheduler.ConstantLR(o), Halving(o)]

    old, new = fresh(), fresh()
    first = schedules(old)
    for schedule in first * 3:
        schedule.step()
    old.param_groups[0]["lr"] *= 7
    if early:
        new.load_state_dict(old.state_dict())
    second = schedules(new)
    if not early:
        new.load_state_dict(old.state_dict())
    old.param_groups[1]["lr"] = new.param_groups[1]["lr"] = 0.5
    for schedule, saved in zip(second, first, strict=True):
        schedule.load_state_dict(saved.state_dict())
    assert new.state_dict() == old.state_dict()


@pytest.mark.parametrize("name", ["linear", "warm-up", "chained"])
def test_loading_a_schedules_own_state_keeps_a_rate_set_by_hand(name):
    schedule = make(mg, name)
    run(schedule, range(3))
    schedule.optimizer.param_groups[0]["lr"] = 7
    schedule.load_state_dict(schedule.state_dict())
    assert schedule.optimizer.param_groups[0]["lr"] == 7


CONTINUED = {
    "step": lambda s, o, **k: s.StepLR(o, 2, 0.5, **k),
    "multistep": lambda s, o, **k: s.MultiStepLR(o, [0, 1, 4, 4], 0.5, **k),
    "exponential": lambda s, o, **k: s.ExponentialLR(o, 0.9, **k),
    "constant": lambda s, o, **k: s.ConstantLR(o, 0.5, 4, **k),
    "from zero": lambda s, o, **k: s.ConstantLR(o, 0, 4, **k),
    "linear": lambda s, o, **k: s.LinearLR(o, 0.1, 1, 4, **k),
    "cosine": lambda s, o, **k: s.CosineAnnealingLR(o, 4, 0.003, **k),
    "lambda": lambda s, o, **k: s.LambdaLR(o, lambda t: 1 / (t + 2), **k),
    "restarts": lambda s, o, **k: s.CosineAnnealingWarmRestarts(o, 2, 2, **k),
    "one cycle": lambda s, o, **k: s.OneCycleLR(o, 0.5, 12, **k),
    "sequential": lambda s, o, **k: s.SequentialLR(o, [s.LinearLR(o), s.StepLR(o, 1, 0.5)], [4], **k),
    "chained": lambda s, o, **k: s.ChainedScheduler([s.ConstantLR(o, 0.5, 4, **k), s.StepLR(o, 2, 0.5, **k)]),
    "own": lambda s, o, **k: Halving(o, **k),
}


@pytest.mark.parametrize("saved", ["after the step", "before the step", "never"])
@pytest.mark.parametrize("name", CONTINUED)
def test_last_epoch_continues_an_unbroken_schedule(name, saved):
    for last in range(6):
        first, optimizer = CONTINUED[name](lr_scheduler, fresh()), fresh()
        run(first, range(last))
        before = first.optimizer.state_dict()
        first.step()
        if saved == "never":
            for group in optimizer.param_groups:
                group["initial_lr"] = group["lr"]
        else:
            optimizer.load_state_dict(before if saved == "before the step" else first.optimizer.state_dict())
        second = CONTINUED[name](lr_scheduler, optimizer, last_epoch=last)
        assert_close(run(second, range(5)), run(first, range(5)), 1e-12, 1e-18)


def test_last_epoch_keeps_what_else_scaled_the_rate():
    optimizer = fresh()
    run(lr_scheduler.StepLR(optimizer, 2, 0.5), range(4))
    optimizer.param_groups[0]["lr"] *= 0.1
    assert_close(lr_scheduler.StepLR(optimizer, 2, 0.5, last_epoch=3).get_last_lr(), [0.0025, 0.005])


@pytest.mark.parametrize("level", [-3.0, 0.0, 3.0])
@pytest.mark.parametrize(("mode", "better"), [("min", -1), ("max", 1)])
@pytest.mark.parametrize(("gain", "rate"), [(0, 0.001), (-1e-5, 0.001), (1e-5, 0.001), (0.01, 0.1)])
def test_a_plateau_is_the_same_at_any_sign(level, mode, better, gain, rate):
    schedule = lr_scheduler.ReduceLROnPlateau(fresh(), mode, patience=1)
    for step in range(6):
        schedule.step(leaf(level + better * gain * step * abs(level)))
    assert_close(schedule.get_last_lr()[0], rate if level else 0.001)


def test_state_follows_the_names():
    a, b, c = (leaf([0.0]) for _ in range(3))
    state = stepped([("a", a), ("b", b), ("c", c)]).state_dict()
    new = mg.optim.SGD([("c", c), ("a", a), ("b", b)])
    new.load_state_dict(state)
    assert [new.state[p]["momentum_buffer"].item() for p in (a, b, c)] == [1, 2, 3]
    assert new.param_groups[0]["param_names"] == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("saved", "own", "pattern"),
    [
        (["ab"], ["ax"], "no parameter 'x'"),
        (["a", "b"], ["b", "a"], "no parameter 'b'"),
        (["aab"], ["aba"], "repeat"),
    ],
)
def test_names_that_do_not_match_are_refused(saved, own, pattern):
    def groups(names):
        return [{"params": [(name, leaf([0.0])) for name in group]} for group in names]

    state, new = stepped(groups(saved)).state_dict(), mg.optim.SGD(groups(own), 5)
    with pytest.raises(ValueError, match=pattern):
        new.load_state_dict(state)
    assert not new.state and new.param_groups[0]["lr"] == 5
    for group in state["param_groups"]:
        del group["param_names"]
    new.load_state_dict(state)


def test_groups_and_state_stay_the_same_objects():
    optimizer = stepped([leaf([0.0])])
    held = (
        optimizer.param_groups,
        optimizer.param_groups[0],
        optimizer.param_groups[0]["params"],
        optimizer.state,
    )
    optimizer.load_state_dict(optimizer.state_dict())
    now = (
        optimizer.param_groups,
        optimizer.param_groups[0],
        optimizer.param_groups[0]["params"],
        optimizer.state,
    )
    assert list(map(id, held)) == list(map(id, now))


@pytest.mark.parametrize("base", [Own, mg.optim.Adam])
def test_a_users_state_comes_back_as_it_was(base, device, tmp_path):
    class Extended(base):
        def step(self):
            pass

    def described(x):
        if isinstance(x, dict | list | tuple):
            return type(x), [
                (k, described(v)) for k, v in (x.items() if isinstance(x, dict) else enumerate(x))
            ]
        return (type(x), x.dtype, str(x.device), x.tolist()) if hasattr(x, "dtype") else (type(x), x)

    p = leaf([1, 2], device, mg.float16)
    old, new = Extended([p]), Extended([p])
    old.state["calls"], old.state["history"] = 0, [mg.ones(3, device=device)]
    old.state[p] = {
        "picks": mg.tensor([2**24 + 1, 1], device=device),
        "mask": mg.tensor([True, False], device=device),
        "wide": mg.tensor([0.1, 1e300, 3], device=device),
        "narrow": mg.tensor([1, 2], mg.bfloat16, device=device),
        "nest": [{"phase": mg.tensor(1j, device=device)}, (None, "text", np.arange(3))],
        "step": 2.5,
        "exp_avg": mg.tensor([3], mg.int8, device=device),
    }
    old.state[p]["tied"] = old.state[p]["picks"]
    mg.save(old.state_dict(), tmp_path / "state")
    for state in (old.state_dict(), mg.load(tmp_path / "state")):
        new.load_state_dict(state)
        assert [described(new.state[key]) for key in old.state] == list(map(described, old.state.values()))
        assert new.state[p]["tied"] is new.state[p]["picks"]
        new.state[p]["picks"] += 1
        new.state[p]["nest"][1][2][0] = 5
        assert state["state"][0]["picks"][1] == 1


def test_other_objects_and_pytorchs_tensors_in_a_users_state(torch):
    p = leaf([1.0])
    optimizer = Own([p])
    entries = {
        "recent": collections.deque([mg.ones(1)], 3),
        "nest": [torch.tensor([7]), torch.ones(2).bfloat16()],
    }
    optimizer.load_state_dict({"state": {0: entries}, "param_groups": [{"params": [0]}]})
    assert optimizer.state[p]["recent"].maxlen == 3
    assert [(type(x), x.dtype) for x in optimizer.state[p]["nest"]] == [
        (mg.Tensor, mg.int64),
        (mg.Tensor, mg.bfloat16),
    ]


def test_keys_that_would_lose_state_are_refused():
    optimizer = stepped([leaf([0.0])])
    state = optimizer.state_dict()
    with pytest.raises(ValueError, match="JSON"):
        optimizer.load_state_dict(state | {"state": {"0": state["state"][0]}})
    optimizer.state[0] = {}
    with pytest.raises(ValueError, match="by the parameter itself"):
        optimizer.state_dict()


def test_a_snapshot_refuses_writes_and_can_be_edited_and_loaded():
    p = leaf([0.0])
    optimizer = stepped([p])
    state = optimizer.state_dict()
    with pytest.raises(ValueError, match=r"optimizer\.state\[parameter\]"):
        state["state"][0]["momentum_buffer"] *= 0
    state["state"][0]["momentum_buffer"] = state["state"][0]["momentum_buffer"] * 10
    state["param_groups"][0]["lr"] = 1
    optimizer.load_state_dict(state)
    optimizer.step()
    assert_close(p.item(), -0.1 - 10)


def test_a_parameter_is_listed_once_however_the_groups_came_about():
    optimizer = stepped([leaf([0.0])])
    for other in (optimizer, copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))):
        with pytest.raises(ValueError, match="twice"):
            other.add_param_group({"params": other._parameters()})
    optimizer.add_param_group(optimizer.param_groups.pop())


def test_the_work_is_linear_in_the_groups():
    def lines(count):
        params, total = [leaf([1.0]) for _ in range(2 * count)], 0
        for p in params:
            p.grad = [1.0]

        def trace(frame, event, _):
            nonlocal total
            total += 1
            return trace if "optim" in frame.f_code.co_filename else None

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            optimizer = mg.optim.Adam([{"params": [(str(id(p)), p)]} for p in params[:count]])
            for p in params[count:]:
                optimizer.add_param_group({"params": [(str(id(p)), p)]})
            schedule = lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
            for part in (optimizer, schedule):
                part.step()
                part.load_state_dict(part.state_dict())
        finally:
            sys.settrace(before)
        return total

    assert lines(32) < 8 * lines(4)
