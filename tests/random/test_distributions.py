import copy
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad.testing import gradcheck, gradgradcheck
from tests import emulator

MATRIX = np.arange(12.0).reshape(3, 4)
COV = [[2, 0.5], [0.5, 1]]
ARGUMENTS = {
    **dict.fromkeys(["random", "standard_normal", "standard_exponential", "standard_cauchy"], ()),
    **dict.fromkeys(
        ["uniform", "normal", "lognormal", "laplace", "logistic", "gumbel", "gamma"], (1, [2, 3])
    ),
    **dict.fromkeys(["beta", "f", "noncentral_chisquare", "vonmises", "wald", "integers"], (2, [5, 9])),
    **dict.fromkeys(["exponential", "rayleigh", "standard_gamma", "standard_t", "chisquare"], ([2, 3],)),
    **dict.fromkeys(["pareto", "power", "weibull", "poisson", "zipf", "dirichlet", "choice"], ([2, 3],)),
    **dict.fromkeys(["binomial", "negative_binomial", "multinomial"], (9, [0.25, 0.75])),
    **dict.fromkeys(["noncentral_f", "triangular", "hypergeometric"], (2, 3, 4)),
    **dict.fromkeys(["geometric", "logseries"], (0.5,)),
    "multivariate_hypergeometric": ([3, 4], 2),
    "multivariate_normal": ([1, 2], COV),
}
FAMILIES = [
    "uniform",
    "normal",
    "lognormal",
    "laplace",
    "logistic",
    "gumbel",
    "exponential",
    "rayleigh",
    "gamma",
]


def test_every_method_of_numpys_is_here_with_its_parameters():
    names = {name for name in dir(np.random.Generator) if not name.startswith("_")}
    assert names <= set(dir(mg.random.Generator))
    assert names - set(mg.random.__all__) == {"bit_generator", "spawn"}
    assert names - set(ARGUMENTS) == {"bit_generator", "spawn", "bytes", "permutation", "permuted", "shuffle"}
    for name in ARGUMENTS:
        theirs = list(inspect.signature(getattr(np.random.default_rng(), name)).parameters)
        assert list(inspect.signature(getattr(mg.random, name)).parameters)[: len(theirs)] == theirs


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("size", [None, (3, 2)])
def test_the_cpu_gives_numpys_numbers(name, size):
    expected = np.asarray(getattr(np.random.default_rng(7), name)(*ARGUMENTS[name], size=size))
    mg.manual_seed(7)
    for source in (mg.random, mg.random.default_rng(7)):
        assert_array_equal(getattr(source, name)(*ARGUMENTS[name], size=size).numpy(), expected, strict=True)


@pytest.mark.parametrize("name", ARGUMENTS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, mg.bfloat16])
def test_dtype_device_and_requires_grad(name, dtype, device):
    x = getattr(mg.random, name)(
        *ARGUMENTS[name], size=(3, 2), dtype=dtype, device=device, requires_grad=True
    )
    assert (x.dtype, x.device, x.shape[:2]) == (dtype, device, (3, 2))
    assert x.requires_grad and x.is_leaf


@pytest.mark.parametrize("name", FAMILIES)
def test_locations_and_scales_are_differentiable(name, device):
    *fixed, spread = ARGUMENTS[name]
    tensors = [mg.tensor(p, float, device=device, requires_grad=True) for p in (*fixed, spread)]
    if name == "gamma":
        tensors[0] = tensors[0].detach()

    def draw(*parameters):
        return getattr(mg.random.default_rng(0), name)(*parameters, size=(3, 2))

    assert draw(*tensors).device == device
    assert_allclose(draw(*tensors).numpy(), draw(*(x.detach() for x in tensors)).numpy())
    assert gradcheck(draw, tensors, fast=True) and gradgradcheck(draw, tensors, fast=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_gpu_draws_from_the_same_distribution(name, cuda):
    ours = getattr(mg.random, name)(*ARGUMENTS[name], size=(4000, 2), device=cuda).numpy()
    theirs = getattr(np.random.default_rng(1), name)(*ARGUMENTS[name], size=(4000, 2))
    ranks = (ours[:, None] < np.quantile(theirs, [0.1, 0.5, 0.9], axis=0)).mean(axis=0)
    assert_allclose(ranks.T, [[0.1, 0.5, 0.9]] * 2, atol=0.04)


def test_a_multivariate_mean_is_differentiable(device):
    mean = mg.zeros(2, device=device, requires_grad=True)
    mg.random.multivariate_normal(mean, COV, 5).sum().backward()
    assert mean.grad.tolist() == [5, 5]


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: mg.random.beta(x, 1),
        lambda x: mg.random.gamma(x, x),
        lambda x: mg.random.poisson(x),
        lambda x: mg.random.choice(2, p=x),
        lambda x: mg.random.integers(0, x * 4),
        lambda x: mg.random.multivariate_normal([0, 0], x * mg.eye(2, device=x.device)),
    ],
)
def test_other_tracked_parameters_raise(draw, device):
    x = mg.full(2, 0.5, device=device, requires_grad=True)
    with pytest.raises(TypeError, match="gradient with respect to"):
        draw(x)
    with mg.no_grad():
        assert draw(x).device == device


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("permutation", 7, {}),
        ("permutation", MATRIX[0], {}),
        ("permutation", MATRIX, {"axis": 1}),
        ("permuted", MATRIX, {}),
        ("permuted", MATRIX, {"axis": 0}),
        ("choice", 7, {"size": 3, "replace": False}),
        ("choice", MATRIX, {"size": (2, 2), "axis": 1, "p": [0.1, 0.2, 0.3, 0.4]}),
        ("choice", MATRIX, {}),
    ],
)
def test_rearrangements_match_numpy_and_are_differentiable(name, x, options, device):
    def draw(x):
        return getattr(mg.random.default_rng(3), name)(x, **options)

    tensor = mg.tensor(x, device=device)
    assert draw(tensor).device == device
    assert_array_equal(
        draw(tensor).numpy(), getattr(np.random.default_rng(3), name)(x, **options), strict=True
    )
    assert np.ndim(x) == 0 or gradcheck(draw, [tensor], fast=True)


