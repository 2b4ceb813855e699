import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad.opperf import _machine, _run


@pytest.fixture
def quick(monkeypatch):
    """Nothing compiles or sleeps, and the machine does 100 GFLOP/s and 10 GB/s."""
    monkeypatch.setattr(_machine.Ceilings, "_arithmetic", lambda self: 100.0)
    monkeypatch.setattr(_machine.Ceilings, "_bandwidth", lambda self, size: 10.0)
    monkeypatch.setattr(_run, "settle", lambda: None)
    with dispatch.settings(kernels=False):
        yield


class Clock:
    """Time passes only when an op says so."""

    now = 0.0

    def perf_counter(self):
        return self.now


@pytest.fixture
def clock(monkeypatch, quick):
    monkeypatch.setattr("minigrad.opperf._timing.time", clock := Clock())
    return clock


@pytest.fixture
def costing(clock):
    """A maker of Functions that take the given seconds forward and backward."""

    def make(forward, backward):
        class Costly(mg.Function):
            @staticmethod
            def forward(ctx, x):
                clock.now += forward() if callable(forward) else forward
                return x

            @staticmethod
            def backward(ctx, g):
                clock.now += backward
                return g

        return Costly

    return make
