import functools
import gc
import itertools
import re
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad._base import dispatch
from minigrad._kernels.cpu.runtime import memory
from minigrad.opperf import _inputs, _machine, categories, run_performance_test
from minigrad.opperf._benchmarks import benchmarks
from minigrad.opperf._draw import Draw
from minigrad.opperf._prepared import PreparedOp
from minigrad.opperf._records import Settings
from minigrad.opperf._selection import select
from tests.catalogue import rows
from tests.helpers import ROOT

once = functools.partial(run_performance_test, warmup=0, runs=1)
FLOAT32 = Settings("float32", "cpu", True, False)


def test_no_op_is_left_out_and_all_run(quick):
    report = once(small=True)
    assert [(result.op, result.error) for result in report.failures] == []
    ops = {row.name.replace("nn.functional.", "F.") for row in rows()}
    others = {"Optimizer", "lr_scheduler", "swa_utils", "LBFGS", "Muon"}
    optimizers = {f"optim.{name}" for name in set(mg.optim.__all__) - others}
    assert {result.op for result in report} == ops | optimizers
    layers = [r for r in report if r.op.startswith("F.")]
    assert [r.op for r in layers if "backward" not in r.times] == ["F.one_hot"]


def test_every_case_is_for_an_op_and_can_be_told_from_the_others():
    from minigrad.opperf._cases import arrays, layers

    class Shapes(Draw):
        def array(self, shape, kinds="f", low=0, high=1):
            return np.broadcast_to(1.0, shape)

    names = [name for table in arrays.CATEGORIES.values() for key in table for name in key.split()]
    names += [f"F.{name}" for name in layers.CASES]
    assert set(names) <= benchmarks().keys()
    assert len(set(names)) == len(names)
    for benchmark in (each for each in benchmarks().values() if len(each.cases) > 1):
        words = [_inputs.describe(case(Shapes())) for case in _inputs.cases_of(benchmark, None)]
        assert len(set(words)) == len(words), benchmark.name


def test_the_manual_lists_the_categories():
    listed = re.search(r"The categories are (.*?)\.", (ROOT / "docs/opperf.md").read_text(), re.DOTALL)[1]
    assert set(re.findall(r"\w+", listed)) - {"and"} == categories().keys()


@pytest.mark.parametrize(
    ("ops", "names"),
    [
        (["conv2d", "F.conv2d", "nn.functional.conv2d", F.conv2d], ["F.conv2d"]),
        (["tanh", "F.tanh", "adam", mg.linalg.svd], ["tanh", "F.tanh", "optim.Adam", "linalg.svd"]),
        ("conv?d", ["F.conv1d", "F.conv2d", "F.conv3d"]),
        (["mg.all", "mg.shape", F.dropout], ["all", "shape", "F.dropout"]),
        ("resampling", ["F.interpolate", "F.affine_grid", "F.grid_sample"]),
    ],
)
def test_selection(ops, names):
    assert [benchmark.name for benchmark in select(ops)] == names


@pytest.mark.parametrize(
    ("arguments", "error", "pattern"),
    [
        ({"ops": "cnov2d"}, ValueError, "Did you mean F.conv2d"),
        ({"ops": "poling"}, ValueError, "Did you mean pooling"),
        ({"ops": "qqq"}, ValueError, "categories are activation"),
        ({"ops": []}, ValueError, "no ops"),
        ({"ops": 3}, TypeError, "got 3"),
        ({"ops": lambda x: x}, ValueError, "needs inputs"),
        ({"inputs": "3x4"}, TypeError, "got '3x4'"),
        ({"inputs": [(2,)], "small": True}, ValueError, "either small or inputs"),
        ({"runs": 0}, ValueError, "runs must be .* at least 1, got 0"),
        ({"warmup": 1.5}, ValueError, "warmup must be"),
        ({"dtype": "int8"}, ValueError, "dtype must be"),
        ({"dtype": "flaot32"}, ValueError, "dtype must be"),
        ({"against": "jax"}, ValueError, "got 'jax'"),
        ({"tolerance": float("nan")}, ValueError, "tolerance"),
        ({"compare": 3}, TypeError, "compare is a report"),
    ],
)
def test_bad_arguments(arguments, error, pattern):
    with pytest.raises(error, match=pattern):
        run_performance_test(**{"ops": "exp"} | arguments)


def test_each_pass_is_timed_alone_and_every_case_is_warmed_up(costing):
    # Two runs to prepare and three to warm up are slow, and the timed ones take 0 to 100 s.
    op = costing(itertools.cycle([1e6] * 5 + list(range(101))).__next__, 7)
    report = run_performance_test(op, [{"x": (2,)}, {"x": (3,)}], warmup=3, runs=101)
    for result in report:
        assert result.runs == 101
        assert result.times == {
            "forward": (10, 50, 90, 99),
            "backward": (7,) * 4,
            "total": (17, 57, 97, 106),
        }
    assert gc.isenabled()


def test_quick_ops_get_more_runs(costing):
    slow, fast = run_performance_test([costing(1, 1), costing(2**-10, 2**-10).apply], (2,))
    assert (slow.op, slow.runs, fast.op, fast.runs) == ("Costly", 9, "Costly", 62)


