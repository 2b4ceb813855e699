import numpy as np
import pytest

import minigrad as mg
from minigrad.optim import lr_scheduler
from tests.helpers import assert_close, leaf
from tests.optim.signatures import arguments

# PyTorch trips its own warning when it builds a nested schedule.
pytestmark = pytest.mark.filterwarnings("ignore:Detected call of:UserWarning")

# Each takes a library's lr_scheduler and an optimizer.
SCHEDULES = {
    "step": lambda s, o: s.StepLR(o, 7, 0.5),
    "multistep": lambda s, o: s.MultiStepLR(o, [30, 0, 4, 4], 0.7),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 11, 0.003),
    "constant": lambda s, o: s.ConstantLR(o, 0.2, 25),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.9, 30),
    "linear to zero": lambda s, o: s.LinearLR(o, 1, 0, 30),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda t: t / 50, lambda t: 0.9**t]),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 6, eta_min=0.002),
    "longer restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2),
    "one cycle": lambda s, o: s.OneCycleLR(o, [0.5, 0.2], 50),
    "three phases": lambda s, o: s.OneCycleLR(
        o, 0.5, None, 6, 9, 0.25, "linear", True, [0.7, 0.8], 0.9, 10, 100, True
    ),
    "no momentum": lambda s, o: s.OneCycleLR(o, 0.5, 50, cycle_momentum=False),
    "polynomial": lambda s, o: s.PolynomialLR(o, 30, 2.0),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, [lambda t: 0.9, lambda t: 1 + 1 / t]),
    "cyclic": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.5, 4, 7, "triangular2"),
    "cyclic range": lambda s, o: s.CyclicLR(
        o, 0.01, 0.5, 6, mode="exp_range", gamma=0.9, cycle_momentum=False
    ),
    "cyclic function": lambda s, o: s.CyclicLR(o, 0.01, 0.5, 3, scale_fn=lambda x: 1 / x),
    "warm-up": lambda s, o: s.SequentialLR(
        o,
        [s.LinearLR(o, 0.01, 1, 5), s.CosineAnnealingLR(o, 30), s.CosineAnnealingWarmRestarts(o, 4, 2)],
        [5, 25],
    ),
    "no warm-up": lambda s, o: s.SequentialLR(o, [s.ConstantLR(o), s.StepLR(o, 9)], [0]),
    "chained": lambda s, o: s.ChainedScheduler(
        [s.LinearLR(o), s.ExponentialLR(o, 0.95), s.CosineAnnealingLR(o, 15)]
    ),
    "nested": lambda s, o: s.SequentialLR(
        o, [s.ChainedScheduler([s.ConstantLR(o), s.StepLR(o, 4)]), s.LinearLR(o)], [22]
    ),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=2, cooldown=3, min_lr=[0.01, 0]),
    "plateau max": lambda s, o: s.ReduceLROnPlateau(o, "max", 0.3, 1, 0.2, "abs", eps=1e-4),
}
METRICS = np.random.default_rng(0).random(50) + np.linspace(1, 0, 50)


def make(lib, name, kind="SGD"):
    groups = [{"params": [lib.tensor([1.0], requires_grad=True)], "lr": lr} for lr in (0.1, 0.02)]
    return SCHEDULES[name](lib.optim.lr_scheduler, getattr(lib.optim, kind)(groups))


def run(schedule, steps):
    found, optimizer = [], schedule.optimizer
    for step in steps:
        found.append([[g["lr"], g.get("momentum", 0), *g.get("betas", ())] for g in optimizer.param_groups])
        optimizer.step()
        schedule.step(*[METRICS[step]] * ("Plateau" in type(schedule).__name__))
        assert schedule.get_last_lr() == [group["lr"] for group in optimizer.param_groups]
    return found


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_50_steps_match_pytorch(name, kind, torch):
    assert_close(run(make(mg, name, kind), range(50)), run(make(torch, name, kind), range(50)), 1e-10, 1e-15)


