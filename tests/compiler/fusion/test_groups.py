"""How many kernels a program becomes. Nothing here is compiled."""

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from tests.compiler.building import Built, assert_as_eager, random_tensors
from tests.compiler.fusion.programs import LAYERS, F, mixture, pullback, rms_norm, sliced_stencil


@pytest.fixture(autouse=True)
def references():
    with dispatch.settings(kernels=False):
        yield


def on_large_arrays(built):
    """The names of the steps that are not views and touch more than a few rows."""
    steps = [step for step in built.executable.steps if not step.function.view]
    return [x.name for x in steps if any(np.prod(y.shape) > 20_000 for y in (*x.operands, *x.results))]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_hand_written_layer_is_one_kernel_forward_and_two_more_at_most_backward(layer):
    args = random_tensors(*LAYERS[layer])
    assert on_large_arrays(Built(layer, *args)) == ["fused"]
    both = on_large_arrays(Built(pullback(layer), layer(*args), *args))
    assert set(both) == {"fused"}
    assert len(both) <= (1 if layer in (rms_norm, mixture) else 3)


def test_an_activation_and_a_residual_run_inside_the_product():
    def block(x, w, b):
        return x + F.relu(F.linear(x, w, b)) @ w + b

    built = Built(block, *random_tensors((4, 100, 700), (700, 700), (700,)))
    assert [kernel.names for kernel in built.executable.kernels] == [
        ["linear", "relu"],
        ["matmul", "add", "add"],
    ]
    assert built.names == ["fused"] * 2


def test_a_lone_step_keeps_its_own_kernel():
    assert Built(lambda x: F.gelu(x.T), *random_tensors((600, 600))).names == ["gelu"]


def test_a_kernel_is_not_put_on_both_sides_of_another_step():
    def around(x):
        y = np.exp(x) + 1
        return np.sort(y) * y + 2

    built = Built(around, x := random_tensors((600, 600))[0])
    assert built.names == ["fused", "sort", "fused"]
    assert_as_eager(built, around, x, ulps=0)


def test_steps_whose_indices_would_need_too_many_loops_run_as_usual():
    def scrambled(x):
        return (x * 2).T.reshape(601, 607).T.reshape(601, 607) + x

    built = Built(scrambled, x := random_tensors((601, 607))[0])
    assert "reshape" in [step.name for step in built.executable.steps]
    assert_as_eager(built, scrambled, x, ulps=0)


@pytest.mark.parametrize("link", [lambda x: np.sin(x) + x, lambda x: np.roll(x, 1), lambda x: x[::-1]])
def test_a_very_long_chain_is_cut_into_kernels(link):
    def chain(x):
        x = x + 1
        for _ in range(700):
            x = link(x)
        return x * 3

    with dispatch.settings(any_size=True):
        built = Built(chain, x := random_tensors((40,))[0])
    assert all(len(kernel.steps) < 700 for kernel in built.executable.kernels)
    assert_as_eager(built, chain, x, ulps=0)


@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_other_dtypes_are_left_to_numpy(dtype):
    assert not Built(
        lambda x: (x * x).astype(x.dtype)[::2].T, mg.ones((600, 600)).astype(dtype)
    ).executable.kernels


def test_the_body_of_a_loop_over_large_arrays_is_fused():
    def diffuse(u):
        return mg.scan(lambda u, _: (sliced_stencil(u), None), u, None, length=3)[0]

    built = Built(diffuse, u := random_tensors((523, 541))[0])
    assert "scan, with\n  one kernel on float32[523, 541]" in "\n".join(built.executable.describe())
    assert built.executable.saves > 0
    assert_as_eager(built, diffuse, u, ulps=0)


def test_describe_names_the_ops_and_counts_repeats():
    def twice(x, w):
        return rms_norm(np.sort(rms_norm(x, w)), w)

    executable = Built(twice, *random_tensors((600, 600), (600,))).executable
    assert executable.describe() == [
        "2 times, one kernel on float32[600, 600]: multiply, mean, add, sqrt, divide",
        "1 step runs as usual",
    ]
    assert executable.saves > 0


def test_a_transposed_result_reads_one_array_across_its_rows():
    built = Built(lambda a, b, c: (a * b + c).T.copy(), *random_tensors(*[(600, 600)] * 3))
    last = [stage for kernel in built.executable.kernels for stage in kernel.stages][-1:]
    assert built.names[-1] == "copy" or len(last[0].operands) == 1


def test_small_powers_and_logaddexp_are_fused_without_pow():
    def function(x, y):
        return np.logaddexp(x**-6, y**1.5) + x**4

    (kernel,) = Built(function, *random_tensors(*[(600, 600)] * 2)).executable.kernels
    assert "logaddexp" in kernel.names
    assert all(term.kind != "power" for x in kernel.stages for term in x.pieces[0].formula.terms)
