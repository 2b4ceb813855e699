"""A whole training step leaves the state that the eager one does."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import amp, data, nn, optim
from minigrad._base.trees import leaves
from minigrad._core.backward import Pass
from tests.compiler.programs import assert_same

OPTIMIZERS = {
    "SGD": lambda params: optim.SGD(params, 0.1, momentum=0.9, weight_decay=0.01),
    "AdamW": lambda params: optim.AdamW(params, 0.01),
}


class Trainer:
    def __init__(self, device, optimizer="SGD", mixed=False, norm=nn.LayerNorm):
        mg.manual_seed(0)
        layers = nn.Linear(4, 8, bias=False), norm(8), nn.ReLU(True), nn.Dropout(0.25), nn.Linear(8, 3)
        self.model, self.device, self.mixed = nn.Sequential(*layers).to(device), device, mixed
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())
        self.schedule = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 10)
        self.scaler, self.runs = amp.GradScaler(device, 2.0**8, growth_interval=2), 0

    def step(self, x, labels):
        self.runs += 1
        with amp.autocast(self.device, np.float16, enabled=self.mixed):
            loss = F.cross_entropy(self.model(x), labels)
        self.optimizer.zero_grad()
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.schedule.step()
        return loss, norm

    def state(self):
        parts = self.model, self.optimizer, self.schedule, self.scaler
        return leaves([[part.state_dict() for part in parts], [p.grad for p in self.model.parameters()]])


def batch(seed, device="cpu"):
    rng = np.random.default_rng(seed)
    x, labels = rng.standard_normal((6, 4), np.float32), rng.integers(0, 3, 6)
    return mg.tensor(x, device=device), mg.tensor(labels, device=device)


def assert_same_state(got, expected, tolerance=1e-5):
    for a, b in zip(got, expected, strict=True):
        if isinstance(b, mg.Tensor):
            assert_same(a, b, tolerance)
        else:
            assert a == b


def train(trainer, step, batches):
    mg.manual_seed(1)
    return [*leaves([step(*each) for each in batches]), *trainer.state(), mg.random.random(2)]


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(
    "options",
    [{}, {"optimizer": "AdamW", "norm": nn.BatchNorm1d}, {"mixed": True}],
    ids=["SGD", "AdamW", "mixed"],
)
def test_the_state_is_that_of_eager_steps(jit, pure, device, options):
    batches = [batch(seed, device) for seed in range(8)]
    if "norm" not in options:
        batches[4][0][0] = np.inf  # the scaler skips this step
    ours, theirs = Trainer(device, **options), Trainer(device, **options)
    step = jit(ours.step)
    with np.errstate(all="ignore"):
        got, expected = train(ours, step, batches), train(theirs, theirs.step, batches)
    assert_same_state(got, expected, 1e-2 if "mixed" in options else 1e-5)
    assert ours.runs == (1 if pure else 8) and "eagerly" not in step.explain()
    assert "norm" in options or ": 1 trace\n" in step.explain()


@pytest.mark.slow
def test_with_generated_code(jit):
    batches, ours, theirs = [batch(seed) for seed in range(8)], Trainer("cpu"), Trainer("cpu")
    assert_same_state(train(ours, jit(ours.step), batches), train(theirs, theirs.step, batches))


@pytest.mark.usefixtures("interpreted")
def test_a_bad_label_stops_the_step_before_it_changes_anything(jit):
    trainer = Trainer("cpu")
    step = jit(trainer.step)
    train(trainer, step, map(batch, range(3)))
    before, (x, labels) = copy.deepcopy(trainer.state()), batch(3)
    labels[2] = 7
    with pytest.raises(IndexError, match="got 7 at position 2"):
        step(x, labels)
    assert_same_state(trainer.state(), before, 0)


@pytest.mark.usefixtures("interpreted")
def test_no_rule_runs_in_python_once_a_step_is_compiled(jit, monkeypatch):
    trainer = Trainer("cpu")
    step = jit(trainer.step)
    train(trainer, step, map(batch, range(3)))
    monkeypatch.setattr(mg._core.backward.Pass, "run", None)
    assert np.isfinite(step(*batch(3))[0])


@pytest.mark.usefixtures("interpreted")
def test_ignored_rows_that_turn_up_later_stay_out_of_the_gradient(jit):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3))

    def gradients(x, labels):
        model.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        return [p.grad for p in model.parameters()]

    for ignored_at_first in (False, True):
        compiled = jit(gradients)
        for i in range(5):
            x, labels = batch(i)
            labels[0] = -100 if ignored_at_first or i >= 3 else 0
            x[0] = np.nan if i == 4 else 0
            got = compiled(x, labels)
            assert all(np.isfinite(g).all() for g in got)
            assert_same_state(got, gradients(x, labels))


@pytest.mark.usefixtures("interpreted")
def test_gradients_add_up_over_calls(jit):
    w = mg.ones(2, requires_grad=True)
    compiled = jit(lambda x: (w * x).sum().backward())
    for i in range(5):
        compiled(mg.full(2, i + 0.0))
    assert w.grad.tolist() == [10, 10]


@pytest.mark.usefixtures("interpreted")
def test_fit_compiles_the_model():
    def fitted(compile):
        trainer, (x, labels) = Trainer("cpu"), batch(0)
        loader = data.DataLoader(data.TensorDataset(x, labels), 4, shuffle=True)
        kinds = []
        trainer.model[-1].register_forward_hook(lambda module, args, y: kinds.append(type(y) is mg.Tensor))
        history = mg.fit(
            trainer.model, F.cross_entropy, trainer.optimizer, loader, 4, validation=loader, compile=compile,
            progress=False,
        )  # fmt: skip
        assert kinds[-1] != compile  # whether its ops were waiting
        return [mg.tensor(history[name]) for name in ("loss", "val_loss")] + trainer.state()

    assert_same_state(fitted(True), fitted(False))
    with pytest.raises(TypeError, match="compile must be True or False"):
        fitted("yes")


@pytest.mark.parametrize("loss_fn", [F.cross_entropy, lambda y, labels: (y[:, 0] - labels).var() + y.mean()])
def test_fit_compiles_the_backward_pass_and_weighs_batches_as_ever(loss_fn, monkeypatch):
    def fitted(compile):
        mg.manual_seed(0)
        model, labels = mg.nn.Linear(2, 3), mg.tensor([0, -100, 2, 1, 1, -100, -100, 0, 2])
        batches = [(mg.random.random((3, 2)).astype(np.float32), part) for part in labels.reshape(3, 3)]
        optimizer, metrics = mg.optim.SGD(model.parameters(), 0.01), {"spread": lambda y, _: y.std()}
        passes.clear()
        history = mg.fit(
            model, loss_fn, optimizer, batches, 4, validation=batches, metrics=metrics, compile=compile,
            progress=False,
        )  # fmt: skip
        return [mg.tensor(history[name]) for name in ("loss", "val_loss", "spread")] + [model.weight]

    passes, run = [], Pass.run
    monkeypatch.setattr(Pass, "run", lambda *args: passes.append(None) or run(*args))
    expected = fitted(False)
    assert len(passes) == 12
    for got, wanted in zip(fitted(True), expected, strict=True):
        np.testing.assert_allclose(got.detach(), wanted.detach(), rtol=1e-4)
    assert len(passes) <= 3


@pytest.mark.slow
def test_the_benchmark_runs(torch):
    script = Path(__file__).parents[2] / "benchmarks/compiled_steps.py"
    options = ["--tiny", "--seconds", "0", "--no-torch-compile", "--only", "llama"]
    table = subprocess.check_output([sys.executable, script, *options], text=True)
    assert table.splitlines()[-1].startswith("| llama | ") and table.splitlines()[-1].count(" ms") == 4


@pytest.mark.usefixtures("interpreted")
def test_a_step_that_averages_the_weights(jit):
    def run(wrap):
        trainer = Trainer("cpu")
        averaged = optim.swa_utils.AveragedModel(trainer.model).eval()

        def step(x, labels):
            trainer.step(x, labels)
            averaged.update_parameters(trainer.model)
            return averaged(x)

        return [*train(trainer, wrap(step), map(batch, range(5))), *averaged.state_dict().values()]

    assert_same_state(run(jit), run(lambda step: step))
