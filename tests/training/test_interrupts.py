"""Real signals, sent between any two lines."""

import signal
import sys
import threading

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import amp
from tests.helpers import ROOT
from tests.training.runs import Setup, numbers


@pytest.fixture(autouse=True)
def usual_handler():
    """A process that was started in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def traced(function, part, at=None, signals=1):
    """Call `function`, interrupting the line numbered `at` of those that `part` runs in fit's loop."""
    lines, prefix = 0, str(ROOT / "minigrad" / part)

    def trace(frame, event, _):
        nonlocal lines
        if not frame.f_code.co_filename.startswith(prefix):
            return None
        if event == "line" and signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            lines += 1
            for _ in range(signals * (lines == at)):
                signal.raise_signal(signal.SIGINT)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return function(), lines
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("signals", [1, 2])
@pytest.mark.parametrize("part", ["training", "optim", "_serialization", "nn", "data", "_core/modes"])
@pytest.mark.slow
def test_an_interrupt_anywhere_leaves_a_whole_state(tmp_path, part, signals):
    whole = Setup()
    expected, lines = traced(lambda: whole.fit(checkpoint=tmp_path / "whole", patience=5), part)
    for at in np.random.default_rng(signals).integers(1, lines, 5):
        run, path = Setup(), tmp_path / str(at)
        path.unlink(missing_ok=True)
        history, _ = traced(lambda: run.fit(checkpoint=path, patience=5), part, at, signals)  # noqa: B023
        steps = len(history.step_losses)
        assert history.status == "interrupted" or steps == 6
        assert history.step_losses == expected.step_losses[:steps]
        assert len(history["loss"]) == -(-steps // 3)
        assert run.schedule.last_epoch == steps
        assert {run.optimizer.state[p].get("step", 0) for p in run.model.parameters()} == {steps}
        assert all(p.grad is None for p in run.model.parameters())
        assert all(module.training for module in run.model.modules())
        assert mg.is_grad_enabled()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if signals == 1:
            saved = mg.load(path)
            assert run.model[1].num_batches_tracked == steps == saved["schedule"]["last_epoch"]
        # As when the cell is run again: the same objects.
        assert numbers(run.fit(checkpoint=path, patience=5)) == numbers(expected)
        assert run.weights() == whole.weights()
    assert not list(tmp_path.glob(".minigrad-*"))


def test_a_second_interrupt_does_not_wait_and_leaks_no_mode():
    run, calls = Setup(), []

    def stuck(output, target):
        calls.append(1)
        if len(calls) == 5:  # in validation
            mg.enable_grad().__enter__()
            amp.autocast("cpu").__enter__()
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            pytest.fail("the second interrupt was put off")
        return F.cross_entropy(output, target)

    with mg.no_grad():
        history = run.fit(loss=stuck)
        assert not mg.is_grad_enabled()
    assert not amp.is_autocast_enabled("cpu")
    assert history.status == "interrupted"
    assert np.isfinite(history["loss"]).tolist() == np.isnan(history["val_loss"]).tolist() == [True]
    assert run.fit().status == "finished"


def test_other_threads_and_handlers_are_left_alone():
    run, found = Setup(), []
    thread = threading.Thread(target=lambda: found.append(run.fit(1).status))
    thread.start()
    thread.join()
    signal.signal(signal.SIGINT, lambda *_: found.append("mine"))
    found.append(run.fit(1, metrics={"stop": lambda *_: signal.raise_signal(signal.SIGINT) or 0}).status)
    assert found == ["finished", *["mine"] * 6, "finished"]
