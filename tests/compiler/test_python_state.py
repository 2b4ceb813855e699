"""Python state that changes between calls, or in them. Each story is told eagerly and compiled."""

import dataclasses
import random
import subprocess
import sys
from collections import UserDict, deque
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn
from minigrad.amp import GradScaler


class Holder(nn.Module):
    def __init__(self, state, use):
        self.state, self.use = state, use

    def forward(self, x):
        return self.use(x, self.state)


@dataclasses.dataclass(slots=True)
class Slotted:
    t: int = 1


def with_a_property():
    class Schedule:
        t = 1

        @property
        def doubled(self):
            return self.t * 2

    return Schedule()


def module_of_settings():
    settings = ModuleType("settings")
    settings.t = 1
    return settings


def nested():
    return SimpleNamespace(a=SimpleNamespace(b=SimpleNamespace(c=SimpleNamespace(t=1))))


def set_t(state, i):
    state.t = i


def times_t(x, state):
    return x * state.t


# How to make the state, use it, and change it between calls.
CHANGED_OUTSIDE = {
    "object": (lambda: SimpleNamespace(t=1), times_t, set_t),
    "slots": (Slotted, times_t, set_t),
    "class": (lambda: type("Settings", (), {"t": 1}), times_t, set_t),
    "imported module": (module_of_settings, times_t, set_t),
    "shadowed": (with_a_property, lambda x, s: x * s.doubled, set_t),
    "inherited": (with_a_property, lambda x, s: x * s.doubled, lambda s, i: set_t(type(s), i)),
    "deep": (nested, lambda x, s: x * s.a.b.c.t, lambda s, i: set_t(s.a.b.c, i)),
    "dict": (lambda: {"t": 1}, lambda x, s: x * s["t"], lambda s, i: s.update(t=i)),
    "keys": (dict, lambda x, s: x * sum(s), lambda s, i: (s.clear(), s.update({i: True}))),
    "set": (set, lambda x, s: x * sum(s), set.add),
    "array": (lambda: np.ones(()), lambda x, s: x * (1 - s), np.ndarray.fill),
    "scaler": (lambda: GradScaler("cpu"), lambda x, s: s.scale(x), lambda s, i: s.update(2.0**i)),
}
CHANGED_INSIDE = {
    "NumPy's generator": (lambda: np.random.default_rng(0), lambda x, s: x * s.random()),
    "Python's generator": (lambda: random.Random(0), lambda x, s: x * s.random()),
    "a bit generator": (lambda: np.random.PCG64(0), lambda x, s: x * (s.random_raw() % 1000)),
    "a method of NumPy's": (lambda: np.random.default_rng(0).random, lambda x, s: x * s()),
    "a method of Python's": (lambda: random.Random(0).random, lambda x, s: x * s()),
    "iterator": (lambda: iter(range(9)), lambda x, s: x * next(s)),
    "deque": (lambda: deque(maxlen=2), lambda x, s: s.append(x) or sum(s)),
    "list": (list, lambda x, s: s.append(0) or x * len(s)),
}


def named(state, use):
    return lambda x: use(x, state)


@pytest.mark.parametrize("hold", [named, Holder])
@pytest.mark.parametrize("kind", CHANGED_OUTSIDE)
def test_a_change_between_calls_is_followed(kind, hold):
    make, use, change = CHANGED_OUTSIDE[kind]
    state, x = make(), mg.ones(())
    compiled = mg.compile(hold(state, use))
    compiled(x)
    for i in (2, 3):
        change(state, i)
        assert compiled(x).item() == compiled(x).item() == use(x, state).item()


@pytest.mark.parametrize("hold", [named, Holder])
@pytest.mark.parametrize("kind", CHANGED_INSIDE)
def test_a_change_in_the_call_is_repeated(kind, hold):
    make, use = CHANGED_INSIDE[kind]
    state, compiled = make(), mg.compile(hold(make(), use))
    for x in mg.arange(1.0, 7):
        assert compiled(x).item() == use(x, state).item()


def test_what_no_code_names_may_change():
    settings = SimpleNamespace(t=2, epoch=0, rng=mg.random.default_rng(0))
    compiled, found = mg.compile(lambda x: x * settings.t + settings.rng.integers(2**40)), set()
    for settings.epoch in range(3):
        found.add(compiled(mg.ones(())).item())
    assert len(found) == 3


