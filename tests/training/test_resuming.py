"""What a checkpoint resumes, what it refuses, and what is never written over it."""

import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import amp, data, nn, optim
from minigrad.optim import lr_scheduler
from minigrad.training import accuracy
from tests.training.runs import Setup, X, Y, loader

LEGACY = np.random  # the global stream, which augmentation is often written with


@pytest.fixture
def path(tmp_path):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    states = LEGACY.get_state(), random.getstate()
    yield tmp_path / "run"
    signal.signal(signal.SIGINT, before)
    LEGACY.set_state(states[0]), random.setstate(states[1])


def fit(path, batches, epochs=2, seed=0, stop_at=None, schedule=None, scale=1, sgd=None, **options):
    for start in (mg.manual_seed, LEGACY.seed, random.seed):
        start(seed)
    model, steps = nn.Sequential(nn.Dropout(0.1), nn.Linear(4, 3)), []

    def loss(output, target):
        steps.append(1)
        if len(steps) == stop_at:
            signal.raise_signal(signal.SIGINT)
        return F.cross_entropy(output, target) * scale

    optimizer = optim.SGD(model.parameters(), **{"lr": 0.1, **(sgd or {})})
    options |= {"schedule": schedule and schedule(optimizer), "checkpoint": path, "progress": False}
    history = mg.fit(model, loss, optimizer, batches, epochs, **options)
    return model[1].weight.tolist(), history.step_losses, history["lr"]


class Samples(data.Dataset):
    def __init__(self, x=X, y=Y, noise=lambda: 0):
        self.x, self.y, self.noise = x, y, noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i] + np.float32(self.noise()), self.y[i]


class Stream(data.IterableDataset):
    def __init__(self, x=X, y=Y):
        self.x, self.y = x, y

    def __iter__(self):
        return ((self.x[i], self.y[i]) for i in mg.random.permutation(len(self.x)).tolist())


class Jittered:
    def __init__(self, x=X, y=Y):
        self.x, self.y = x, y

    def __iter__(self):
        return ((self.x[i : i + 8] + LEGACY.rand(4).astype("f"), self.y[i : i + 8]) for i in (0, 8, 16))


SOURCES = {
    "tensors": lambda x, y: data.DataLoader(data.TensorDataset(x, y), 8, shuffle=True, num_workers=1),
    "subset": lambda x, y: data.DataLoader(data.Subset(data.TensorDataset(x, y), range(20)), 8),
    "augmented": lambda x, y: data.DataLoader(Samples(x, y, lambda: mg.random.random(1).item()), 8, True),
    "by NumPy": lambda x, y: data.DataLoader(Samples(x, y, LEGACY.rand), 8, True),
    "by Python": lambda x, y: data.DataLoader(Samples(x, y, random.random), 8, True),
    "stream": lambda x, y: data.DataLoader(Stream(x, y), 8),
    "list": lambda x, y: [(x[i : i + 8], y[i : i + 8]) for i in (0, 8, 16)],
    "iterable": Jittered,
}


@pytest.mark.parametrize("stop_at", [2, 3, 5])
@pytest.mark.parametrize("name", SOURCES)
def test_the_same_data_resumes_bit_for_bit(path, name, stop_at):
    fit(path, SOURCES[name](X, Y), stop_at=stop_at)
    assert fit(path, SOURCES[name](X.copy(), Y), 3, seed=1) == fit(None, SOURCES[name](X, Y), 3)


@pytest.mark.parametrize("name", SOURCES)
def test_other_data_is_refused(path, name):
    fit(path, SOURCES[name](X, Y), 1)
    saved = path.read_bytes()
    for other in [(-X, Y), (X * 1.01, Y), (X, (Y + 1) % 3)]:
        with pytest.raises(ValueError, match=r"cannot resume .*data.* name another file"):
            fit(path, SOURCES[name](*other))
    assert path.read_bytes() == saved
    fit(path, SOURCES[name](np.nextafter(X, 9), Y))  # as another machine might round