def test_shuffle_works_in_place(device):
    leaf = mg.tensor(MATRIX, device=device, requires_grad=True)
    x, array, expected, items = leaf * 1, MATRIX.copy(), MATRIX.copy(), list("abcdef")
    np.random.default_rng(1).shuffle(expected, axis=1)
    for target in (x, array):
        assert mg.random.default_rng(1).shuffle(target, axis=1) is None
        assert_array_equal(target.tolist(), expected)
    (x * x.detach()).sum().backward()
    assert_array_equal(leaf.grad.numpy(), MATRIX)
    mg.random.shuffle(items)
    assert items != sorted(items) == list("abcdef")


@pytest.mark.parametrize("half", [np.float16, mg.bfloat16])
def test_16_bit_uniform_draws_stay_below_one(half, device):
    x = mg.random.random(50_000, half, device=device)
    assert x.max().item() < 1
    assert abs((x < 0.1).mean().item() - 0.1) < 0.005


def test_out_gives_the_shape_dtype_and_device(device):
    out = mg.zeros((2, 3), np.float32, device=device)
    assert mg.random.random(out=out) is out
    assert out.all()


def test_uniform_and_normal_draws_stay_on_the_gpu(cuda, emulated):
    scale = mg.ones(3, device=cuda, requires_grad=True)
    emulator.counts.clear()
    mg.random.random(3, np.float16, device=cuda)
    mg.random.uniform(-1, 1, 3, device=cuda)
    mg.random.normal(0, scale)
    assert set(emulator.counts) == {"launch", "raw_launch"}


@pytest.mark.parametrize(
    ("name", "arguments", "error", "pattern"),
    [
        ("normal", {"scale": -1}, ValueError, "normal: scale"),
        ("uniform", {"low": 2}, ValueError, "uniform: high"),
        ("normal", {"loc": [1, 2], "size": 3}, ValueError, "normal: .*broadcast"),
        ("normal", {"loc": 1j}, TypeError, "normal: .*complex"),
        ("normal", {"sigma": 1}, TypeError, "normal: .*sigma"),
        ("random", {"dtype": int}, TypeError, "random: dtype must be"),
        ("random", {"size": -1}, ValueError, "random: negative"),
        ("integers", {"low": 0}, ValueError, "integers: high"),
        ("choice", {"a": 2, "size": 3, "replace": False}, ValueError, "choice: .*larger sample"),
    ],
)
def test_bad_arguments(name, arguments, error, pattern, device):
    with pytest.raises(error, match=pattern):
        getattr(mg.random, name)(**arguments, device=device)


def test_devices_do_not_mix(cuda):
    with pytest.raises(RuntimeError, match="normal: operands must be on one device"):
        mg.random.normal(mg.zeros(2), mg.ones(2, device=cuda))


def test_generators_can_be_copied_and_spawned():
    rng = mg.random.default_rng(0)
    assert mg.random.default_rng(rng) is rng
    twins = [pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng), rng]
    assert len({twin.random().item() for twin in twins}) == 1
    expected = [child.random() for child in np.random.default_rng(0).spawn(2)]
    assert [child.random().item() for child in rng.spawn(2)] == expected


def test_a_copied_function_still_follows_the_global_seed():
    copied = copy.deepcopy(mg.random.random)
    mg.manual_seed(5)
    assert copied().item() == np.random.default_rng(5).random()
