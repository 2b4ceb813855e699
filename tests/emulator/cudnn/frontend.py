"""A stand-in for the package `cudnn`, with only attention's graphs. It computes what its docs define."""

import collections
import enum
from types import SimpleNamespace

import numpy as np

from minigrad._base.devices import cupy
from tests.emulator.cudnn.memory import DTYPES, at
from tests.emulator.driver.work import Work, submit

data_type = enum.Enum("data_type", {"FLOAT": 0, "HALF": 2, "BFLOAT16": 9})
heur_mode = enum.Enum("heur_mode", "A FALLBACK")


class Tensor:
    def __init__(self, **known):
        vars(self).update(known)

    def __getattr__(self, setter):
        if not setter.startswith("set_"):
            raise AttributeError(setter)
        return lambda value: setattr(self, setter.removeprefix("set_"), value) or self

    def view(self, addresses):
        dtype = DTYPES[self.data_type.value]
        assert addresses[self.uid] % 16 == 0 and self.stride[3] == 1
        assert self.dim[3] == 1 or all(step * dtype.itemsize % 16 == 0 for step in self.stride[:3])
        return at(addresses[self.uid], dtype, self.dim, self.stride)


class Frontend:
    """`tamper` may change a graph's results before they are stored. `workspace` is what a plan asks for."""

    data_type, heur_mode = data_type, heur_mode
    engines = SimpleNamespace(is_python_engine=lambda engine_id: engine_id > 1)

    def __init__(self):
        self.counts, self.tamper, self.workspace = collections.Counter(), None, 64

    def create_handle(self):
        return Tensor()

    def set_stream(self, handle, stream):
        handle.stream = stream

    def pygraph(self, **options):
        self.counts["graphs"] += 1
        return Graph(self)


class Graph:
    tensor = staticmethod(Tensor)
    plans = SimpleNamespace(engine_id=2), SimpleNamespace(engine_id=1)

    def __init__(self, frontend):
        self.frontend = frontend

    def sdpa(self, *, generate_stats, **arguments):
        self.name, self.arguments, self.results = "sdpa", arguments, [Tensor(), Tensor()]
        return self.results

    def sdpa_backward(self, **arguments):
        self.name, self.arguments, self.results = "sdpa_backward", arguments, [Tensor(), Tensor(), Tensor()]
        return self.results

    def _prepare(self, *_):
        pass

    validate = build_operation_graph = create_execution_plans = check_support = _prepare

    def get_plan_name_at_index(self, index):
        return ("sdpa_sm90", "eng1")[index]

    def deselect_engines(self, names):
        self.barred = names

    def build_plans(self):
        assert self.barred == ["sdpa_sm90"], "Torch not compiled with CUDA enabled"

    def get_workspace_size(self):
        return self.frontend.workspace

    def execute(self, addresses, workspace, handle):
        assert handle.stream == cupy().cuda.get_current_stream().ptr
        self.frontend.counts[self.name] += 1
        submit(Work("library", f"cudnn {self.name}", handle.stream, lambda: self._compute(addresses)))

    @np.errstate(all="ignore")
    def _compute(self, addresses):
        given = self.arguments.items()
        values = {name: x.view(addresses).astype(float) if type(x) is Tensor else x for name, x in given}
        results = (_forward if self.name == "sdpa" else _backward)(**values)
        for tensor, result in zip(self.results, (self.frontend.tamper or list)(results), strict=True):
            assert tensor.output and list(result.shape) == tensor.dim
            tensor.view(addresses)[...] = result


def _repeated(x, q):
    return x.repeat(q.shape[1] // x.shape[1], 1)


def _scores(q, k, attn_scale, diagonal_band_right_bound, bias=0):
    scores = q @ _repeated(k, q).mT * attn_scale + bias
    if diagonal_band_right_bound is None:
        return scores
    return np.where(np.tri(*scores.shape[2:], diagonal_band_right_bound), scores, -np.inf)


def _weights(scores, stats):
    return np.where(stats == -np.inf, 0, np.exp(scores - stats))


def _forward(q, k, v, **options):
    scores = _scores(q, k, **options)
    stats = np.logaddexp.reduce(scores, -1, keepdims=True)
    return _weights(scores, stats) @ _repeated(v, q), stats


def _backward(q, k, v, o, dO, stats, **options):
    weights, scale = _weights(_scores(q, k, **options), stats), options["attn_scale"]
    d_scores = weights * (dO @ _repeated(v, q).mT - (dO * o).sum(-1, keepdims=True)) * scale
    dk, dv = (x.reshape(*k.shape[:2], -1, *x.shape[2:]).sum(2) for x in (d_scores.mT @ q, weights.mT @ dO))
    return d_scores @ _repeated(k, q), dk, dv