def test_any_change_to_the_batches_is_refused(path):
    fit(path, loader(), 1, validation=loader())
    edited = X.copy()
    edited[-1, -1] += 0.1
    edited = data.DataLoader(data.TensorDataset(edited, Y), 8)
    for batches, validation, message in [
        (loader(9), loader(), "batch_size was 8 in its run, and is 9"),
        (loader(drop_last=True), loader(), "number of batches"),
        (data.DataLoader(Samples(X[:20]), 8), loader(), "training samples was 22"),
        (edited, loader(), "training data"),
        (loader(), edited, "validation data"),
        (loader(shuffle=True), loader(), "first batch"),
        (loader(transform=abs), loader(), "first batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(path, batches, validation=validation)
    fit(path, loader(), validation=loader(5))


def test_random_numbers_out_of_reach_are_not_taken_for_other_data(path):
    def noisy(seed, y=Y):
        return data.DataLoader(Samples(X, y, np.random.default_rng(seed).random), 8)

    fit(path, noisy(0), 1)
    fit(path, noisy(1))
    with pytest.raises(ValueError, match="training dataset"):
        fit(path, noisy(1, (Y + 1) % 3))


def test_every_sample_of_a_small_dataset_is_compared(path):
    def own(y=Y):
        rng = np.random.default_rng()
        sampler = type("Sampler", (), {"__iter__": lambda _: iter(rng.permutation(22))})()
        return data.DataLoader(Samples(X, y, lambda: rng.random() < 0.5), 8, sampler=sampler)

    other, same = np.append(Y[:-1], (Y[-1] + 1) % 3), own()
    fit(path, same, 1, validation=own())
    with pytest.raises(ValueError, match="validation dataset"):
        fit(path, same, validation=own(other))
    fit(path, same, validation=own())
    same.dataset.y = other
    with pytest.raises(ValueError, match="training dataset"):
        fit(path, same, validation=own())


@pytest.mark.parametrize("crash_at", [0, 1])
@pytest.mark.parametrize("wrap", [iter, lambda x: iter(list(x)), lambda x: data.DataLoader(x, None)])
def test_an_iterator_that_a_crash_left_partly_used_is_refused(path, wrap, crash_at):
    def batches(spoilt=None):
        return wrap((x, y[: 1 if n == spoilt else 8]) for n, (x, y) in enumerate(Jittered()))

    LEGACY.seed(0)
    used = batches(crash_at)
    with pytest.raises((ValueError, RuntimeError), match="cross_entropy"):
        fit(path, used, 1)
    with pytest.raises(ValueError, match="partly used"):
        fit(path, used, 1)


def test_a_new_generator_resumes_after_a_crash_in_the_first_step(path):
    with pytest.raises(TypeError):
        fit(path, iter(Jittered()), 1, scale=None)
    assert fit(path, iter(Jittered()), 1, seed=1) == fit(None, Jittered(), 1)


def test_checking_loses_nothing_from_a_source_with_state(path):
    class Endless(data.IterableDataset):
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __iter__(self):
            return ((X[i], Y[i]) for i in self.rng.integers(22, size=16))

    stream = Endless()
    fit(path, data.DataLoader(stream, 8), 1)
    assert fit(path, data.DataLoader(stream, 8)) == fit(None, data.DataLoader(Endless(), 8))
    for same in (True, False):
        path.unlink()
        fit(path, generator := iter(Jittered()), 1, stop_at=1)
        assert fit(path, generator if same else iter(Jittered()), 1) == fit(None, Jittered(), 1)
    with pytest.raises(ValueError, match="first batch"):
        fit(path, iter(Jittered(-X)), 1)


def test_a_version_1_checkpoint_resumes(path):
    """The file, from step 4, stands for those that users hold, so it is never written again."""
    shutil.copy(Path(__file__).with_name("version1.safetensors"), path)
    run, whole, options = Setup(seed=1), Setup(seed=1), {"patience": 5, "metrics": [accuracy]}
    whole.schedule = lr_scheduler.OneCycleLR(optim.Adam(whole.model.parameters()), 0.5, 12)
    whole.optimizer = whole.schedule.optimizer
    with pytest.raises(ValueError, match="lr of group 0 was"):
        whole.fit(3, checkpoint=path, **options)
    history = run.fit(3, checkpoint=path, **options)
    expected = Setup().fit(3, **options)
    np.testing.assert_allclose(history.step_losses, expected.step_losses, 1e-5)
    for name in ("loss", "accuracy", "val_accuracy", "lr"):
        np.testing.assert_allclose(history[name], expected[name], 1e-5)
    assert Setup().fit(4, checkpoint=path, **options)["epoch"] == [1, 2, 3, 4]


def test_changed_options_of_the_optimizer_are_used(path, capsys):
    batches, changed = [(X, Y)], {"lr": 0.01, "weight_decay": 0.5}
    before = np.array(fit(path, batches, 1)[0])
    with pytest.raises(ValueError, match=r"lr of group 0 was 0\.1 and is 0\.01, but its run is over"):
        fit(path, batches, 1, sgd=changed)
    after, _, rates = fit(path, batches, 2, sgd=changed, scale=0)
    np.testing.assert_allclose(after, before * (1 - 0.01 * 0.5), 1e-6)
    assert rates == [0.1, 0.01]
    assert "weight_decay of group 0 was 0 and is 0.5" in capsys.readouterr().err
    assert fit(path, batches, 3)[2] == [0.1, 0.01, 0.1]


def halving(optimizer, gamma=0.5):
    return lr_scheduler.ExponentialLR(optimizer, gamma)


SCHEDULES = [
    halving,
    lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=0.9),
    lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 1, 2),
    lambda o: lr_scheduler.MultiStepLR(o, [1, 2]),
    lambda o: lr_scheduler.LambdaLR(o, lambda epoch: 0.5**epoch),
    lambda o: lr_scheduler.SequentialLR(o, [lr_scheduler.LinearLR(o), halving(o)], [1]),
    lambda o: lr_scheduler.ChainedScheduler([lr_scheduler.LinearLR(o), halving(o)]),
]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_scheduled_rate_resumes_but_cannot_change(path, schedule):
    fit(path, [(X, Y)], schedule=schedule)
    with pytest.raises(ValueError, match=r"lr of group 0 was .* schedule"):
        fit(path, [(X, Y)], 3, schedule=schedule, sgd={"lr": 0.3})
    assert fit(path, [(X, Y)], 3, schedule=schedule) == fit(None, [(X, Y)], 3, schedule=schedule)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_rate_put_back_by_hand_is_refused(path, schedule):
    run = Setup()
    run.optimizer = optim.SGD(run.model.parameters(), 0.1)
    run.schedule, first = schedule(run.optimizer), run.optimizer.param_groups[0]["lr"]
    run.fit(2, checkpoint=path)
    run.optimizer.param_groups[0]["lr"] = first
    with pytest.raises(ValueError, match="lr of group 0 was"):
        run.fit(3, checkpoint=path)