def test_inputs_are_shapes_or_values(quick, device):
    seen = []

    def op(x, labels, pair, axis, fixed, sizes=(1,)):
        seen.append((x, labels, pair, axis, fixed, sizes))
        return x * 2

    given = {"x": (2, 3), "labels": np.arange(2), "pair": [(1,), np.ones(2)], "axis": (0, 1)}
    with mg.no_grad():
        (result,) = once(op, given | {"fixed": mg.ones(1), "sizes": (4, 5)}, dtype="float16", device=device)
    x, labels, pair, axis, fixed, sizes = seen[0]
    assert (x.shape, x.dtype, x.device.type, x.requires_grad) == ((2, 3), np.float16, device, True)
    assert (labels.dtype, [p.shape for p in pair], axis, sizes) == (np.int64, [(1,), (2,)], (0, 1), (4, 5))
    assert not fixed.requires_grad and "backward" in result.times
    assert result.inputs == "[2x3], int64 [2], ([1], [2]), (0, 1), [1], sizes=(4, 5)"


def test_keywords_reach_ops_that_take_arrays_by_position(quick):
    (added,) = once("add", {"x1": (2,), "x2": 3})
    (pooled,) = once("max_pool2d", {"input": (1, 1, 4, 4), "kernel_size": (2, 2)})
    assert (added.error, added.inputs, pooled.error, pooled.inputs) == (
        None,
        "[2], 3",
        None,
        "[1x1x4x4], (2, 2)",
    )


def test_without_backward_nothing_is_recorded(quick):
    layer, tracked = mg.nn.Linear(3, 2), []
    layer.register_forward_hook(lambda module, args, y: tracked.append(y.requires_grad))
    assert once(layer, (4, 3), False)[0].times.keys() == {"forward"} and not any(tracked)
    assert "backward" in once(layer, [mg.ones((4, 3))])[0].times and layer.weight.grad is None


def test_channels_last(quick):
    strides = []
    once(lambda x: strides.append(x.numpy().strides), (2, 3, 4, 5), channels_last=True)
    assert set(strides) == {(240, 4, 60, 12)}


def test_ops_without_inputs_get_the_device_and_dtype(quick, device):
    (zeros,) = select("zeros")
    prepared = PreparedOp(zeros, zeros.cases[0](Draw()), Settings("float16", device, True, False))
    made = prepared.passes.forward()
    assert (made.device.type, made.dtype) == (device, np.float16)


def test_a_gpu_is_waited_for_after_each_pass(costing, clock, cuda, monkeypatch):
    def wait(device):
        clock.now += 100

    monkeypatch.setattr(mg.cuda, "synchronize", wait)
    (result,) = once(costing(1, 2), (2,), device=cuda)
    assert (result.times["forward"].p50, result.times["backward"].p50) == (101, 102)


def test_peak_memory_counts_temporaries_but_not_inputs(quick, device):
    (result,) = once(lambda x: (mg.exp(x) + mg.sin(x)).sum(), (1 << 16,), False, device=device)
    assert result.peak_memory == pytest.approx(3 << 18, rel=0.05)


def test_peak_memory_sees_recycled_buffers_and_leaves_tracing_as_it_was(quick):
    assert once(lambda x: memory.empty((1 << 18,), x.dtype), (1,))[0].peak_memory >= 1 << 20
    assert not tracemalloc.is_tracing()


@pytest.mark.parametrize(
    ("op", "inputs", "flops"),
    [
        ("linear", [(5, 7), (3, 7)], 3 * 2 * 5 * 7 * 3),
        ("conv2d", [mg.ones((2, 3, 6, 6)), (4, 3, 3, 3)], 2 * 2 * (2 * 4 * 4 * 4) * 27),
        ("einsum", ["ij,jk", (2, 3), (3, 4)], 3 * 2 * 24),
    ],
)
def test_arithmetic_is_counted(quick, op, inputs, flops):
    (benchmark,) = select(op)
    call = _inputs.cases_of(benchmark, inputs)[0](Draw())
    assert PreparedOp(benchmark, _inputs.prepare(benchmark, call, FLOAT32), FLOAT32).flops == flops


def test_rates(costing):
    (result,) = once(costing(1e-6, 1e-6), (1000,))
    assert (result.rate, result.rate_unit, result.ceiling) == (pytest.approx(4 * 4000 / 2e3), "GB/s", 10)


def test_a_view_has_no_rate(quick):
    assert once("transpose", (3, 4))[0].rate is None


def test_ceilings_are_measured(device, monkeypatch):
    ceilings = _machine.Ceilings(Settings("float32", device, True, False))
    monkeypatch.setattr(ceilings, "_best", lambda work: (work(), 0.01)[1])
    with dispatch.settings(kernels=False):
        assert ceilings.rate(10**9, 1000, 1.0) == (1.0, "GFLOP/s", pytest.approx(2 * 512**3 / 1e7))
    assert ceilings.gbps == {256 << 10: pytest.approx((8 << 20) / 1e7)}


def test_the_kernel_is_named(quick):
    (result,) = once("softmax", [(2, 3), -1])
    assert any("softmax: reference (kernels are turned off)" in kernel for kernel in result.kernels)


def test_a_failure_is_reported_and_an_interrupt_keeps_the_results(quick):
    def interrupt(x):
        raise KeyboardInterrupt

    report = once(["matmul", "exp", interrupt, "sin"], (2, 3))
    assert [(r.op, r.error is None) for r in report] == [("matmul", False), ("exp", True)]
    assert report.interrupted and "FAILED matmul([2x3]): TypeError" in repr(report)
