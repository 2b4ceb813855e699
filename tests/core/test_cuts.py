"""A conversion that may have cut a gradient raises when that gradient is asked for, and no other does."""

import gc
import logging
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad._core import cuts
from tests.helpers import leaf

refused = pytest.raises(RuntimeError, match="before the loss was finished")


def test_the_message_has_the_line_its_remedy_and_the_way_to_log(device):
    x = leaf([1.0, 2.0], device)
    loss = x.sum() + math.sin(x[0])
    with pytest.raises(RuntimeError) as caught:
        loss.backward()
    for part in (__file__, "loss = x.sum() + math.sin(x[0])", "np.sin(x)", "x.item()", "x.detach()"):
        assert part in str(caught.value)
    assert "A.dot" not in str(caught.value) and x.grad is None


@pytest.mark.parametrize(
    "ask", [mg.autograd.grad, lambda y, _: y.backward(), lambda y, _: list(mg.autograd.stream_grads(y))]
)
def test_every_way_to_a_gradient_raises_every_time(ask):
    x = leaf(1.0)
    loss = x * x + leaf(2.0) * float(x * 3)
    for _ in range(2):
        with refused:
            ask(loss, x)


def test_an_input_that_was_only_converted_is_not_taken_for_unused():
    x, y = leaf(1.0), leaf(2.0)
    with refused:
        mg.autograd.grad(y * math.exp(x), [x, y], allow_unused=True)


def test_a_pass_through_one_loss_does_not_excuse_another():
    x = leaf(1.0)
    first = x * x
    second = x + math.sin(x)
    first.backward()
    assert (float(first), float(second)) == (1, 1 + math.sin(1))
    with refused:
        second.backward()


def test_a_cut_that_first_appears_in_a_later_step_raises():
    x = leaf([1.0, 2.0])
    first = x[0]
    for _ in range(6):
        loss = first * x.sum()
        float(loss)
        loss.backward()
        with mg.no_grad():
            x -= 0.1
    with refused:
        (x.sum() + math.sin(first)).backward()


def test_another_thread_cuts_too():
    x = leaf(1.0)
    with ThreadPoolExecutor(1) as pool:
        with refused:
            (x + pool.submit(math.sin, x).result()).backward()
        with pytest.raises(TypeError, match="grad: a tensor"):
            mg.grad(lambda x: x + pool.submit(math.sin, x).result())(1.0)


def plot(x):
    pytest.importorskip("matplotlib.figure", reason="needs matplotlib").Figure().add_subplot().plot(
        x, list(x)
    )


QUIET = {
    "item": lambda x: x[0].item(),
    "numpy": lambda x: x.numpy(),
    "tolist": lambda x: x.tolist(),
    "detach": lambda x: np.asarray(x.detach()),
    "print": lambda x: print(x, [x], f"{x} {x:.2f} {x[0]:.2f}", np.array2string(x)),
    "percent": lambda x: "%.2f %d" % (x[0], x[1]),  # noqa: UP031
    "logging": lambda x: logging.getLogger(__name__).error("%.2f", x[0]),
    "assertion": lambda x: (np.testing.assert_allclose(x, [1, 2]), x[0] == pytest.approx(1)),
    "no_grad": mg.no_grad(lambda x: np.asarray(x)),
    "rounding": lambda x: (int(x[0]), bool(x[0]), round(x[0]), math.floor(x[0]), np.asarray(x > 0)),
    "unrelated": lambda x: float(leaf(1.0) * 2),
    "plot": plot,
}


@pytest.mark.parametrize("name", QUIET)
def test_what_stays_quiet(name):
    def loss(x):
        QUIET[name](x)
        return (x * x * 0.5).sum()

    x = leaf([1.0, 2.0])
    loss(x).backward()
    assert x.grad.tolist() == mg.grad(loss)(x).tolist() == [1, 2]


@pytest.mark.parametrize("read", [print, lambda x: f"{x:.1f}", lambda x: x.item()])
def test_a_flat_branch_may_log(read):
    assert mg.grad(lambda x: (read(x), 0.0 if x < 0 else x)[1])(-1.0) == 0


def test_a_transform_may_convert_what_it_is_not_differentiating():
    w = leaf(2.0)
    assert mg.grad(lambda x: x * float(w))(1.0) == 2
    with pytest.raises(TypeError, match="grad: a tensor"):
        mg.grad(lambda a: mg.grad(lambda x: x * float(a))(1.0))(2.0)


