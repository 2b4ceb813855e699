"""What a notebook shows of a tensor is true."""

import base64
import io
import re

import numpy as np
import pytest

import minigrad as mg
from minigrad._inspection import heatmap, preview
from tests.helpers import leaf


def words(x):
    return re.sub("<[^>]*>", "", x._repr_html_())


def pictures(x):
    image = pytest.importorskip("PIL.Image", reason="needs Pillow, which comes with matplotlib")
    found = re.findall('base64,([^"]*)', x._repr_html_())
    return [np.array(image.open(io.BytesIO(base64.b64decode(data)))) for data in found]


def test_the_heading(device):
    x = leaf([1, 2], device, np.float32)
    assert words(x) == f"Tensor float32[2] · {x.device} · requires grad[1., 2.]"
    assert words(np.tanh(x).sum()).startswith(f"Tensor float32[] · {x.device} · made by sum1.72")
    assert words(mg.nn.Parameter(x)).startswith("Parameter")
    assert words(mg.zeros((0, 3), device=device)) == f"Tensor float64[0, 3] · {x.device}"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64"])
def test_bad_values_are_counted_and_coloured(dtype, device):
    values = np.arange(20.0).reshape(4, 5)
    values[0, 1], values[2, 3:] = np.nan, (np.inf, -np.inf)
    x = mg.tensor(values, dtype, device=device)
    mean = values[np.isfinite(values)].mean()
    assert f"min 0 · max 19 · mean {mean:.4g} · ■ 1 NaN · ■ 2 inf" in words(x)
    (picture,) = pictures(x)
    assert np.array_equal((picture == heatmap.NAN).all(-1), np.isnan(values))
    assert np.array_equal((picture == heatmap.INFINITE).all(-1), np.isinf(values))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.eye(5, dtype=bool), "5 true of 25"),
        (np.full(16, 2**63 - 1), f"min {2**63 - 1}"),
        (np.full(16, np.nan), "16 NaN"),
        (np.zeros((4, 4), np.uint8), "max 0"),
        (np.array([1.7e308, -1.7e308] * 8), "max 1.7e+308"),
        (np.full(16, 5e-324), "min 4.941e-324"),
        (np.ones((2, 4, 3, 3)), "[0, 0] to [1, 1], of 8 matrices"),
        (np.ones((2, 1000)), "1 column in 8"),
    ],
)
def test_other_values(values, expected, device):
    assert expected in words(mg.tensor(values, device=device))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_sparse_tensors(stype, device):
    x = mg.tensor(np.diag([1.0, 0, -2, np.nan]), device=device)
    assert np.array_equal(pictures(x.tostype(stype)), pictures(x))
    assert f"{stype}, 0 stored" in words(mg.zeros((2, 2), device=device).tostype(stype))


def test_huge_tensors_are_not_expanded(device):
    row = mg.tensor([1.0, np.nan], device=device)
    assert "1,000,000,000,000 NaN" in words(np.broadcast_to(row, (10**6, 10**6, 2)))
    rows = mg.sparse.row_sparse_tensor([[3.0, 4.0]], [10**11], (10**12, 2), device=device)
    assert "max 4" in words(rows)


def test_figures_are_exact_or_say_that_they_are_not(monkeypatch):
    monkeypatch.setattr(preview, "_CHUNK", 64)
    x = mg.arange(3000.0).reshape(30, 100).T
    x[7, 29] = np.nan
    assert "max 2999 · mean 1499 · ■ 1 NaN" in words(x) and "sample" not in words(x)
    monkeypatch.setattr(preview, "_MOST_SCANNED", 1000)
    assert "in a sample of" in words(x)


def test_long_tensors_print_as_in_numpy(device):
    values = np.random.default_rng(0).normal(size=(7, 3, 100))
    text = np.array2string(values, separator=", ", prefix="tensor(")
    assert repr(mg.tensor(values, device=device)).startswith(f"tensor({text}, shape=(7, 3, 100)")
