"""Every op of the catalogue either matches in ONNX Runtime, or is refused by name."""

import os
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad._base import dispatch
from minigrad.opperf._draw import Fixed
from tests.catalogue import rows
from tests.catalogue.drawing import HypothesisDraw
from tests.onnx.engine import Exported, tensors

# Set this for a deeper search, which also meets the awkward scenarios.
EXAMPLES = int(os.environ.get("MINIGRAD_ONNX_EXAMPLES", "0"))
SCENARIOS = ("plain", "mixed", "0-d", "empty") if EXAMPLES else ("mixed", "plain")


def outcome(row, call):
    inputs = tensors((call.args, call.kwargs))

    def model(*given):
        remaining = iter(given)
        args, kwargs = mg._base.trees.map_tree(
            lambda x: next(remaining) if isinstance(x, mg.Tensor) else x, (call.args, call.kwargs)
        )
        return row.ours(*args, **kwargs)

    try:
        model(*(x.copy() for x in inputs))
    except Exception:
        return "invalid"
    try:
        exported = Exported(model, tuple(inputs))
    except mg.onnx.ExportError as error:
        assert "checker" not in str(error)
        return str(error)
    exported.check(*inputs, tolerance=2e-3 if any(x.dtype.itemsize < 2 for x in inputs) else 1e-4)
    return "matches"


@pytest.mark.parametrize("row", rows(), ids=lambda row: row.name)
def test_row_matches_or_is_refused(row, record_property):
    calls = []

    @settings(
        max_examples=EXAMPLES or 2,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data(), st.sampled_from(SCENARIOS))
    def draw(data, scenario):
        calls.append(row.sample(HypothesisDraw(data, scenario, 0)))

    draw()
    with (
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        dispatch.settings(kernels=False),
    ):
        for call in calls if EXAMPLES else calls[-1:]:  # Hypothesis starts with the simplest
            given_tensors = call.map(lambda x: mg.tensor(x.values if isinstance(x, Fixed) else x))
            record_property("outcome", outcome(row, given_tensors))