@pytest.mark.parametrize("name", SCHEDULES)
def test_our_state_and_pytorchs_resume(name, torch, tmp_path):
    for lib, tolerance in ((mg, 0), (torch, 1e-10)):
        first, second = make(lib, name), make(mg, name)
        run(first, range(20))
        mg.save([first.state_dict(), first.optimizer.state_dict()], tmp_path / "state")
        for target, state in zip((second, second.optimizer), mg.load(tmp_path / "state"), strict=True):
            target.load_state_dict(state)
        assert_close(run(second, range(20, 50)), run(first, range(20, 50)), tolerance, tolerance * 1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's, about the epoch argument
@pytest.mark.parametrize("name", list(SCHEDULES)[:13])
def test_jumping_to_an_epoch(name, torch):
    ours, theirs = make(mg, name), make(torch, name)
    for epoch in (3, 21, 9, 40, *[4.5, 17.25] * ("restarts" in name)):
        for schedule in (ours, theirs):
            schedule.step(epoch)
        assert_close(ours.get_last_lr(), theirs.get_last_lr(), 1e-10, 1e-15)


@pytest.mark.parametrize(
    ("name", "options"),
    [("StepLR", [5]), ("ExponentialLR", [0.9]), ("LinearLR", [0.1, 1, 20]), ("CosineAnnealingLR", [20])],
)
def test_last_epoch_continues_as_in_pytorch(name, options, torch):
    found = []
    for lib in (mg, torch):
        optimizer = make(lib, "constant").optimizer
        found.append(run(getattr(lib.optim.lr_scheduler, name)(optimizer, *options, last_epoch=7), range(30)))
    assert_close(*found, 1e-10, 1e-15)


@pytest.mark.parametrize("name", lr_scheduler.__all__)
def test_signatures_are_pytorchs(name, torch):
    assert arguments(getattr(lr_scheduler, name)) == arguments(getattr(torch.optim.lr_scheduler, name))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda s, o: s.ConstantLR(o, 0, 2), [0, 0, 1, 1]),
        (lambda s, o: s.LinearLR(o, 0.1, total_iters=0), [1, 1, 1, 1]),
        (lambda s, o: s.OneCycleLR(o, 1, 4, pct_start=0.25, final_div_factor=1e20), [1, 0.75, 0.25, 0]),
        (lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, last_epoch=-1), [1, 0.5, 1, 0.5]),
        (
            lambda s, o: s.SequentialLR(
                o, [s.ConstantLR(o, 0.1), s.ExponentialLR(o, 0.5)], [2], last_epoch=0
            ),
            [0.1, 1, 0.5, 0.25],
        ),
        (
            lambda s, o: s.SequentialLR(
                o, [s.ConstantLR(o, 0.1), s.ChainedScheduler([s.StepLR(o, 1, 0.5)])], [2]
            ),
            [0.1, 0.1, 1, 0.5],
        ),
    ],
)
def test_edges(build, expected):
    schedule = build(lr_scheduler, mg.optim.SGD([leaf([1.0])], 1))
    assert_close([groups[0][0] for groups in run(schedule, range(4))], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("build", "error", "pattern"),
    [
        (lambda s, o: s.StepLR(None, 1), TypeError, "StepLR: expected an Optimizer"),
        (lambda s, o: s.StepLR(o, 0), ValueError, "step_size"),
        (lambda s, o: s.StepLR(o, 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda s, o: s.MultiStepLR(o, [7.5]), ValueError, "whole numbers"),
        (lambda s, o: s.LambdaLR(o, [abs, abs]), ValueError, "one for each group"),
        (lambda s, o: s.OneCycleLR(o, 1), ValueError, "total_steps"),
        (lambda s, o: run(s.OneCycleLR(o, 1, 5), range(6)), ValueError, "stepped 6 times"),
        (lambda s, o: s.OneCycleLR(mg.optim.Adagrad([leaf(1)]), 1, 5), ValueError, "no momentum"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 1)], [3]), ValueError, "milestones"),
        (lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]), ValueError, "no metric"),
        (lambda s, o: s.ChainedScheduler([make(mg, "step")], o), ValueError, "same optimizer"),
        (lambda s, o: s.StepLR(o, 1).load_state_dict(s.LinearLR(o).state_dict()), ValueError, "another"),
    ],
)
def test_bad_arguments(build, error, pattern):
    with pytest.raises(error, match=pattern):
        build(lr_scheduler, mg.optim.SGD([leaf([1.0])]))
