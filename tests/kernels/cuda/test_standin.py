"""The stand-in keeps host and device apart, and counts what would cost time on a GPU."""

import pickle
import threading

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests import emulator
from tests.emulator.standin.modules import cupy

pytestmark = [pytest.mark.cuda, pytest.mark.hardware_free]
equal = np.testing.assert_array_equal


@pytest.fixture
def a():
    return cupy.arange(6.0).reshape(2, 3)


def cost(kind, action):
    before = emulator.counts[kind]
    action()
    return emulator.counts[kind] - before


@pytest.mark.parametrize(
    "compute",
    [
        lambda a: 2 ** np.tanh(a) - np.float32(3) * a,
        lambda a: (a @ a.T > 9) | (a[:, :2] == 1),
        lambda a: np.where(a > 2, a, 0).sum(axis=0, keepdims=True),
        lambda a: np.concatenate([a, np.zeros((1, 3), like=a)]),
        lambda a: np.einsum("ij,kj->ik", a, a),
        lambda a: np.linalg.solve(a[:, 1:], a),
        lambda a: np.linalg.svd(a, full_matrices=False)[1],
        lambda a: np.fft.rfft(a, axis=0),
        lambda a: np.pad(a, ((1, 0), (0, 2)), constant_values=7),
        lambda a: np.take_along_axis(a, np.argsort(-a, axis=1), 1),
        lambda a: np.unique(a // 2, return_counts=True)[1],
        lambda a: np.quantile(a, [0.1, 0.5], axis=1),
        lambda a: np.add.outer(a, a[0]),
        lambda a: np.multiply.accumulate(a + 1, axis=1),
        lambda a: np.lib.stride_tricks.sliding_window_view(a, 2, axis=1),
        lambda a: np.split(np.reshape(a, (3, 2)), 3)[1],
        lambda a: a[[1, 0], None, ..., [2, 2]],
        lambda a: a[a > 1].clip(3).mean(),
        lambda a: divmod(a, 4)[1].astype(np.int8),
    ],
)
def test_numpy_calls_reach_it_and_agree(a, compute):
    result, expected = compute(a), compute(a.get())
    assert type(result) is cupy.ndarray
    equal(result.get(), expected, strict=True)


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (TypeError, np.asarray),
        (TypeError, lambda a: a + np.ones(3)),
        (TypeError, lambda a: np.ones(3) + a),
        (TypeError, lambda a: a * np.array(2.0)),
        (TypeError, lambda a: a + [1, 2, 3]),  # noqa: RUF005
        (TypeError, lambda a: np.concatenate([a, np.ones((1, 3))])),
        (TypeError, lambda a: np.where(np.ones(3, bool), a, a)),
        (TypeError, lambda a: range(a.argmax())),
        (ValueError, lambda a: a.__setitem__(0, np.ones(3))),
    ],
)
def test_refuses_to_mix_host_and_device(a, error, mistake):
    with pytest.raises(error):
        mistake(a)


def test_other_array_types_get_their_turn(a):
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "ufunc"

        def __array_function__(self, *args):
            return "function"

    assert (a + Other(), a < Other(), a @ Other()) == ("ufunc",) * 3
    assert np.stack([a, Other()]) == "function"


def test_index_arrays_wrap_and_the_first_write_wins(a):
    equal(a[..., [4, -4]].get(), [[1, 2], [4, 5]])
    a[0, [0, 3]] = cupy.asarray([8.0, 9.0])
    cupy.add.at(a, ([1, 1], [0, 0]), 1)
    equal(a.get(), [[8, 1, 2], [5, 4, 5]])


def test_elements_are_views_and_results_are_arrays(a):
    element = a[1, 2]
    a += 1
    assert element.item() == 6
    assert element.base is a.base is np.transpose(a).base
    assert cupy.may_share_memory(element, a)
    assert (a.sum().shape, a.sum().base) == ((), None)
    assert np.add(a, 1, out=a) is a


def test_sixteen_bit_floats():
    ones = cupy.ones((1000, 1), bfloat16)
    assert (float(ones.sum()), ones.sum().dtype) == (1000, bfloat16)
    assert (ones.T @ ones).dtype == bfloat16


def test_bad_numbers_raise_no_warning_or_error(a):
    assert np.isnan(cupy.empty(3).get()).all()
    assert np.isnan((a / 0).get()[0, 0])
    assert np.isnan(a[:0].mean().item())


def test_syncs_and_uploads_are_counted(a):
    for action in (a.get, a.tolist, a.nonzero, lambda: bool(a.any()), lambda: a[a > 0], lambda: np.unique(a)):
        assert cost("sync", action) == 1
    assert cost("sync", lambda: np.where(a > 0, a, 0).max(axis=0)[a.argmax()]) == 0
    assert cost("upload", lambda: cupy.asarray([1])) == cost("upload", lambda: a[[0]]) == 1
    assert cost("launch", lambda: np.moveaxis(a, 0, 1)[1:]) == 0
    assert cost("launch", lambda: (a + 1).sum()) == 2


def test_arrays_compute_only_on_the_current_device(a):
    with cupy.cuda.Device(1):
        for mistake in (np.exp, np.sum, lambda a: a.T.ravel(), lambda a: a.astype(int), lambda a: a[[0]]):
            with pytest.raises(ValueError, match="current device"):
                mistake(a)
        assert a.T.device.id == a[0].device.id == np.squeeze(a).device.id == 0
        assert a.copy().device.id == cupy.asarray(a).device.id == 1
        equal(a.get(), a.copy().get())
        seen = []
        thread = threading.Thread(target=lambda: seen.append(cupy.cuda.runtime.getDevice()))
        thread.start()
        thread.join()
    assert seen == [cupy.cuda.runtime.getDevice()] == [0]


def test_dlpack_and_pickle(a):
    assert cupy.may_share_memory(cupy.from_dlpack(a), a)
    equal(np.from_dlpack(a, device="cpu"), a.get())
    equal(pickle.loads(pickle.dumps(a)).get(), a.get())
