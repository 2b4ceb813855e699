"""Tensors go straight into matplotlib, pandas, format strings, `copy` and `pickle`."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from tests.helpers import leaf

VALUES = np.array([2, 4, 6, 8], np.float32)
CLONES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@pytest.fixture(params=[("cpu", "float32"), pytest.param(("cuda", "bfloat16"), marks=pytest.mark.cuda)])
def x(request):
    return leaf(VALUES / 2, *request.param) * 2


def _picture(x):
    figures = pytest.importorskip("matplotlib.figure", reason="needs matplotlib")
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure, numbers, matrix = figures.Figure((2, 2), 50), list(x), x.reshape(2, 2)
    ax = figure.add_subplot()
    ax.imshow(matrix, vmin=x[0], vmax=x[3])
    ax.plot(x, x), ax.plot(numbers), ax.plot(matrix), ax.plot(x[0], x[1], "o")[0].set_ydata(x[:1])
    ax.scatter(x, x, c=x, s=x), ax.scatter(numbers, numbers), ax.scatter(x[0], x[1])
    ax.hist(x, 2), ax.hist(numbers, 2), ax.hist(matrix, 2)
    ax.bar(x, x, yerr=x, alpha=0.3), ax.bar(range(4), numbers, alpha=0.3)
    ax.plot(x, alpha=x[0] / 4, lw=x[0]), ax.text(x[0], x[1], "a", rotation=x[3], fontsize=x[2])
    ax.fill_between(x, x, x * 2), ax.axhline(x[0]), ax.contour(matrix), ax.set_xlim(-x[0], x[3])
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())


def test_matplotlib_draws_what_it_would_for_an_array(x):
    assert np.array_equal(_picture(x), _picture(VALUES))


def test_pandas(x):
    pd = pytest.importorskip("pandas", reason="needs pandas")
    pd.testing.assert_series_equal(pd.Series(x).describe(), pd.Series(VALUES).describe())
    pd.testing.assert_frame_equal(pd.DataFrame(x.reshape(2, 2)), pd.DataFrame(VALUES.reshape(2, 2)))
    pd.testing.assert_frame_equal(
        pd.DataFrame({"a": x}).assign(b=x), pd.DataFrame({"a": VALUES, "b": VALUES})
    )
    assert pd.Series(list(x), dtype=float).tolist() == VALUES.tolist()
    assert pd.Series(list(x)).mean() == 5
    assert pd.DataFrame([{"loss": v} for v in x]).astype(float)["loss"].tolist() == VALUES.tolist()


def test_format_strings(x):
    assert f"{x[0]:.2f} {x[1]:>6.1e} {x[0] / 4} {x[0] / 4:.0%} {x.argmax():03d}" == "2.00 4.0e+00 0.5 50% 003"
    assert f"{x[:2]:.1f}" == "[2.0, 4.0]" and f"{x}" == str(x)
    assert "%.1f %d" % (x[0], x[1]) == "2.0 4"  # noqa: UP031


@pytest.mark.parametrize("clone", CLONES)
def test_a_copied_result_has_its_values_and_never_a_wrong_gradient(clone, x):
    twin = clone(clone(x))
    assert (twin.tolist(), twin.dtype, twin.device) == (x.tolist(), x.dtype, x.device)
    with pytest.raises(RuntimeError, match="not its history"):
        twin.sum().backward()
    x.sum().backward()


def test_a_deep_copy_does_not_hide_a_path_from_grad():
    w = leaf(3.0)
    with pytest.raises(RuntimeError, match="not its history"):
        mg.autograd.grad(copy.deepcopy(w * 2) * w, w)


class Remembering(nn.Sequential):
    def forward(self, x):
        self.last = super().forward(x)
        return self.last


@pytest.mark.parametrize("clone", CLONES)
def test_a_copied_run_goes_on_like_the_original(clone, device):
    def step(model, optimizer, schedule):
        optimizer.zero_grad()
        (loss := (model(inputs) ** 4).sum()).backward()
        optimizer.step()
        schedule.step()
        return loss.item()

    inputs = mg.random.normal(size=(4, 3)).to(device, mg.float32)
    model = Remembering(nn.Linear(3, 2), nn.BatchNorm1d(2)).to(device)
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    run = model, optimizer, optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    step(*run)
    twin = clone(run)
    assert [step(*twin) for _ in range(3)] == [step(*run) for _ in range(3)]


@pytest.mark.parametrize(
    "loss",
    [
        lambda df, p: (df.y - p * df.x).var(),
        lambda df, p: (df.y / np.exp(-p * df.x) - 1).std(),
        lambda df, p: ((df.y.diff() - p * df.x) ** 2).mean(),
        lambda df, p: (p * df - df.mean()).max().sum(),
        lambda df, p: (df.y[1:] - (p + 1) * df.x[1:]).sum(),
    ],
)
def test_pandas_arithmetic_means_what_it_does_with_a_float(loss):
    df = pytest.importorskip("pandas", reason="needs pandas").DataFrame({"x": [1.0, 2, 4], "y": [2.0, 1, 7]})
    value, slope = mg.value_and_grad(loss, 1)(df, 0.3)
    assert value.item() == pytest.approx(loss(df, 0.3))
    assert slope.item() == pytest.approx((loss(df, 0.3 + 1e-6) - loss(df, 0.3 - 1e-6)) / 2e-6)


def test_pandas_operands_that_would_be_aligned_are_refused():
    x = pytest.importorskip("pandas", reason="needs pandas").Series([3.0, 1, 2])
    p = leaf(0.3)
    for misaligned in (lambda: x[1:] - p * x[:-1], lambda: p * x.sort_values() + np.sin(p * x)):
        with pytest.raises(TypeError, match="align"):
            misaligned()
