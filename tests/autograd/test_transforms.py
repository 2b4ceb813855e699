import numpy as np
import pytest

import minigrad as mg
from minigrad.testing import gradcheck
from tests.helpers import assert_close, leaf

X = np.array([0.3, -0.7, 1.1])
A = np.random.default_rng(0).standard_normal((8, 3))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_against_scipys_rosenbrock(device):
    from scipy import optimize

    x, v = mg.tensor(X, device=device), mg.tensor(A[0], device=device)
    value, gradient = mg.value_and_grad(rosenbrock)(x)
    results = [
        value,
        gradient,
        mg.hessian(rosenbrock)(x),
        mg.hvp(rosenbrock, x, v),
        mg.hvp(rosenbrock, (x,), (v,)),
    ]
    product = optimize.rosen_hess_prod(X, A[0])
    expected = [optimize.rosen(X), optimize.rosen_der(X), optimize.rosen_hess(X), product, product]
    for result, values in zip(results, expected, strict=True):
        assert (result.device, result.requires_grad) == (device, False)
        assert_close(result, values)


@pytest.mark.parametrize("rows", [2, 8], ids=["by rows", "by columns"])
def test_jacobian_jvp_and_vjp_agree_with_the_formula(rows, device):
    a, x = mg.tensor(A[:rows], device=device), mg.tensor(X, device=device)
    expected = np.cos(A[:rows] @ X)[:, None] * A[:rows]

    def f(x):
        return np.sin(a @ x).reshape(2, -1)

    assert_close(mg.jacobian(f)(x), expected.reshape(2, -1, 3))
    assert_close(mg.jvp(f, (x,), (x,))[1], (expected @ X).reshape(2, -1))
    y, pullback = mg.vjp(f, x)
    for _ in range(2):
        assert_close(pullback(y)[0], np.sin(A[:rows] @ X) @ expected)
    assert gradcheck(mg.jacobian(f), x)
    assert gradcheck(lambda x, v: mg.jvp(f, x, v), (x, x + 1))
    assert gradcheck(lambda x, v: mg.vjp(f, x)[1](v), (x, y))


def test_lists_dicts_argnums_and_aux():
    def loss(params, scale, *, shift):
        (w, b), unused = params["layer"], params["unused"]
        return scale * (w @ X + b + shift), {"w": w, "note": "text", "shape": unused.shape}

    params = {"layer": [np.ones(3), 2.0], "unused": np.ones(2, np.float32), "absent": None}
    (value, aux), (grads, dscale) = mg.value_and_grad(loss, (0, 1), has_aux=True)(params, 3.0, shift=1)
    assert_close(grads["layer"][0], 3 * X)
    assert (grads["layer"][1].item(), grads["unused"].tolist(), grads["absent"]) == (3, [0, 0], None)
    assert (grads["unused"].dtype, aux["note"], aux["w"].requires_grad) == (np.float32, "text", False)
    assert_close(dscale, value / 3)


def test_hessian_of_a_dict_is_a_dict_of_dicts():
    blocks = mg.hessian(lambda p: p["a"] ** 2 * p["b"].sum())({"a": 3.0, "b": np.ones(2)})
    assert {k: {j: block.tolist() for j, block in row.items()} for k, row in blocks.items()} == {
        "a": {"a": 4, "b": [6, 6]},
        "b": {"a": [6, 6], "b": [[0, 0], [0, 0]]},
    }


def test_a_list_is_one_argument():
    assert [h.tolist() for h in mg.hvp(lambda ps: (ps[0] ** 2).sum(), [X], [np.ones(3)])] == [[2, 2, 2]]


def test_tangents_are_matched_by_key():
    assert mg.jvp(lambda p: p["a"] * 10 + p["b"], {"a": 0.0, "b": 0.0}, {"b": 1.0, "a": 2.0})[1].item() == 21


def test_nesting_keeps_the_variables_apart():
    assert_close(mg.grad(mg.grad(mg.grad(np.sin)))(0.5), -np.cos(0.5))
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(x))(2.0).item() == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * y)(1.0))(2.0).item() == 4
    assert mg.jvp(lambda x: mg.jvp(lambda y: y**3, x, 1.0)[1], 2.0, 1.0)[1].item() == 12
    assert not mg.grad(lambda x: x * mg.grad(np.sin)(1.0))(2.0).requires_grad


