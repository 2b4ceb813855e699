"""What a call costs in Python, counted on the programs that benchmarks/overhead.py times."""

import sys
from unittest import mock

import numpy as np
import pytest

import minigrad as mg
from minigrad import amp, nn
from minigrad._base import dispatch
from minigrad._core.operands import tensors_in
from minigrad._core.watching import Watcher, watching
from minigrad.nn import functional as F
from tests.helpers import ROOT, leaf
from tests.kernels.conftest import standin  # noqa: F401

with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
    import overhead

LAYERS = overhead.LAYERS


@pytest.fixture(autouse=True)
def default_settings():
    with dispatch.settings(kernels=True, check=False):
        yield


def test_a_resnet_step_on_the_gpu_path(emulated):
    assert overhead.resnet_calls("cuda") <= 15_000


@pytest.mark.slow
def test_a_resnet_step_on_the_cpu(monkeypatch):
    monkeypatch.setattr("minigrad._kernels.cpu.runtime.threads._chosen", 2)
    assert overhead.resnet_calls("cpu") <= 15_000


@pytest.mark.slow
def test_a_resnet_step_through_cudnn(standin):  # noqa: F811
    assert overhead.resnet_calls("cuda") <= 15_000


@pytest.mark.parametrize(
    ("name", "most"),
    [("relu", 90), ("linear", 120), ("conv2d", 170), ("batch_norm2d", 190), ("cross_entropy", 130)],
)
def test_a_layer_forward_and_backward(name, most):
    run = overhead.layer(overhead.Framework("minigrad"), name)
    run(), run()
    assert overhead.python_calls(run) <= most


def _steps(name, device, mode):
    """Everything that four calls of a layer give and change, on other values each time."""
    mg.manual_seed(0)
    kind, arguments, shapes = LAYERS[name]
    layer = getattr(nn, kind)(*arguments).to(device) if kind[0].isupper() else getattr(F, kind)
    state, seen = getattr(layer, "state_dict", dict), []
    for _ in range(4):
        values = [mg.random.permutation(8) if s == "labels" else mg.random.random(s) for s in shapes]
        inputs = [x.to(device) if x.dtype.kind == "i" else leaf(x, device, mg.float32) for x in values]
        with mode():
            results = list(tensors_in(layer(*inputs)))
        if results[0].requires_grad:
            sum((y * y).sum() for y in results).backward()
        leaves = [*inputs, *getattr(layer, "parameters", tuple)()]
        found = tensors_in([results, state(), [x.grad for x in leaves]])
        seen.append([(x.dtype, x.requires_grad, x.shape, x.tobytes()) for x in found])
    return seen


MODES = {"recording": mg.enable_grad, "no_grad": mg.no_grad, "autocast": lambda: amp.autocast("cpu")}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_give_the_same_bits_with_and_without_plans(name, mode):
    planned = _steps(name, "cpu", MODES[mode])
    with watching(Watcher()):
        assert planned == _steps(name, "cpu", MODES[mode])


@pytest.mark.parametrize("sizes", [(1, 1, 1), (3, 1, 1), (1, 1, 3), (1, 3, 1), (3, 1, 3), (2, 3, 4)])
def test_small_products_keep_zero_times_infinity(sizes):
    rows, inner, columns = sizes
    for a, b in ((0, mg.inf), (mg.inf, 0)):
        x, weight = mg.full((rows, inner), a, mg.float32), mg.full((columns, inner), b, mg.float32)
        with np.errstate(invalid="ignore"):
            assert mg.isnan(F.linear(x, weight)).all()
