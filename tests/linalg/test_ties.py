"""Repeated eigenvalues and singular values: gradients are right, or NaN."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import linalg
from minigrad.testing import gradcheck, gradgradcheck
from tests.helpers import assert_close, gradient

BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3))).Q


def with_spectrum(values, device):
    return mg.tensor(BASIS * values @ BASIS.T, device=device, requires_grad=True)


def span(columns):
    return columns @ columns.conj().T


def top_pair(x):
    w, v = linalg.eigh(x)
    return w[-1] ** 2 * span(v[:, -1:])


def top_triplet(x):
    u, s, vh = linalg.svd(x)
    return u[:, :1] * s[0] @ vh[:1]


def polar_factor(x):
    u, _, vh = linalg.svd(x)
    return u @ vh


def rebuilt(x):
    u, s, vh = linalg.svd(x, full_matrices=False)
    return u * s @ vh


def logarithm(x):
    w, v = linalg.eigh(x)
    return v * mg.log(w) @ v.T


SMOOTH = {
    "eigenvalues": ([2, 2, 2], lambda x: (linalg.eigh(x).eigenvalues ** 3).sum()),
    "general eigenvalues": ([2, 2, 1], lambda x: (linalg.eigvals(x) ** 3).sum().real),
    "singular values": ([2, 2, 2], lambda x: (linalg.svd(x).S ** 3).sum()),
    "tied subspace": ([1, 2, 2], lambda x: span(linalg.eigh(x).eigenvectors[:, 1:])),
    "top eigenpair": ([0, 0, 2], top_pair),
    "top singular triplet": ([0, 0, 2], top_triplet),
    "polar factor": ([1, 1, 1], polar_factor),
    "pinv": ([1, 1, 1], linalg.pinv),
    "truncated pinv": ([1, 4, 4], lambda x: linalg.pinv(x, 0.5)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_losses_get_right_gradients(device, name):
    spectrum, function = SMOOTH[name]
    assert gradcheck(function, with_spectrum(spectrum, device), fast=True)


@pytest.mark.parametrize(
    "function", [linalg.pinv, lambda x: linalg.norm(x, "nuc"), lambda x: linalg.norm(x, 2)]
)
def test_second_derivatives_that_ties_do_not_hide(device, function):
    assert gradgradcheck(function, with_spectrum([1, 1, 3], device), fast=True)


def second_derivative(x):
    (grad,) = mg.autograd.grad((linalg.eigvalsh(x) ** 2).sum(), [x], create_graph=True)
    return grad[1, 0]


UNKNOWABLE = {
    "one tied vector": (np.eye(2), lambda x: linalg.eigh(x).eigenvectors[:, 0].sum()),
    "matrix function with f(w) = 0": (np.eye(2), lambda x: logarithm(x)[1, 0]),
    "tied up to rounding": (BASIS * [2, 2, 3] @ BASIS.T, lambda x: logarithm(x)[1, 0]),
    "rebuilt from tied singular values": (np.eye(2), lambda x: rebuilt(x)[1, 0]),
    "rebuilt from a zero singular value": (np.eye(3, 2) * [1, 0], lambda x: rebuilt(x)[2, 1]),
    "second derivative": (np.eye(2), second_derivative),
    "defective": ([[1.0, 1], [0, 1]], lambda x: (linalg.eigvals(x) ** 2).sum()),
    "phase": ([[2, -1j], [1j + 1, 5]], lambda x: linalg.eigh(x).eigenvectors.imag.sum()),
    "basis of the complement": (BASIS[:, :1], lambda x: linalg.svd(x).U[0, 1]),
}


@pytest.mark.parametrize("name", UNKNOWABLE)
def test_what_cannot_be_known_is_nan(device, name):
    values, function = UNKNOWABLE[name]
    x = mg.tensor(values, device=device, requires_grad=True)
    function(x).backward()
    assert np.isnan(x.grad.numpy()).any()


def test_ties_in_one_matrix_leave_the_others_alone(device):
    x = mg.tensor([np.eye(2), [[1, 0], [0, 2]]], device=device, requires_grad=True)
    w, v = linalg.eigh(x)
    (v * w[:, None] @ v.mT)[:, 1, 0].sum().backward()
    np.testing.assert_allclose(x.grad.numpy()[1], [[0, 0], [1, 0]])


def test_equal_values_share_the_gradient(device):
    x = mg.eye(2, device=device, requires_grad=True)
    linalg.eigvalsh(x)[-1].backward()
    np.testing.assert_allclose(x.grad.numpy(), np.eye(2) / 2)


def small_vector(x):
    v = linalg.eigh(x).eigenvectors
    return v[0, 0] * v[1, 0]


def small_singular_vector(x):
    u = linalg.svd(x).U
    return u[0, -1] * u[1, -1]


def small_general_vector(x):
    w, v = linalg.eig(x)
    return (v[0] * v[1])[w.argmin()]


GRADED = np.array([[1, 0.2, 30], [0.2, 2, 10], [30, 10, 1e7]])
DISTINCT = [
    small_vector,
    small_singular_vector,
    small_general_vector,
    lambda x: logarithm(x)[1, 0],
    lambda x: logarithm(x)[0, 0],
    lambda x: rebuilt(x)[1, 0],
    lambda x: polar_factor(x)[1, 0],
    lambda x: linalg.pinv(x, 1.5e-7)[1, 0],
]


@pytest.mark.parametrize("function", DISTINCT)
@pytest.mark.parametrize("matrix", [np.diag([1, 2, 1e7]), GRADED])
def test_small_values_beside_a_large_one_are_distinct(device, function, matrix):
    nudges = 1e-4 * np.eye(9).reshape(9, 3, 3)
    slopes = [
        (function(mg.tensor(matrix + h)) - function(mg.tensor(matrix - h))).item() / 2e-4 for h in nudges
    ]
    assert_close(gradient(function, matrix, device=device), np.reshape(slopes, (3, 3)), 1e-3, 1e-4)


def test_small_values_are_distinct_in_double_precision():
    assert_close(gradient(small_vector, np.diag([1, 2, 1e20]), dtype=np.float64)[1, 0], -1)


def test_small_values_of_a_dense_matrix_are_distinct():
    matrix = (BASIS * [1, 4, 1e7] @ BASIS.T).astype(np.float32)
    assert_close(gradient(small_vector, matrix), gradient(small_vector, matrix, dtype=np.float64), 1e-3)


@pytest.mark.parametrize("spectrum", [[0, 0, 2], [1, 1, 1000]])
def test_a_tie_that_rounding_to_float32_splits(spectrum):
    def subspace(x):
        return span(linalg.eigh(x).eigenvectors[:, :2])

    matrix = BASIS * spectrum @ BASIS.T
    assert_close(gradient(subspace, matrix), gradient(subspace, matrix, dtype=np.float64), 1e-3)