def test_a_gradient_penalty_reaches_closed_over_parameters():
    w = leaf([1.0, 2.0, 3.0])
    (mg.grad(lambda x: (w * x * x).sum())(X) ** 2).sum().backward()
    assert_close(w.grad, 8 * w.numpy() * X**2)
    with mg.no_grad():
        assert not mg.grad(lambda x: (w * x * x).sum())(w).requires_grad


def test_the_function_may_write_to_its_argument():
    def f(x):
        x[0] = 0
        return (x * x).sum()

    x = X.copy()
    assert_close(mg.grad(f)(x), [0, -1.4, 2.2])
    assert x[0] == X[0]


def test_constants_and_singular_rows():
    assert mg.grad(lambda x: 0.0 if x < 0 else x)(-1.0).item() == 0
    assert mg.hessian(np.sum)(X).tolist() == np.zeros((3, 3)).tolist()
    assert mg.jacobian(np.sqrt)(np.array([0.0, 4.0])).tolist() == [[np.inf, 0], [0, 0.25]]
    tall = mg.jacobian(lambda p: np.sqrt(p[0] + np.arange(9)) + p[1])(np.array([0, 0.5]))
    assert tall[0].tolist() == [np.inf, 1]
    assert mg.jacobian(lambda x: x[:0])(X).shape == (0, 3)


def test_complex_numbers():
    z, t = 0.3 + 0.4j, 1 - 2j
    assert_close(mg.jvp(np.exp, z, t)[1], np.exp(z) * t)
    assert_close(mg.jvp(np.conj, z, t)[1], np.conj(t))
    assert_close(mg.jacobian(np.exp, holomorphic=True)(z), np.exp(z))
    assert_close(mg.jacobian(lambda x: np.exp(1j * x))(0.5), 1j * np.exp(0.5j))
    assert_close(mg.grad(lambda z: abs(z) ** 2)(z), 2 * z)


class Opaque(mg.Function):
    @staticmethod
    def forward(ctx, x):
        return np.repeat(x, 4)

    @staticmethod
    def backward(ctx, g):
        return np.asarray(g).reshape(-1, 4).sum(1)


def test_a_rule_that_leaves_the_tape_has_a_jacobian_but_no_silent_jvp():
    assert mg.jacobian(Opaque.apply)(np.ones(1)).tolist() == [[1]] * 4
    with pytest.raises(RuntimeError, match="Opaque"):
        mg.jvp(Opaque.apply, X, X)


def test_a_result_of_size_one_has_a_gradient():
    assert mg.grad(lambda x: x[None] ** 2)(np.array([3.0])).tolist() == [6]


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: mg.grad(np.sin)(X), TypeError, r"one real float.*float64\[3\]"),
        (lambda: mg.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: mg.grad(np.sin, has_aux=True)(1.0), TypeError, r"\(result, aux\)"),
        (lambda: mg.grad(lambda x: x.item() ** 2)(1.0), TypeError, "derivative is lost"),
        (lambda: mg.grad(np.sin)(1), TypeError, "Write 1.0 for 1"),
        (lambda: mg.grad(np.sin, 1)(1.0), TypeError, "1 positional"),
        (lambda: mg.grad(leaf(1.0)), TypeError, "mg.autograd.grad"),
        (lambda: mg.jvp(np.sin, (X,), (X[:2],)), ValueError, r"tangents\[0\].*float64\[3\].*float64\[2\]"),
        (lambda: mg.jvp(np.add, (X, X), (X,)), TypeError, "nested like"),
        (lambda: mg.jacobian(np.exp)(1j), TypeError, "holomorphic"),
    ],
)
def test_errors(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()


def test_a_multivariate_normal_draw_is_differentiable_in_its_covariance():
    def draw(root):
        return mg.random.default_rng(0).multivariate_normal([0, 0], root @ root.T, 3, method="cholesky")

    assert gradcheck(draw, np.array([[1.0, 0.2], [0.4, 2.0]]))