@pytest.mark.parametrize("steps_per_update", [1, 3])
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_training_loop_may_convert_its_loss_and_its_metrics(when, steps_per_update):
    def train(log):
        mg.manual_seed(0)
        model = nn.Linear(2, 1, dtype=mg.float64)
        optimizer = optim.SGD(model.parameters(), 0.1)
        for step in range(1, 7):
            output = model(mg.random.random((3, 2)))
            loss, error = ((output - 0.5) ** 2).mean(), abs(output - 0.5).max()
            if when == "before":
                log(output, loss, error)
            (loss / steps_per_update).backward()
            if step % steps_per_update == 0:
                optimizer.step()
                optimizer.zero_grad()
            if when == "after":
                log(output, loss, error)
        return model.weight.tolist()

    assert train(lambda *values: [np.asarray(x) for x in values]) == train(lambda *_: None)


def test_the_parts_of_a_loss_may_be_logged_before_they_are_added():
    x = leaf([1.0, 2.0])
    fit, penalty = (x * 0.5).sum(), x * x
    assert (float(fit), float(penalty.sum())) == (1.5, 5)
    (fit + penalty.sum()).backward()
    assert x.grad.tolist() == [2.5, 4.5]


def test_remembering_keeps_nothing_alive():
    x = leaf([1.0, 2.0])
    for _ in range(50):
        y = np.exp(x)
        float(y.sum())
        with mg.no_grad():
            x *= 1
    array = weakref.ref(y._array)
    del y
    assert array() is None
    assert sum(isinstance(found, cuts.Cut) for found in gc.get_referents(x._node.cuts)) < 5


def test_a_loop_of_conversions_marks_each_node_once():
    x = state = leaf(1.0)
    for _ in range(100):
        state = state * 0.5
        float(state)
    assert len(x._node.cuts) == 1 and len(cuts._unmarked_sources((state * 2)._node)) == 1


def test_an_optimizer_does_not_skip_a_parameter_that_was_only_converted():
    mean, log_spread, unused = leaf(1.0), leaf(0.0), leaf(0.0)
    (mean / math.exp(log_spread)).backward()
    optim.SGD([mean, unused], 0.5).step()
    with pytest.raises(RuntimeError, match=r"(?s)SGD: .*got no gradient.*math.exp\(log_spread\)"):
        optim.SGD([mean, log_spread], 0.5).step()
    assert mean.item() == 0.5


def test_the_loss_may_be_logged_before_it_is_scaled():
    x = leaf([1.0, 2.0], dtype=mg.float16)
    loss = (x * 0.5).sum()
    assert float(loss) == 1.5
    mg.amp.GradScaler("cpu", init_scale=0.25).scale(loss).backward()
    assert x.grad.tolist() == [0.125, 0.125]


def test_a_schedule_may_read_a_tracked_loss():
    x = leaf(1.0)
    schedule = optim.lr_scheduler.ReduceLROnPlateau(optim.SGD([x], 0.1))
    schedule.step(x * 2.0)
    (x * 3.0).backward()
    assert x.grad == 3


def test_corrected_code_runs_after_an_error():
    x = leaf(1.0)
    h = x * 3
    for _ in range(2):
        with refused:
            (x + math.sin(h)).backward()
    (2.0 * x + np.sin(h)).backward()
    assert x.grad.item() == pytest.approx(2 + 3 * math.cos(3))


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_pass_in_between_does_not_excuse_the_conversion_of_a_leaf(create_graph):
    x = leaf(1.0)
    square, sine = x * x, math.sin(x)
    mg.autograd.grad(square, x, create_graph=create_graph)
    with refused:
        (x * sine).backward()


def test_a_result_whose_gradient_was_taken_and_retained_may_still_feed_a_loss():
    x = leaf(1.0)
    square = x * x
    mg.autograd.grad(square, x, retain_graph=True)
    with refused:
        (x * math.sin(square)).backward()


def test_a_zeroed_gradient_does_not_hide_a_parameter_that_was_only_converted():
    a, b = leaf(1.0), leaf(0.0)
    b.grad = 0.0
    (a * math.exp(b)).backward()
    with pytest.raises(RuntimeError, match="got no gradient"):
        optim.SGD([a, b], 0.1).step()


def test_a_transform_refuses_a_pickle():
    with pytest.raises(TypeError, match="became a pickle"):
        mg.grad(lambda x: pickle.loads(pickle.dumps(x)) * x)(3.0)


def test_logging_a_running_total_does_not_walk_the_earlier_steps():
    w, total = leaf(1.0), 0
    for _ in range(50):
        loss = (w - 3.0) ** 2
        total = total + loss
        assert len(cuts._unmarked_sources(total._node)) < 8
        float(total)
        loss.backward()