def test_another_function_or_unit_for_the_schedule_is_refused(path):
    def decaying(gamma):
        return lambda o: lr_scheduler.ChainedScheduler([lr_scheduler.LambdaLR(o, lambda n: gamma**n)])

    fit(path, [(X, Y)], 1, schedule=decaying(0.5))
    with pytest.raises(ValueError, match="function gave the rates"):
        fit(path, [(X, Y)], schedule=decaying(0.9))
    with pytest.raises(ValueError, match="schedule_every was epoch and is step"):
        fit(path, [(X, Y)], schedule=decaying(0.5), schedule_every="step")


def test_another_loss_is_told_or_refused(path, capsys):
    Setup().fit(1, nn.CrossEntropyLoss(), checkpoint=path)
    with pytest.raises(ValueError, match=r"loss_fn was .*label_smoothing=0\.5.* is over"):
        Setup().fit(1, nn.CrossEntropyLoss(label_smoothing=0.5), checkpoint=path)
    Setup().fit(2, lambda o, y: 2 * F.cross_entropy(o, y), checkpoint=path)
    assert "loss_fn was" in capsys.readouterr().err


def test_under_a_schedule_divergence_names_a_remedy_that_is_not_refused(path):
    with np.errstate(all="ignore"), pytest.raises(FloatingPointError, match="name another file"):
        fit(path, [(X, Y)], scale=np.nan, schedule=halving)


def test_a_changed_schedule_or_scaler_is_refused(path):
    fit(path, [(X, Y)], 1, schedule=halving, scaler=amp.GradScaler("cpu"))
    with pytest.raises(ValueError, match=r"gamma of the schedule was 0\.5 and is 0\.9"):
        fit(path, [(X, Y)], schedule=lambda o: halving(o, 0.9), scaler=amp.GradScaler("cpu"))
    with pytest.raises(ValueError, match="growth_interval of the scaler"):
        fit(path, [(X, Y)], schedule=halving, scaler=amp.GradScaler("cpu", growth_interval=5))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_the_same_objects_resume_after_a_crash(path, schedule):
    def run(*plans, name):
        setup = Setup()
        setup.optimizer = optim.SGD(setup.model.parameters(), 0.1)
        setup.schedule = schedule(setup.optimizer)
        every = "epoch" if isinstance(setup.schedule, lr_scheduler.ReduceLROnPlateau) else "step"
        for plan in plans:
            steps = iter(range(plan))
            try:
                loss = lambda o, y: F.cross_entropy(o, y) + 0 / (plan - 1 - next(steps))  # noqa: B023, E731
                setup.fit(2, loss, checkpoint=name, validation=None, schedule_every=every)
            except ZeroDivisionError:
                pass
        return setup.weights()

    assert run(6, 99, name=path) == run(99, name=None)


@pytest.mark.parametrize("scale", [np.nan, np.inf])
def test_weights_that_diverged_are_not_saved(path, scale):
    fit(path, loader(), 1)
    saved = path.read_bytes()
    with np.errstate(all="ignore"):
        with pytest.raises(FloatingPointError, match=r"1\.weight holds NaN .* keeps the last finite"):
            fit(path, loader(), scale=scale)
        fit(path, loader(), scale=scale, stop_at=1)
    assert path.read_bytes() == saved
    assert fit(path, loader()) == fit(None, loader())


def test_with_patience_a_diverged_run_ends_on_its_best_weights(path):
    best = fit(path, loader(), 1, patience=2)[0]
    assert fit(path, loader(), 9, patience=2, scale=np.nan)[0] == best
    assert mg.load(path)["model"]["1.weight"].tolist() == best


def test_a_mask_of_infinities_is_no_divergence(path):
    run = Setup()
    run.model.register_buffer("mask", mg.full(2, -np.inf))
    assert run.fit(checkpoint=path).status == "finished"


def test_an_interrupt_keeps_the_best_weights_in_the_history(path):
    def stop(*_):
        if run.schedule.last_epoch == 4:
            signal.raise_signal(signal.SIGINT)
        return 0

    (first := Setup()).fit(1)
    run = Setup()
    run.model.load_state_dict(run.fit(patience=3, metrics=[stop]).best_weights)
    assert run.weights() == first.weights()
