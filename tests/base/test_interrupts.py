"""Real signals, sent at every call, line and return."""

import contextlib
import gc
import itertools
import os
import signal
import sys
import threading

import numpy as np
import pytest

import minigrad as mg
from minigrad import amp
from minigrad._base import dispatch, interrupts
from minigrad._core.watching import Watcher, watchers, watching
from tests.helpers import leaf, run_python


@pytest.fixture(autouse=True)
def usual_handler():
    """A process that was started in the background ignores the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that comes in one of the collector's callbacks
    yield
    gc.enable()
    signal.signal(signal.SIGINT, before)


def press():
    signal.raise_signal(signal.SIGINT)


def modes():
    grad, handler = mg.is_grad_enabled(), signal.getsignal(signal.SIGINT)
    return grad, watchers.get(), amp.get_autocast_dtype("cpu"), dispatch.current(), handler


def interrupted(function, at):
    """Press Ctrl-C at the event numbered `at`. Return the exception, or None if there were too few events."""
    events = itertools.count()

    def trace(frame, event, returned):
        del returned  # which the traceback of a real signal would not hold
        if frame.f_code is not interrupted.__code__ and next(events) == at:
            press()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(before)
    assert next(events) <= at, "the interrupt was lost"
    return None


def everywhere(prepare, check, every=1):
    for at in itertools.count(0, every):
        function, before = prepare(), modes()
        # In a generator, since raising from a trace function can leave `sys.exception()` set for good.
        (error,) = (interrupted(*call) for call in [(function, at)])
        # The error is kept, with its traceback, as a notebook keeps it.
        assert modes() == before, at
        check()
        if error is None:
            assert sys.exception() is None
            return
        with amp.autocast("cuda"), mg.enable_grad():
            inside = modes()
            del error
            assert modes() == inside, at


@interrupts.contextmanager
def generated():
    with watching(Watcher()), mg.no_grad():
        yield


BLOCKS = {
    "no_grad": mg.no_grad,
    "enable_grad": mg.enable_grad,
    "autocast": lambda: amp.autocast("cpu", mg.float16),
    "watching": lambda: watching(Watcher()),
    "settings": lambda: dispatch.settings(kernels=False),
    "generated": generated,
    "profile": mg.profile,
    "detect_anomaly": mg.detect_anomaly,
    "loading": lambda: dispatch.loading,
}


@pytest.mark.parametrize("outer", [contextlib.nullcontext, mg.no_grad, lambda: amp.autocast("cpu")])
@pytest.mark.parametrize("name", BLOCKS)
def test_no_block_leaves_its_mode_on(name, outer):
    def block():
        with BLOCKS[name]():
            pass

    before = modes()
    with outer():
        everywhere(lambda: block, lambda: None)
    assert modes() == before


def test_decorators_leave_no_mode_on():
    everywhere(lambda: mg.no_grad(amp.autocast("cpu")(lambda: None)), lambda: None)
    everywhere(lambda: lambda: list(mg.no_grad(lambda: (yield))()), lambda: None)


def test_blocks_can_be_entered_by_hand_and_inspected():
    block = mg.no_grad()
    block.__enter__()
    assert hasattr(block, "__exit__") and not mg.is_grad_enabled()
    block.__exit__(None, None, None)
    with contextlib.ExitStack() as stack:
        assert mg.is_grad_enabled()
        stack.enter_context(block)
        assert not mg.is_grad_enabled()
    assert mg.is_grad_enabled()


class Own(mg.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @mg.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                p -= group["lr"] * p.grad


@pytest.mark.parametrize("every", [pytest.param(1, marks=pytest.mark.slow), 97])
@pytest.mark.parametrize("kind", [mg.optim.SGD, mg.optim.Adam, Own])
def test_an_iteration_is_never_half_done_and_can_be_run_again(kind, every):
    """Every gradient is 1, so each of these optimizers moves every weight by the rate."""
    params = [leaf([0.0], dtype=dtype) for dtype in (mg.float32, mg.float64)]
    optimizer, scaler = kind([{"params": [p]} for p in params], 1.0), amp.GradScaler("cpu", 4)
    schedule = mg.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 + step % 2)

    def iteration():
        optimizer.zero_grad()
        with amp.autocast("cpu"):
            loss = (params[0] + params[1]).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()

    def check():
        rate, start = 1 + schedule.last_epoch % 2, params[1].item()
        assert [group["lr"] for group in optimizer.param_groups] == [rate, rate]
        if all(p.grad is not None for p in params):
            assert params[0].grad.item() == params[1].grad.item()
        iteration()
        assert [p.item() for p in params] == pytest.approx([start - rate] * 2, abs=0.01)

    iteration()
    with np.errstate():  # NumPy's own blocks have no guard
        everywhere(lambda: iteration, check, every)


def test_a_users_handler_runs_once_and_afterwards():
    seen = []
    signal.signal(signal.SIGINT, handler := lambda number, frame: seen.append(number))
    with interrupts.uninterrupted(insist=True), interrupts.uninterrupted(), dispatch.loading:
        press()
        seen.append("done")
    assert seen == ["done", signal.SIGINT] and signal.getsignal(signal.SIGINT) is handler
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with interrupts.uninterrupted():
        press()
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def test_a_closure_is_interrupted_at_once_and_a_users_step_at_the_second_press():
    class Stuck(Own):
        def step(self):
            for _ in range(3):
                press()
                seen.append("went on")

    seen = []
    with pytest.raises(KeyboardInterrupt):
        mg.optim.SGD([leaf([1.0])]).step(lambda: press() or seen.append("closure"))
    with pytest.raises(KeyboardInterrupt):
        Stuck([leaf([1.0])], 1).step()
    assert seen == ["went on"] and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_another_thread_steps_without_holding_up_the_interrupt():
    inside, done, p = threading.Event(), threading.Event(), leaf([1.0])
    p.grad = [1.0]

    def work():
        with interrupts.uninterrupted():
            inside.set()
            done.wait()
            mg.optim.SGD([p], 1).step()

    thread = threading.Thread(target=work)
    thread.start()
    inside.wait()
    try:
        with pytest.raises(KeyboardInterrupt):
            press()
    finally:
        done.set()
        thread.join()
    assert p.item() == 0


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="this platform cannot fork")
def test_a_child_forked_in_mid_step_can_be_interrupted():
    code = """
import os, signal
from minigrad._base.interrupts import uninterrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
with uninterrupted():
    if not os.fork():
        os._exit(signal.getsignal(signal.SIGINT) is not signal.default_int_handler)
print(os.wait()[1])
"""
    assert run_python(code) == "0"


FIRST_USES = [
    ("scipy.special._basic", "mg.erf(mg.zeros(1)) == 0"),
    ("ml_dtypes._finfo", "mg.ones(1, 'bfloat16') == 1"),
    ("numpy.random.mtrand", "mg.random.random() < 1"),
    ("minigrad.optim._adam", "mg.optim.Adam"),
    ("llvmlite.binding.targets", "mg.nn.functional.relu(mg.ones(70000, mg.float32)).sum() == 70000"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("module", "use"), FIRST_USES)
def test_an_interrupted_first_use_can_be_repeated(module, use):
    code = f"""
import signal, sys, minigrad as mg
signal.signal(signal.SIGINT, signal.default_int_handler)
class Press:
    def find_spec(self, name, *_):
        if name == {module!r}:
            signal.raise_signal(signal.SIGINT)
            print("held")
sys.meta_path.insert(0, Press())
try:
    {use}
except KeyboardInterrupt:
    print(bool({use}))
"""
    assert run_python(code).split() == ["held", "True"]
