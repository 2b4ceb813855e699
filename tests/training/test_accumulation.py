"""A step of several batches is the step of one batch of all their samples."""

import signal

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import data, nn, optim
from minigrad.training import accuracy
from tests.data.test_epochs import Rewinding
from tests.training.runs import Setup, X, Y, loader, numbers

# In batches of 3, a step's first, a step's middle and a step's last batch have no label.
SOME = np.where(np.isin(np.arange(22), [0, 1, 2, 4, 6, 7, 8, 12, 13, 14]), -100, Y)


def masked(output, target):
    kept = target >= 0
    with np.errstate(invalid="ignore"):
        return (output.sum(1) ** 2 * kept).sum() / kept.sum()


def train(size, accumulate, loss=F.cross_entropy, device="cpu", scale=None, **options):
    mg.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)).to(device).double()
    optimizer = optim.SGD(model.parameters(), 0.1)
    history = mg.fit(
        model,
        loss,
        optimizer,
        data.DataLoader(data.TensorDataset(X, SOME), size),
        2,
        accumulate=accumulate,
        metrics=[accuracy],
        schedule=optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 6),
        scaler=scale and mg.amp.GradScaler(init_scale=scale),
        progress=False,
        **options,
    )
    weights = [x for p in model.parameters() for x in p.detach().ravel().tolist()]
    return [
        *weights,
        *history.step_losses,
        *history["loss"],
        *history["lr"],
        *np.round(history["accuracy"], 5),
    ]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    "options",
    [{}, {"loss": masked}, {"max_grad_norm": 0.2}, {"scale": 1024, "max_grad_norm": 0.2}],
)
def test_it_equals_the_large_batch(options, device):
    found, expected = train(3, 3, device=device, **options), train(9, 1, device=device, **options)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, expected, 1e-10, 1e-12)


@pytest.mark.slow
def test_it_compiles():
    np.testing.assert_allclose(train(3, 3, scale=64, compile=True), train(9, 1), 1e-10, 1e-12)


def test_sparse_and_16_bit_gradients():
    def weights(size, accumulate):
        mg.manual_seed(0)
        model = nn.Sequential(nn.Embedding(3, 2, sparse=True), nn.Linear(2, 4)).to(mg.float16)
        batches = data.DataLoader(data.TensorDataset(Y, (X * 40).astype(np.float16)), size)
        optimizer = optim.SGD(model.parameters(), 0.05)
        mg.fit(model, F.mse_loss, optimizer, batches, accumulate=accumulate, progress=False)
        return model[0].weight.detach().numpy()

    found = weights(4, 9)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, weights(22, 1), atol=4e-3)


def test_a_short_step_does_not_restart_its_loader():
    class Batches(Rewinding):
        def __next__(self):
            super().__next__()
            return X, Y

    setup = Setup()
    setup.loader = Batches()
    assert len(setup.fit(1, accumulate=2).step_losses) == 3


@pytest.mark.parametrize("at", [1, 4, 5, 7])
def test_an_interrupt_finishes_the_step_and_the_run_resumes_exactly(at, tmp_path):
    def begun():
        setup = Setup()
        setup.loader = loader(5, sampler=data.RandomSampler(X, generator=mg.random.default_rng(1)))
        return setup

    calls = iter(range(1, 99))

    def loss(output, target):
        if mg.is_grad_enabled() and next(calls) == at:
            signal.raise_signal(signal.SIGINT)
        return F.cross_entropy(output, target)

    options = {"accumulate": 2, "checkpoint": tmp_path / "run"}
    unbroken = begun()
    expected = unbroken.fit(accumulate=2)
    broken = begun().fit(loss=loss, **options)
    assert (broken.status, len(broken.step_losses)) == ("interrupted", {1: 1, 4: 2, 5: 3, 7: 4}[at])
    with pytest.raises(ValueError, match="accumulate was 2 and is 1"):
        begun().fit(loss=loss, checkpoint=tmp_path / "run")
    resumed = begun()
    assert numbers(resumed.fit(loss=loss, **options)) == numbers(expected)
    assert resumed.weights() == unbroken.weights()


@pytest.mark.parametrize(("value", "error"), [(0, ValueError), (1.5, TypeError), (True, TypeError)])
def test_bad_counts(value, error):
    with pytest.raises(error, match="accumulate"):
        Setup().fit(accumulate=value)
