import numpy as np
import pytest

import minigrad as mg
from tests.helpers import assert_close
from tests.optim.signatures import arguments

LOSSES = {
    "rosenbrock": lambda lib, x, z: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
    "waves": lambda lib, x, z: lib.sin(3 * x).sum() + (x * x).sum() / 9 + (abs(z - x[0]) ** 2).sum() / 50,
    "far": lambda lib, x, z: lib.sqrt(1 + (x - 300) ** 2).sum() + (abs(z) ** 4).sum(),
}


def make(lib, name, placement=None, **options):
    starts = np.array([-1.2, 1.0, 0.4]), np.array([[1 + 2j], [-0.5j]])
    params = [lib.tensor(x, requires_grad=True, **placement or {}) for x in starts]
    optimizer, losses = lib.optim.LBFGS(params, **options), []

    def closure():
        optimizer.zero_grad()
        (loss := LOSSES[name](lib, *params)).backward()
        losses.append(loss.item())
        return loss

    return params, optimizer, closure, losses


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.1, "max_iter": 3},
        {"line_search_fn": "strong_wolfe", "max_iter": 4, "max_eval": 40, "history_size": 3},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 4},
    ],
)
def test_it_tries_the_points_that_pytorch_tries(name, options, torch):
    ours, theirs = make(mg, name, **options), make(torch, name, **options)
    for _ in range(2):
        assert_close(*(optimizer.step(closure).item() for _, optimizer, closure, _ in (ours, theirs)), 1e-6)
    assert_close(ours[3], theirs[3], 1e-6)
    for p, t in zip(ours[0], theirs[0], strict=True):
        assert_close(p, t.detach(), 1e-6)
    assert arguments(mg.optim.LBFGS) == arguments(torch.optim.LBFGS)


def test_it_finds_the_minimum_and_resumes(device, tmp_path):
    options = {"placement": {"device": device}, "line_search_fn": "strong_wolfe", "max_iter": 10}
    (params, optimizer, closure, _), (resumed, other, again, _) = (
        make(mg, "rosenbrock", **options) for _ in "ab"
    )
    optimizer.step(closure)
    mg.save(optimizer.state_dict(), tmp_path / "state")
    other.load_state_dict(mg.load(tmp_path / "state"))
    resumed[0].data = params[0].detach().copy()
    for _ in range(6):
        optimizer.step(closure), other.step(again)
    assert params[0].tolist() == resumed[0].tolist() == pytest.approx([1, 1, 1], abs=1e-4)


def test_the_line_search_backs_away_from_nan():
    x = mg.tensor([2.0], requires_grad=True)
    optimizer = mg.optim.LBFGS([x], lr=50, max_eval=99, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        with np.errstate(invalid="ignore"):
            (loss := (x - np.log(x)).sum()).backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-3)
