"""Builds our attention graphs with the real `nvidia-cudnn-frontend`, as far as that goes without a GPU.

Its Python and its C++ validate each graph, for Ampere and Hopper. Plans need a GPU, so of the calls from
there on only the signatures are checked.
"""

import inspect
import itertools
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import cudnn
import numpy as np
import pytest

from minigrad._base.dtypes import FLOAT16, FLOAT32, bfloat16
from minigrad._kernels.cudnn import attention, frontend
from minigrad._kernels.cudnn.library import OUR_BINDING, Failure

PLANNING = "build_operation_graph create_execution_plans check_support build_plans get_workspace_size execute"


def without_a_gpu(architecture):
    class Graph(cudnn.pygraph):
        def __init__(self, *, handle, **options):
            super().__init__(**options, sm_version=architecture)

        def _backend_handle_for_lowering(self, options):
            return 1  # which validation never reads

        def validate(self):
            super().validate()
            self._lower_to_cpp().validate()
            engines = self._candidate_engines()[:1]
            self._plans = [cudnn.engines.PlanConfig(engine.engine_id, None) for engine in engines]
            self._planning_done = True

        def deselect_engines(self, names):
            super().deselect_engines(names)
            assert self._barred_indices() == set(range(len(self.plans)))

    def bound(function):
        return lambda *args, **named: inspect.signature(function).bind(*args, **named) and 0

    for name in PLANNING.split():
        setattr(Graph, name, bound(getattr(cudnn.pygraph, name)))
    handles = {name: bound(getattr(cudnn, name)) for name in ("create_handle", "set_stream")}
    names = {name: getattr(cudnn, name) for name in ("data_type", "heur_mode", "engines")}
    return mock.Mock(pygraph=Graph, **names, **handles)


def form(dtype, samples, heads, length, width):
    return frontend.Form.of(np.empty((samples, length, heads, width), dtype).swapaxes(1, 2))


def build(dtype, backward, mask, width=64):
    q, k = form(dtype, 2, 4, 67, width), form(dtype, 2, 2, 75, width)
    log_sums = frontend.Form.of(np.empty((2, 4, 67, 1), FLOAT32))
    bias = [frontend.Form.of(np.empty((*mask, 80), dtype)[..., :75])] if mask else []
    forms = [q, k, k, q, q, log_sums, *bias, q, k, k] if backward else [q, k, k, *bias, q, log_sums]
    kind = attention.Kind(dtype, backward, mask != (1, 1, 67), (width, width), True, mask)
    library = SimpleNamespace(binding_name=OUR_BINDING)
    attention._graph.__wrapped__(library, 0, kind, 0.125, backward, *forms).run([mock.Mock()] * len(forms))


if __name__ == "__main__":
    # It must get a wheel's libcudart, since most machines have no other.
    frontend.load()
    assert "nvidia/cu13/lib/libcudart.so" in Path("/proc/self/maps").read_text()
    cases = [*itertools.product((FLOAT16, bfloat16()), (False, True), (None, (1, 1, 67), (2, 1, 1)))]
    for architecture in 80, 90:
        package = without_a_gpu(architecture)
        with mock.patch.multiple(frontend, load=mock.Mock(return_value=package), cupy=mock.Mock()):
            for case in cases:
                build(*case)
            with pytest.raises(Failure, match="multiple of 8"):
                build(FLOAT16, False, None, width=12)
    print(2 * len(cases), "graphs")
