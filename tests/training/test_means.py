"""An epoch's figure is what one batch of all its samples would give."""

from functools import partial

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import data, nn, optim
from minigrad.training import accuracy, evaluate, top_k_accuracy

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.standard_normal((7, 3, 5)), RNG.integers(3, size=(7, 5))
LABELS[:3], LABELS[4, 1:] = 0, 0  # so that with ignore_index=0 a whole batch is ignored
WEIGHT = np.array([0.1, 1, 7])


def errors(output, target):
    return abs(output[:, 0] - target)


MEANS = {
    "module": lambda o, y: nn.CrossEntropyLoss(WEIGHT, ignore_index=2, label_smoothing=0.1).to(o.device)(
        o, y
    ),
    "weighted": lambda o, y: F.cross_entropy(o, y, mg.asarray(WEIGHT, device=o.device)),
    "flat": lambda o, y: F.cross_entropy(o.swapaxes(1, 2).reshape(-1, 3), y.ravel(), ignore_index=0),
    "penalised": lambda o, y: 2 * F.cross_entropy(o, y, ignore_index=0) + mg.ones(9, device=o.device).mean(),
    "nll": partial(F.nll_loss, ignore_index=0),
    "summed": lambda o, y: F.nll_loss(o, y, ignore_index=1, reduction="sum") / (y != 1).sum(),
    "probabilities": lambda o, y: F.probability_cross_entropy(F.softmax(o, 1), y, ignore_index=0),
    "accuracy": partial(accuracy, ignore_index=0),
    "percent": lambda o, y: 100 * top_k_accuracy(o, y, 2, ignore_index=0).item(),
    "mse": lambda o, y: F.mse_loss(o[:, 0], y * 1.0, weight=y + 0.5),
    "l1": lambda o, y: F.l1_loss(o[:, 0], y * 1.0, weight=y + 0.5),
    "selected": lambda o, y: errors(o, y)[y != 1].mean(),
    "selected mse": lambda o, y: F.mse_loss(o[:, 0][y != 1], y[y != 1] * 1.0),
    "where": lambda o, y: errors(o, y).mean(where=y != 1),
    "masked": lambda o, y: (errors(o, y) * (y != 1)).sum() / (y != 1).sum(),
    "guarded": lambda o, y: (errors(o, y) * (y != 1)).sum() / ((y != 1).sum() + 1e-30),
    "count first": lambda o, y: (n := (y != 1).sum()) * 0 + (errors(o, y) * (y != 1)).sum() / (n * 1.0),
    "item": lambda o, y: (errors(o, y) * (y != 1)).sum() / (y != 1).sum().item(),
    "max": lambda o, y: F.nll_loss(o, y, ignore_index=0, reduction="sum") / max(int((y != 0).sum()), 1),
    "maximum": lambda o, y: (errors(o, y) * (y != 0)).sum() / mg.maximum((y != 0).sum(), 1),
    "sum and penalty": lambda o, y: errors(o, y).sum() / len(o) + mg.ones(9, device=o.device).sum(),
    "by column": lambda o, y: errors(o, y).mean(0).mean(),
    "by sample": lambda o, y: errors(o, y).sum() / len(o),
}


@pytest.mark.parametrize("name", MEANS)
def test_batches_give_the_mean_of_the_whole(name, device):
    f = MEANS[name]
    whole = float(f(mg.tensor(SCORES, device=device), mg.tensor(LABELS, device=device)))
    batches = data.DataLoader(data.TensorDataset(SCORES, LABELS), 3, device=device)
    assert evaluate(nn.Identity(), f, batches, {"f": f}) == pytest.approx({"loss": whole, "f": whole}, 1e-12)


def test_training_figures_match_pytorchs_on_the_whole(torch):
    model = nn.Conv1d(3, 3, 1).double()
    batches = data.DataLoader(data.TensorDataset(SCORES, LABELS), 3)
    loss = partial(F.cross_entropy, weight=WEIGHT, ignore_index=0)
    history = mg.fit(model, loss, optim.SGD(model.parameters(), 0), batches, progress=False)
    given = map(torch.tensor, (model(mg.tensor(SCORES)).numpy(), LABELS, WEIGHT))
    assert history["loss"] == pytest.approx(
        [torch.nn.functional.cross_entropy(*given, ignore_index=0).item()]
    )


def test_several_losses_count_by_their_samples():
    def f(o, y):
        return F.nll_loss(o, y, ignore_index=1) + F.mse_loss(o, 0 * o)

    batches = data.DataLoader(data.TensorDataset(SCORES, LABELS), 3)
    expected = np.average([f(*batch).item() for batch in batches], weights=[3, 3, 1])
    assert evaluate(nn.Identity(), f, batches)["loss"] == pytest.approx(expected)


def test_a_compiled_loss_trains_compiled_and_is_evaluated_exactly():
    loss, model = mg.compile(lambda o, y: F.cross_entropy(o, y, ignore_index=1)), nn.Conv1d(3, 3, 1).double()
    batches = data.DataLoader(data.TensorDataset(SCORES, LABELS), 3)
    mg.fit(model, loss, optim.SGD(model.parameters()), batches, progress=False)
    assert "watching" not in loss.explain()
    whole = F.cross_entropy(model(mg.tensor(SCORES)), mg.tensor(LABELS), ignore_index=1).item()
    assert evaluate(model, loss, batches)["loss"] == pytest.approx(whole)


def test_sequences_of_several_lengths():
    batches = [(np.full((2, length), value), np.zeros((2, length))) for length, value in [(1, 5.0), (4, 0.0)]]
    metrics = {"token": lambda o, y: (o == y).mean(), "sequence": lambda o, y: (o == y).all(1).mean()}
    assert evaluate(nn.Identity(), F.l1_loss, batches, metrics) == {"loss": 1, "token": 0.8, "sequence": 0.5}


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_samplers_padding_is_left_out(size, drop_last):
    model, values = nn.Linear(1, 1, bias=False), 2.0 ** np.arange(7, dtype="f")[:, None]
    samples = data.TensorDataset(0 * values, values)
    for rank in range(3):
        sampler = data.DistributedSampler(samples, 3, rank, shuffle=False)
        batches = data.DataLoader(samples, size, sampler=sampler, drop_last=drop_last)
        options = {"validation": batches, "metrics": {"m": lambda o, y: y.mean()}, "progress": False}
        history = mg.fit(model, F.l1_loss, optim.SGD(model.parameters()), batches, **options)
        figures = [history[name][0] for name in ("loss", "m", "val_loss", "val_m")]
        figures.append(evaluate(model, F.l1_loss, batches)["loss"])
        assert figures == pytest.approx([values[rank::3][: len(batches) * size].mean()] * 5)
