import sys
import types

import numpy as np
import pytest

import minigrad as mg
from tests import emulator
from tests.helpers import leaf


def test_no_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"pip install.*cupy-cuda13x"):
        mg.zeros(1, device="cuda")


def test_no_driver_says_what_to_install(monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    runtime = types.SimpleNamespace(getDeviceCount=fail)
    monkeypatch.setattr(sys.modules["cupy"], "cuda", types.SimpleNamespace(runtime=runtime))
    with pytest.raises(RuntimeError, match=r"cudaErrorInsufficientDriver.*Install a driver"):
        mg.zeros(1).to("cuda")


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "mps", "CPU"])
def test_unknown_devices(name):
    for make in (lambda: mg.zeros(1, device=name), lambda: mg.zeros(1).to(name)):
        with pytest.raises(ValueError, match='"cpu", "cuda" or "cuda:N"'):
            make()


def test_a_gpu_that_is_not_there(cuda):
    with pytest.raises(RuntimeError, match="no device cuda:99"):
        mg.zeros(1, device="cuda:99")


@pytest.mark.parametrize("host", [mg.ones(2), np.ones(2), mg.tensor(1.0)], ids=["tensor", "array", "0-d"])
def test_devices_never_mix(host, cuda):
    x = mg.ones(2, device=cuda)
    for mix in (
        lambda: x + host,
        lambda: host * x,
        lambda: mg.stack([x, host]),
        lambda: mg.where(x > 0, x, host),
        lambda: x.__setitem__(..., host),
        lambda: x.__iadd__(host),
    ):
        with pytest.raises(RuntimeError, match="one device"):
            mix()


def test_gradients_cross_devices(cuda):
    x = leaf([1.0, 2.0])
    y = x.to(cuda, mg.float32)
    assert (y.device, y.device.type, y.dtype) == ("cuda:0", "cuda", np.float32)
    (y * y).cpu().sum().backward()
    assert (x.grad.device, x.grad.dtype, x.grad.tolist()) == ("cpu", np.float64, [2, 4])


def test_work_follows_the_tensor_to_a_second_gpu(cuda):
    with emulator.emulating():
        model = mg.nn.Sequential(mg.nn.Conv2d(1, 2, 2), mg.nn.MaxPool2d(2), mg.nn.Flatten()).to("cuda:1")
        x = mg.ones((2, 1, 3, 3), mg.float32, device="cuda:0", requires_grad=True)
        scores = model(x.to("cuda:1"))
        scores[[0, 0], 1] = mg.where(scores[0] > 0, scores[1], 0)
        mg.nn.functional.cross_entropy(scores, [0, 1]).backward()
        mg.optim.Adam(model.parameters()).step()
        assert (model[0].weight.grad.device, x.grad.device) == ("cuda:1", "cuda:0")
        assert str(mg.zeros_like(scores, device="cuda").device) == "cuda:0"
        with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
            x + x.to("cuda:1")


def test_a_bad_index_on_a_gpu_raises_at_the_next_read_once(cuda):
    x = mg.ones(3, device=cuda)
    picked = x[mg.tensor([3], device=cuda)]
    with pytest.raises(IndexError, match="out of bounds"):
        picked.numpy()
    assert x.sum().item() == 3
