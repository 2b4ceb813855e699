import numpy as np
import pytest

from minigrad._base import devices
from minigrad._kernels.cuda import cross_entropy, launch
from tests.kernels.cuda.checks import (
    DTYPES,
    IGNORED,
    assert_close,
    check_cross_entropy,
    cross_entropy_inputs,
    normal,
    upload,
)

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("gpu")]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
PLAIN = {"ignore_index": IGNORED, "smoothing": 0.0}


@each_dtype
@pytest.mark.parametrize(
    "shape",
    [(0, 3), (1, 1), (1025, 2), (100, 10), (33, 31), (31, 33), (9, 128), (3, 129), (4, 1025)],
    ids=str,
)
def test_every_kind_of_target(shape, dtype):
    for soft in (False, True):
        for weighted in (False, True):
            for smoothing in (0.0, 0.25):
                check_cross_entropy(*cross_entropy_inputs(*shape, dtype, soft, weighted), smoothing)


@each_dtype
def test_a_large_vocabulary(dtype):
    check_cross_entropy(*cross_entropy_inputs(2, 50_000, dtype), smoothing=0.1)


@each_dtype
@pytest.mark.parametrize("soft", [False, True])
def test_strided_inputs(soft, dtype):
    check_cross_entropy(*cross_entropy_inputs(5, 7, dtype, soft, weighted=True), strided=True)


@pytest.mark.parametrize("shape", [(300, 10), (5, 200)], ids=str)
def test_a_grid_smaller_than_the_work(shape, monkeypatch):
    monkeypatch.setattr(launch, "MAX_BLOCKS", 2)
    blocks, (_, teams) = launch.per_row(*shape)
    assert blocks * teams < shape[0] / 2
    check_cross_entropy(*cross_entropy_inputs(*shape, np.dtype(np.float32)), smoothing=0.1)


@each_dtype
@pytest.mark.parametrize("classes", [3, 200])
@pytest.mark.parametrize("smoothing", [0.0, 0.1, 1.0])
def test_infinities_and_nans(smoothing, classes, dtype):
    logits = normal((7, classes), dtype)
    logits[:2, 0], logits[2], logits[3, 1], logits[4:6, 1] = -np.inf, -np.inf, np.inf, np.nan
    logits[6, :-1] = -np.inf
    labels = np.array([1, 0, 1, 0, 0, IGNORED, classes - 1])
    check_cross_entropy(logits, labels, smoothing=smoothing)
    check_cross_entropy(logits, np.eye(classes)[labels % classes].astype(dtype), smoothing=smoothing)


def test_huge_logits_stay_exact():
    inputs = upload(np.full((1, 2), 1e8, np.float32)), upload(np.array([0])), None
    losses, norms, _ = cross_entropy.softmax_cross_entropy(*inputs, **PLAIN)
    dlogits = cross_entropy.softmax_cross_entropy_backward(
        upload(np.ones(1, np.float32)), *inputs, norms, **PLAIN
    )
    assert losses.item() == pytest.approx(np.log(2))
    assert dlogits.tolist()[0] == pytest.approx([-0.5, 0.5])


def test_a_real_class_can_be_the_ignored_one():
    check_cross_entropy(normal((3, 4), np.float32), np.array([0, 1, 2]), ignore_index=1)


@pytest.mark.parametrize("label", [-1, 5, 2**32, -(2**63)])
def test_a_bad_label_is_ignored_and_raises_at_the_next_read(label):
    logits, labels, weight = normal((3, 5), np.float32), np.array([label, 1, label]), np.ones(5, np.float32)
    check_cross_entropy(logits, labels, weight)
    losses, _, _ = cross_entropy.softmax_cross_entropy(upload(logits), upload(labels), None, **PLAIN)
    with pytest.raises(IndexError, match="label"):
        devices.to_host(losses)
    assert devices.to_host(losses)[0] == 0


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_against_pytorch(soft, smoothing):
    torch = pytest.importorskip("torch")
    host = cross_entropy_inputs(7, 33, np.dtype(np.float64), soft, weighted=True)
    g = normal(7, np.float64)
    logits, target, weight = map(torch.tensor, host)
    expected = torch.nn.functional.cross_entropy(
        logits.requires_grad_(), target, weight, reduction="none", label_smoothing=smoothing
    )
    expected.backward(torch.tensor(g))

    inputs, options = list(map(upload, host)), PLAIN | {"smoothing": smoothing}
    losses, norms, _ = cross_entropy.softmax_cross_entropy(*inputs, **options)
    dlogits = cross_entropy.softmax_cross_entropy_backward(upload(g), *inputs, norms, **options)
    assert_close(losses, expected.detach().numpy(), g.dtype)
    assert_close(dlogits, logits.grad.numpy(), g.dtype)
