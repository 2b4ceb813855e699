"""Random functions in a trace: a small step that draws, and pure ops for the rest."""

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._core.op import Op
from minigrad._graph import run, trace
from minigrad._graph.batching import vmap
from minigrad.nn._dropout import dropout_mask
from tests.graph.test_backward import gradient, replays

R = mg.random
CALLS = {
    "random": lambda x: R.random(3, mg.float16, device=x.device),
    "standard_normal": lambda x: R.standard_normal(x.shape, device=x.device),
    "normal": lambda x: R.normal(x, x[0], (2, 3)),
    "normal, untracked": lambda x: R.normal(x.detach(), 2),
    "uniform": lambda x: R.uniform(x, 9.0),
    "gamma": lambda x: R.gamma(x.detach(), x),
    "poisson": lambda x: R.poisson(x.detach()),
    "dirichlet": lambda x: R.dirichlet(x.detach(), 2),
    "integers": lambda x: R.integers(x.astype(int), 100),
    "choice": lambda x: R.choice(x, 5, p=x.detach() / x.detach().sum()),
    "choice of a count": lambda x: R.choice(x.astype(int).sum(), 5),
    "permutation": R.permutation,
    "permuted": R.permuted,
    "shuffle": lambda x: R.shuffle(y := x * 2) or y,
    "multivariate_normal": lambda x: R.multivariate_normal(x, mg.diag(x), method="cholesky"),
    "multivariate_normal, by svd": lambda x: R.multivariate_normal(x, mg.diag(x.detach())),
    "RandomCrop": lambda x: mg.data.RandomCrop(2)(mg.outer(x, x)[None]),
    "RandomHorizontalFlip": lambda x: mg.data.RandomHorizontalFlip()(mg.outer(x, x)[None, :, :2]),
    "out": lambda x: R.random(out=mg.zeros_like(x)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_draws_what_an_eager_call_would(name, device):
    function = gradient(lambda x: CALLS[name](x) * x.sum())
    graph = replays(function, [[1.0, 2.0, 3.0]], [[4.0, 0.5, 2.5]], device)
    assert [isinstance(step.function, Op) and step.function.draws for step in graph.steps if step.draws] == [
        True
    ]


def test_a_replay_moves_the_generator_that_was_traced():
    ours, theirs = R.default_rng(1), np.random.default_rng(1)
    first, graph = trace(lambda: ours.normal(size=2))
    assert [first.tolist(), run(graph).tolist()] == theirs.normal(size=(2, 2)).tolist()


def test_a_replay_checks_the_parameters():
    _, graph = trace(lambda x: R.uniform(x, 1.0), mg.zeros(2, requires_grad=True))
    with pytest.raises(ValueError, match="high must not be below"):
        run(graph, mg.full(2, 3.0, requires_grad=True))


def test_dropout_draws_only_a_seed():
    _, graph = trace(F.dropout, mg.ones(5))
    assert [(step.name, step.pure) for step in graph.steps] == [
        ("draw_seed", False),
        ("dropout_mask", True),
        ("dropout", True),
    ]


def test_several_seeds_give_the_mask_of_each(device):
    seeds, options = (
        np.array([1, 2**62, 7]),
        {"shape": (3, 5), "limit": 2**31, "device": mg.ones(1, device=device).device},
    )
    each = [dropout_mask.apply(mg.tensor(seed), **options).tolist() for seed in seeds]
    assert dropout_mask.apply(mg.tensor(seeds), **options).tolist() == each


@pytest.mark.parametrize("name", [name for name in CALLS if name != "out"])
def test_vmap_draws_for_each_example(name):
    mg.manual_seed(0)
    x = mg.tensor([1.0, 2.0, 3.0])
    drawn = vmap(CALLS[name])(mg.stack([x] * 600)).astype(float)
    looped = mg.stack([CALLS[name](x) for _ in range(300)]).astype(float)
    assert drawn.shape[1:] == looped.shape[1:]
    np.testing.assert_allclose(drawn.std(0).numpy(), looped.std(0).numpy(), rtol=0.35)
    assert (abs(drawn.mean(0) - looped.mean(0)) < 0.35 * looped.std(0)).all()


@pytest.mark.parametrize("size", [64, 2**15])
def test_vmap_drops_other_elements_of_each_example(size):
    mg.manual_seed(0)
    with dispatch.settings(kernels=False):
        y, g = vmap(mg.value_and_grad(lambda x: F.dropout(x).sum()))(mg.ones((3, size)))
    assert y.tolist() == g.sum(1).tolist()
    assert len({row.tobytes() for row in g}) == 3
