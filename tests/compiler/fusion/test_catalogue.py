"""Every op in the catalogue and its gradients, through whatever fused kernels they become."""

import zlib
from types import SimpleNamespace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._base import dispatch
from minigrad._compiler.fusion import fused_op
from tests.catalogue import rows
from tests.catalogue.drawing import HypothesisDraw
from tests.catalogue.test_rows import quiet
from tests.compiler.programs import assert_same
from tests.compiler.test_catalogue import observe, shuffled


@pytest.mark.slow
@pytest.mark.parametrize("row", [row for row in rows() if "empty" not in row.name], ids=lambda row: row.name)
def test_fused_kernels_act_as_the_op_does(row, monkeypatch):
    def function(*args, **kwargs):  # a second step makes a kernel worthwhile
        y = row.ours(*args, **kwargs)
        return -y if isinstance(y, mg.Tensor) and y.stype == "dense" and y.dtype.kind == "f" else y

    @settings(max_examples=1, phases=[Phase.generate])
    @given(st.data())
    def holds(data):
        draw = HypothesisDraw(data, "plain", zlib.crc32(row.name.encode()))
        call, compiled = row.sample(draw), mg.compile(function)
        observe(compiled, call, "cpu"), observe(compiled, call, "cpu")
        other = shuffled(call, draw.rng)
        for got, expected in zip(*(observe(f, other, "cpu") for f in (compiled, function)), strict=True):
            if isinstance(expected, mg.Tensor):
                assert_same(got, expected)
        assert "failed" not in compiled.explain()

    # Only the fused kernels run, since the others take long to compile.
    on = dispatch.Settings(kernels=True, check=False)
    monkeypatch.setattr(fused_op, "dispatch", SimpleNamespace(current=lambda: on))
    with quiet(), dispatch.settings(kernels=False, any_size=True):
        holds()
