"""The losses and distances: beside PyTorch's, and on inputs that break the plain formulas."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn
from tests.helpers import assert_close, gradient, leaf
from tests.nn.test_against_pytorch import assert_same_values_and_gradients

few = settings(max_examples=settings().max_examples // 4)
INF = np.inf


def one_of(*options):
    return st.sampled_from(options)


REDUCTION = {"reduction": one_of("mean", "sum", "none")}
WEIGHT = one_of(None, np.array([0.5, 2.0, 0.0]))
# Whole and half numbers land on the kinks.
INPUTS = {
    "x": lambda rng, shape: rng.integers(-3, 4, shape) / 2,
    "v": lambda rng, shape: rng.standard_normal(shape),
    "p": lambda rng, shape: rng.uniform(0.01, 0.99, shape),
    "s": lambda rng, shape: rng.choice([-1, 1], shape),
    "r": lambda rng, shape: rng.choice([-1, 1], shape[:-1]),
}
MODULES = {
    "MSELoss": ("xx", REDUCTION),
    "L1Loss": ("xx", REDUCTION),
    "SmoothL1Loss": ("xx", REDUCTION | {"beta": one_of(1.0, 0.0, 1.5)}),
    "HuberLoss": ("xx", REDUCTION | {"delta": one_of(1.0, 0.3, 1.5)}),
    "BCELoss": ("pp", REDUCTION | {"weight": WEIGHT}),
    "BCEWithLogitsLoss": ("xp", REDUCTION | {"weight": WEIGHT, "pos_weight": WEIGHT}),
    "KLDivLoss": (
        "xp",
        {"reduction": one_of("batchmean", "mean", "sum", "none"), "log_target": st.booleans()},
    ),
    "MarginRankingLoss": ("xxs", REDUCTION | {"margin": one_of(0.5, 0.0)}),
    "CosineEmbeddingLoss": ("vvr", REDUCTION | {"margin": one_of(0.0, -0.5, 0.5)}),
    "TripletMarginLoss": (
        "vvv",
        REDUCTION
        | {"margin": one_of(1.0, 0.2), "p": one_of(2, 1, 3), "eps": one_of(1e-6, 0.1), "swap": st.booleans()},
    ),
    "CosineSimilarity": ("vv", {"dim": one_of(-1, 0)}),
    "PairwiseDistance": (
        "vv",
        {"p": one_of(2, 1, 0.5, INF), "eps": one_of(1e-6, 0.1), "keepdim": st.booleans()},
    ),
}


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("name", MODULES)
@few
@given(data=st.data())
def test_modules_match_pytorch(name, torch, device, data):
    kinds, strategies = MODULES[name]
    options, shape = data.draw(st.fixed_dictionaries(strategies)), data.draw(one_of((5, 3), (3,)))
    rng = np.random.default_rng(0)
    ours, theirs = (
        getattr(lib.nn, name)(**{k: lib.tensor(v) if np.ndim(v) else v for k, v in options.items()})
        for lib in (mg, torch)
    )
    arrays = [np.asarray(INPUTS[kind](rng, shape)) for kind in kinds]
    assert_same_values_and_gradients(torch, ours, theirs, arrays, device)


def assert_same_calls(torch, call, arrays, device):
    """`call(library, *tensors)` gives the same in both libraries."""
    ours, theirs = nn.Module(), torch.nn.Module()
    ours.forward, theirs.forward = (lambda *xs: call(mg, *xs)), (lambda *xs: call(torch, *xs))
    assert_same_values_and_gradients(torch, ours, theirs, arrays, device)


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss"])
def test_weighted_means_match_pytorch(name, torch, device):
    arrays = list(3 * np.random.default_rng(0).random((3, 4, 2)))
    assert_same_calls(
        torch, lambda lib, x, t, w: getattr(lib.nn.functional, name)(x, t, weight=w), arrays, device
    )


@pytest.mark.parametrize("shapes", [((4, 1, 3), (2, 3)), ((2, 1), (2, 3)), ((), ())])
def test_cosine_similarity_broadcasts_like_pytorch(shapes, torch, device):
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    assert_same_calls(torch, lambda lib, a, b: lib.nn.functional.cosine_similarity(a, b, -1), arrays, device)


@few
@given(data=st.data())
def test_ctc_matches_pytorch_through_log_softmax(torch, device, data):
    rng, blank = np.random.default_rng(data.draw(st.integers(0, 99))), data.draw(one_of(0, 2))
    loss = {"blank": blank, "reduction": data.draw(REDUCTION["reduction"]), "zero_infinity": True}
    x, targets = rng.standard_normal((6, 4, 3)), (blank + rng.integers(1, 3, (4, 3))) % 3
    frames, lengths, layout = (
        rng.integers(1, 7, 4),
        rng.integers(0, 4, 4),
        data.draw(one_of("padded", "joined", "one")),
    )
    if layout == "joined":
        targets = np.concatenate([row[:n] for row, n in zip(targets, lengths, strict=True)])
    elif layout == "one":
        x, targets, frames, lengths = x[:, 0], targets[0, : lengths[0]], frames[0, ...], lengths[0, ...]

    def call(lib, x, *rest):
        return lib.nn.CTCLoss(**loss)(lib.nn.functional.log_softmax(x, -1), *rest)

    assert_same_calls(torch, call, [x, targets, frames, lengths], device)


def test_ctc_reads_nothing_past_the_lengths(device):
    x = np.log(np.full((3, 1, 2), 0.5))
    x[2] = np.nan
    grad = gradient(lambda x: F.ctc_loss(x, [[1, -7]], [2], [1]), x, device=device)
    assert_close(grad[:, 0], [[-1 / 3, -2 / 3], [-1 / 3, -2 / 3], [0, 0]])


@pytest.mark.parametrize(("zero_infinity", "cost"), [(False, INF), (True, 0)])
def test_ctc_of_an_unreachable_target_has_gradient_zero(zero_infinity, cost, device):
    x = leaf([[[-INF, 0]] * 2] * 2, device)
    losses = F.ctc_loss(x, [1, 1, 1], [2, 2], [2, 1], reduction="none", zero_infinity=zero_infinity)
    losses.sum().backward()
    assert losses.tolist() == [cost, 0]
    assert x.grad.tolist() == [[[0, 0], [0, -1]]] * 2


def test_ctc_gradient_survives_a_huge_loss(device):
    grad = gradient(lambda x: F.ctc_loss(x, [1], 2, 1), np.full((2, 2), -1e30), device=device)
    assert_close(grad, [[-1 / 3, -2 / 3]] * 2)


def test_a_zero_vector_has_cosine_zero_and_gradient_zero(device):
    a, b = leaf([[0, 0]], device), leaf([[1, 2]], device)
    for eps in (1e-8, 0):
        cosine = F.cosine_similarity(a, b, eps=eps)
        assert cosine.tolist() == [0]
        assert [g.tolist() for g in mg.autograd.grad(cosine.sum(), [a, b])] == [[[0, 0]]] * 2


@pytest.mark.parametrize(("scale", "eps", "cosine"), [(8e37, 1e-8, 0.6), (1e-25, 0, 0.6), (1e-9, 1e-8, 0.3)])
def test_cosine_stays_in_range_and_honours_eps(scale, eps, cosine, device):
    x = mg.tensor([[3 * scale, 4 * scale]], mg.float32, device=device)
    assert_close(F.cosine_similarity(x, [[1, 0]], eps=eps), [cosine])


@pytest.mark.parametrize(
    ("loss", "x", "value", "grad"),
    [
        (lambda x: F.pairwise_distance(x, [0, 0]), [3e19, 4e19], 5e19, [0.6, 0.8]),
        (lambda x: F.pairwise_distance(x, x.detach(), eps=0), [1, 2], 0, [0, 0]),
        (lambda x: F.mse_loss(x, 0), [2e19, 0], 2e38, [2e19, 0]),
        (lambda x: F.l1_loss(x, 0.0), [3e38, 3e38], 3e38, [0.5, 0.5]),
        (lambda x: F.huber_loss(x, 0), [-1e30, 0], 5e29, [-0.5, 0]),
        (lambda x: F.binary_cross_entropy(x, [1, 0, 0, 1]), [0, 1, 0, 1], 50, [0, 0, 0.25, -0.25]),
        (lambda x: F.binary_cross_entropy(x, [0]), [1e-20], 1e-20, [1]),
        (lambda x: F.binary_cross_entropy_with_logits(x, [1, 0]), [INF, -INF], 0, [0, 0]),
        (lambda x: F.binary_cross_entropy_with_logits(x, [0, 0]), [1e30, 0], 5e29, [0.5, 0.25]),
        (lambda x: F.binary_cross_entropy_with_logits(x, [1]), [30], np.exp(-30), [-np.exp(-30)]),
        (lambda x: F.kl_div(x, [0, 1], reduction="sum"), [-INF, -2], 2, [0, -1]),
        (lambda x: F.kl_div(x.detach(), x, log_target=True), [-INF, 0], 0, [0, 0.5]),
        (lambda x: F.mse_loss(x, 0, weight=[0, 0]), [1, 2], 0, [0, 0]),
    ],
)
def test_hard_inputs(loss, x, value, grad, device):
    x = leaf(x, device, mg.float32)
    result = loss(x)
    result.backward()
    assert result.dtype == mg.float32
    assert_close(result, value)
    assert_close(x.grad, grad)


@pytest.mark.parametrize("dtype", [mg.float16, mg.bfloat16])
@pytest.mark.parametrize("name", MODULES)
def test_sixteen_bits_accumulate_in_float32(name, dtype, device):
    rng, module = np.random.default_rng(0), getattr(nn, name)()
    narrow = [mg.tensor(INPUTS[kind](rng, (2, 3000)), dtype, device=device) for kind in MODULES[name][0]]
    result = module(narrow[0].requires_grad_(), *narrow[1:])
    result.sum().backward()
    assert result.dtype == narrow[0].grad.dtype == dtype
    assert_close(result, module(*(x.astype(mg.float64) for x in narrow)), 5e-3)


@pytest.mark.parametrize("name", [name for name in MODULES if name.endswith("Loss")])
def test_a_mean_over_nothing_is_zero(name):
    arrays = [INPUTS[kind](np.random.default_rng(0), (0, 3)) for kind in MODULES[name][0]]
    assert getattr(nn, name)()(*arrays).item() == 0


def test_a_broadcast_target_warns():
    with pytest.warns(UserWarning, match=r"mse_loss: input \(2, 3\) and target \(3,\)"):
        assert F.mse_loss(mg.ones((2, 3)), mg.zeros(3)).item() == 1


@pytest.mark.parametrize(
    ("loss", "error"),
    [
        (lambda x: F.binary_cross_entropy(2 * x, x), RuntimeError),
        (lambda x: F.binary_cross_entropy(x, -x), RuntimeError),
        (lambda x: F.cosine_embedding_loss(x, x, 0), ValueError),
    ],
)
def test_values_out_of_range_raise(loss, error, device):
    with pytest.raises(error if device == "cpu" else IndexError):
        loss(mg.ones(2, device=device)).item()


@pytest.mark.parametrize("call", [lambda x: F.mse_loss(x, x[0]), lambda x: mg.var(x[0, :1], ddof=1)])
def test_a_warning_names_the_users_line(call):
    with np.errstate(all="ignore"), pytest.warns((UserWarning, RuntimeWarning)) as caught:
        call(mg.ones((3, 2)))
    assert caught[0].filename == __file__