@pytest.mark.parametrize("make", [mg.ones, np.ones])
def test_changes_to_the_arguments_reach_the_caller(make):
    rename = mg.compile(lambda batch: batch.update(y=batch.pop("x")))
    extend = mg.compile(lambda items, seen: (items.append(None), seen.add(1)))
    for _ in range(3):
        x = make(2)
        rename(batch := {"x": x})
        extend(items := [x], seen := set())
        assert (list(batch), len(items), seen) == (["y"], 2, {1}) and batch["y"] is items[0] is x


@pytest.mark.parametrize("line", ["from .draws import rng", "import noisy.draws; rng = noisy.draws.rng"])
def test_a_generator_that_the_function_imports(line, tmp_path, monkeypatch):
    (tmp_path / "noisy").mkdir()
    (tmp_path / "noisy/draws.py").write_text("import numpy\nrng = numpy.random.default_rng(0)")
    (tmp_path / "noisy/__init__.py").write_text(f"def add(x):\n    {line}\n    return x + rng.random()")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        compiled = mg.compile(__import__("noisy").add)
        assert [compiled(mg.zeros(())).item() for _ in range(5)] == list(np.random.default_rng(0).random(5))
    finally:
        del sys.modules["noisy"], sys.modules["noisy.draws"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "rand = np.random.rand",
        "from numpy.random import rand",
        "from random import random as rand",
        "import scipy.stats; rand = scipy.stats.norm.rvs",
    ],
)
def test_the_first_draw_of_a_process(line):
    code = f"""
import numpy as np, minigrad as mg
@mg.compile
def noisy(x):
    {line}
    return x + rand()
assert len({{noisy(mg.zeros(())).item() for _ in range(5)}}) == 5
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_container_that_is_passed_through_stays_itself():
    log, x = [], mg.ones(2)
    passing, naming = mg.compile(lambda batch: (batch["x"] * 2, batch)), mg.compile(lambda x: (x * 2, log))
    for _ in range(3):
        assert passing(batch := {"x": x})[1] is batch and naming(x)[1] is log


def test_containers_with_attributes():
    class Batch(dict):
        pass

    def wrapped(x):
        result = Batch(y=x * 2)
        result.y = result["y"]
        return result

    taking, giving = mg.compile(lambda batch: batch["y"] + batch.y), mg.compile(wrapped)
    assert [taking(giving(x)).item() for x in mg.arange(3)] == [0, 4, 8]


def test_the_class_of_a_compiled_module_is_no_new_model():
    registry = {}

    class Registered(nn.Tanh):
        def __init_subclass__(cls, name):
            registry[name] = cls

    class Model(Registered, name="model"):
        pass

    assert type(type(mg.compile(Model()))()) is Model and registry == {"model": Model}


def _on_a_class():
    class Settings:
        t = 1.0

    class Scaled:
        def __init__(self, x):
            self.value = x / Settings.t

    return lambda x: Scaled(x).value, lambda: setattr(Settings, "t", 4.0)


def _on_the_function():
    def function(x):
        return x * function.t

    function.t = 1.0
    return function, lambda: setattr(function, "t", 3.0)


def _in_a_large_array():
    pruned = np.zeros((50, 50), bool)
    return lambda x: x * ~pruned[0, :2], lambda: pruned.fill(True)


def _in_a_mapping_of_its_own():
    config = UserDict(t=1.0)
    return lambda x: x * config["t"], lambda: config.update(t=3.0)


def _on_a_parameter():
    weight = nn.Parameter(mg.ones(2))
    weight.mask = mg.ones(2)
    return lambda x: x * weight * weight.mask, lambda: setattr(weight, "mask", mg.tensor([0.0, 1.0]))


def _under_a_computed_name():
    settings = module_of_settings()
    return lambda x: x * getattr(settings, "T".lower()), lambda: set_t(settings, 5)


@pytest.mark.parametrize(
    "story",
    [
        _on_a_class,
        _on_the_function,
        _in_a_large_array,
        _in_a_mapping_of_its_own,
        _on_a_parameter,
        _under_a_computed_name,
    ],
)
def test_state_that_the_functions_own_code_does_not_name(story):
    (function, change), x = story(), mg.tensor([4.0, 8.0])
    compiled = mg.compile(function)
    before = [compiled(x).tolist() for _ in range(3)][-1]
    change()
    assert compiled(x).tolist() == function(x).tolist() != before
