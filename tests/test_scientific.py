"""The scientific benchmark runs without JAX, and its workloads compile to one native function."""

import importlib
import inspect
import sys
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad._base import dispatch
from minigrad._base.trees import leaves, map_tree


@pytest.fixture
def scientific(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("scientific")


def test_the_script_prints_its_table(scientific, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["scientific.py", "hierarchical", "--turns", "1", "--no-jax"])
    scientific.main()
    printed = capsys.readouterr().out
    assert "| Hierarchical model |" in printed and "pure=True over eager: geometric mean" in printed


@pytest.mark.slow
def test_each_workload_is_one_native_function(scientific):
    for name, workload in scientific.WORKLOADS.items():
        sizes = list(inspect.signature(workload).parameters.values())[2:]
        small = [min(size.default, 12 if size.name == "n" and size.default > 5 else 4) for size in sizes]
        function, arrays = workload(
            scientific.Library(mg, mg, mg, mg.logsumexp), np.random.default_rng(0), *small
        )
        tensors, compiled = map_tree(mg.tensor, arrays), mg.compile(function, pure=True)
        with dispatch.settings(kernels=False):
            expected = function(*tensors)
        compiled(*tensors)
        for got, wanted in zip(leaves(compiled(*tensors)), leaves(expected), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-8, atol=1e-11, err_msg=name)
        assert compiled.explain().count("native function") == 1, name
