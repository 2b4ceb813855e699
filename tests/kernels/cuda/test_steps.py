"""Whole training steps on the GPU match the CPU, and never make the host wait."""

import contextlib
import functools
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from benchmarks.networks import NETWORKS, Framework
from minigrad._base import dispatch
from tests import emulator

pytestmark = [pytest.mark.cupy] if emulator.on_driver() else []  # these run on the stand-in too

MODELS = ("cnn", "resnet", "lstm", "gpt")
# The allowed error in a gradient, as a share of the whole gradient's length.
TOLERANCE = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
each_precision = pytest.mark.parametrize("precision", TOLERANCE)


class Training:
    def __init__(self, name, device, precision):
        f = Framework("minigrad", tiny=True, device=device)
        if precision != "float32":
            # In a ResNet this small, one input that rounds to a ReLU's other side moves the gradient by 10%.
            f.F = SimpleNamespace(**{key: getattr(f.F, key) for key in f.F.__all__} | {"relu": f.F.silu})
        self.step = NETWORKS[name](f)
        self.autocast = functools.partial(mg.amp.autocast, device, getattr(mg, precision))
        if precision == "float32":
            self.autocast = contextlib.nullcontext
        self.scaler = mg.amp.GradScaler(device, init_scale=64, enabled=precision == "float16")
        self.parameters = list(self.step.model.parameters())

    def backward(self):
        self.step.optimizer.zero_grad()
        with self.autocast():
            self.loss = self.step.loss()
        self.scaler.scale(self.loss).backward()
        self.scaler.unscale_(self.step.optimizer)

    def update(self):
        self.scaler.step(self.step.optimizer)
        self.scaler.update()


def flat(tensors):
    return np.concatenate([x.numpy().astype(float).ravel() for x in tensors])


def train(name, device, precision):
    """What two steps leave, and what the second one's two halves cost."""
    run = Training(name, device, precision)
    start, costs = flat(run.parameters), []
    for part in (run.backward, run.update) * 2:  # the first step makes state, and tries out the libraries
        before = emulator.counts.copy()
        part()
        costs.append(emulator.counts - before)
    results = {
        "loss": flat([run.loss]),
        "gradients": flat(p.grad for p in run.parameters),
        "state": flat(run.step.model.state_dict().values()),
        "moved": flat(run.parameters) - start,
    }
    return results, *costs[2:]


@functools.cache
def on_the_cpu(name, precision):
    with dispatch.settings(kernels=False):
        return train(name, "cpu", precision)[0]


def check(name, precision):
    with dispatch.settings(kernels=True, check=False, log=(log := [])):
        results, passes, update = train(name, "cuda", precision)
    expected = on_the_cpu(name, precision)
    for key in ("loss", "gradients", "state"):
        error = np.linalg.norm(results[key] - expected[key]) / np.linalg.norm(expected[key])
        assert error < TOLERANCE[precision], key
    # Adam moves a weight as far for a gradient of rounding noise as for any other, so weigh each by that.
    descent = [each["moved"] @ expected["gradients"] for each in (results, expected)]
    assert descent[0] == pytest.approx(descent[1], rel=10 * TOLERANCE[precision]) and descent[1] < 0
    if emulator.is_emulated():  # a real GPU counts nothing
        assert (passes["sync"], update["sync"]) == (0, precision == "float16")
        assert 1 <= update["launch"] <= 3
    return {call.name for call in log if "cudnn" in (call.kernel or "")}


@each_precision
@pytest.mark.parametrize("name", MODELS)
def test_with_our_kernels(cuda, name, precision):
    with mg.backends.cudnn.flags(enabled=False):
        assert not check(name, precision)


@each_precision
@pytest.mark.parametrize("name", MODELS[:3])
def test_with_cudnn(cudnn, name, precision):
    assert check(name, precision) >= {"recurrence" if name == "lstm" else "conv_weight_grad"}
