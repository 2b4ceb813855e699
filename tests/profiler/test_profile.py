import contextvars
import json
import re

import numpy as np
import pytest

import minigrad as mg
import minigrad.nn.functional as F
from minigrad import nn, optim
from minigrad._base import dispatch
from minigrad._base.tables import Table
from minigrad._core.watching import watchers
from minigrad.profiler import _recorder
from tests import emulator
from tests.helpers import assert_close, leaf


def profiled_step(device="cpu"):
    model = nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.ReLU(), nn.Linear(8, 3))).to(device)
    x, labels = mg.ones((2, 4), mg.float32, device=device), mg.tensor([0, 2], device=device)
    optimizer = optim.SGD(model.parameters())
    with mg.profile() as p:
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return p


def by_name(rows):
    return {row.name: row for row in rows}


def test_calls_and_bytes_for_each_op_and_module(device):
    p = profiled_step(device)
    ops, modules = by_name(p.ops()), by_name(p.modules())
    linear = ops["linear"]
    assert (linear.calls, linear.forward_bytes) == (2, 4 * (2 * 8 + 2 * 3))
    assert linear.saved_bytes == 4 * (2 * 4 + 2 * 8 + 3 * 8)  # both inputs, and the second weight
    assert linear.backward_bytes == 4 * (4 * 8 + 8 + 2 * 8 + 8 * 3 + 3)
    assert linear.forward > 0 and linear.backward > 0 and ops["SGD.step"].calls == 1
    paths = ["Sequential", *(f"Sequential.{path}" for path in ("0", "1", "1.0", "1.1")), "(no module)"]
    assert list(modules) == paths
    parts = [modules[f"Sequential.1.{i}"] for i in range(2)]
    assert modules["Sequential.1"].backward == pytest.approx(sum(part.backward for part in parts))
    assert parts[1].backward_bytes == 4 * (2 * 8 + 8 * 3 + 3)


def test_a_backward_pass_alone_knows_its_modules():
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
    loss = nn.Sigmoid()(model(mg.ones((2, 4), mg.float32))).sum()  # this module is gone by then
    with mg.profile() as p:
        loss.backward()
    assert {row.name: row.backward_bytes for row in p.modules()} == {
        "(no module)": 64,
        "Sigmoid": 64,
        "Sequential": 224,
        "Sequential.1": 64,
        "Sequential.0": 160,
    }


def test_what_a_checkpoint_runs_again_is_part_of_the_backward_pass():
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
    with mg.profile() as p:
        mg.checkpoint(model, mg.ones((2, 4), mg.float32)).sum().backward()
    assert [e.phase for e in p.events if e.name == "linear"] == ["forward", "backward", "backward"]
    assert [row.calls for row in p.modules()] == [1, 1, 1, 0]


def test_nested_time_is_counted_once(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(_recorder.time, "perf_counter", lambda: next(clock))
    x = leaf([1.0])
    with mg.profile() as p, p.label("all"):
        mg.autograd.grad(mg.sin(x), x, create_graph=True)
    assert sum(event.self_time for event in p.events) == p.events[0].time
    assert by_name(p.ops())["cos"].forward == 0 < by_name(p.ops())["cos"].backward


def test_it_says_which_kernel_ran_or_why_none_did():
    with mg.profile() as p:
        F.relu(mg.ones(3))
        with dispatch.settings(any_size=True):
            F.relu(mg.ones(3))
    first, second = by_name(p.ops())["relu"].kernels
    assert re.fullmatch(r"relu: reference \(.*fewer than \d+ elements.*\)", first)
    assert re.fullmatch(r"relu: cpu\.pointwise\.relu", second)


def test_a_gpu_is_timed_by_events_and_waited_for_only_at_the_end(cuda, monkeypatch):
    with emulator.emulating() as cupy:
        monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda start, end: 7.0)
        x = mg.ones(3, device=cuda, requires_grad=True)
        before = emulator.counts["sync"]
        with mg.profile() as p:
            mg.sin(x).backward(x.detach())
            assert emulator.counts["sync"] == before
    sin = by_name(p.ops())["sin"]
    assert (sin.forward, sin.backward) == (0.007, 0.007)


def test_users_functions_are_timed():
    class Cube(mg.Function):
        forward = staticmethod(lambda ctx, x: x**3)
        backward = staticmethod(lambda ctx, g: g)

    with mg.profile() as p:
        Cube.apply(leaf([1.0])).backward()
    cube = by_name(p.ops())["Cube"]
    assert cube.calls == 1 and cube.forward > 0 and cube.backward > 0 and cube.forward_bytes == 8


def test_it_changes_no_result_and_is_gone_after_an_error():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError, match="broadcast"), mg.profile() as p:
        np.tanh(x).sum().backward()
        context = contextvars.copy_context()
        x + mg.ones(3)
    assert_close(x.grad, np.cosh([1, 2]) ** -2)
    count = len(p.events)
    context.run(mg.sin, x)
    assert watchers.get() == () and len(p.events) == count and "add" in str(p)


def test_the_chrome_trace_nests(tmp_path):
    profiled_step().export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    outer, layer, op = events[:3]
    assert [(e["name"], e["ph"]) for e in events[:3]] == [
        ("Sequential", "X"),
        ("Sequential.0", "X"),
        ("linear", "X"),
    ]
    assert outer["ts"] <= layer["ts"] <= op["ts"] <= op["ts"] + op["dur"] <= outer["ts"] + outer["dur"]
    assert op["args"]["inputs"] == ["float32[2, 4]", "float32[8, 4]", "float32[8]"]


def test_names_stay_text():
    model = nn.Sequential()
    model.add_module("<b>|\x1b[2J", nn.ReLU())
    with mg.profile() as p:
        model(mg.ones(1))
    table = p.table("module")
    assert "&lt;b&gt;" in table._repr_html_() and "<b>" not in table._repr_html_()
    assert "\x1b" not in str(table) and r"\<b\>\|" in table.markdown()


def test_a_table_as_text_and_markdown():
    table = Table(["op", "n"], [["a_b", "1"], ["_c", "100"]], caption="done")
    assert str(table) == "op     n\n---  ---\na_b    1\n_c   100\ndone"
    assert table.markdown() == "| op | n |\n| --- | --: |\n| a_b | 1 |\n| \\_c | 100 |\n\ndone"


def test_misuse_is_explained():
    with mg.profile() as p, pytest.raises(RuntimeError, match="has ended"):
        p.table()
    with pytest.raises(ValueError, match='"op" or "module"'):
        p.table("layer")
    with pytest.raises(RuntimeError, match="again"), p:
        pass
