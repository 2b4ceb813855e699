"""`python -m minigrad.torch` and `install()`, and what is said of the names that are lacking."""

import subprocess
import sys

import pytest

import minigrad as mg
import minigrad.torch as ours
from docs import torch_coverage
from minigrad.torch._functions.table import MEMBERS
from tests.helpers import ROOT, run_python

SCRIPT = """
import importlib.metadata, importlib.util, sys
import torch, torch.cuda.amp, torch.backends.cudnn as cudnn
from torch.autograd.function import Function
import beside, minigrad.torch

assert torch is minigrad.torch is beside.torch and Function is minigrad.torch.autograd.Function
assert torch.cuda.amp.__name__ == "minigrad.torch.cuda.amp" and cudnn is minigrad.backends.cudnn
assert importlib.util.find_spec("torch") and importlib.util.find_spec("torch.no_such") is None
assert importlib.metadata.version("torch") == torch.__version__
try:
    import torch.no_such
except ModuleNotFoundError as error:
    print("minigrad.torch" in str(error), __name__, sys.argv[1:], torch.arange(3).repeat(2))
sys.exit(3)
"""


def launch(*arguments):
    command = [sys.executable, "-m", "minigrad.torch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


@pytest.mark.slow
def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "beside.py").write_text("import torch")
    done = launch(tmp_path / "script.py", "--lr", "-h")
    expected = "True __main__ ['--lr', '-h'] tensor([0, 1, 2, 0, 1, 2])\n"
    assert (done.stdout, done.stderr, done.returncode) == (expected, "", 3)
    assert "no file" in launch(tmp_path / "missing.py").stderr
    assert "usage" in launch().stderr


@pytest.mark.slow
def test_install_needs_no_pytorch_and_serves_libraries():
    pytest.importorskip("einops")
    code = """
import sys; sys.modules["torch"] = None
import minigrad.torch; minigrad.torch.install(); minigrad.torch.install()
import torch, einops
print(einops.rearrange(torch.ones(2, 3), "a b -> b a").shape)
"""
    assert run_python(code) == "torch.Size([3, 2])"


def test_install_refuses_once_pytorch_is_imported(torch):
    with pytest.raises(RuntimeError, match="already imported"):
        ours.install()
    assert sys.modules["torch"] is torch


def test_what_is_lacking_says_so():
    x = ours.ones(2)
    for lacking in (lambda: ours.no_such, lambda: ours.linalg.no_such, lambda: x.no_such):
        with pytest.raises(AttributeError, match=r"minigrad\.torch.* has no 'no_such'"):
            lacking()
    for lacking in (lambda: x.sum(names=1), lambda: ours.zeros(2, names=1), lambda: x.add_(1, names=1)):
        with pytest.raises(TypeError, match=r"minigrad\.torch.*'names'"):
            lacking()
    for lacking in (lambda: x.to("mps"), lambda: ours.zeros(2, layout=ours.sparse_coo)):
        with pytest.raises(NotImplementedError, match=r"minigrad\.torch does not support"):
            lacking()


def test_no_name_is_invented(torch):
    homes = {home: torch if home == "torch" else getattr(torch, home) for home in MEMBERS}
    assert [
        (home, name) for home in MEMBERS for name in MEMBERS[home] if not hasattr(homes[home], name)
    ] == []


def test_native_tensors_share_memory_and_history():
    native = mg.ones(2, requires_grad=True)
    y = ours.as_tensor(native).mul(3).sum(dim=0)
    y.native.backward()
    assert native.grad.tolist() == [3, 3]


def test_the_list_in_the_docs_is_current():
    assert torch_coverage.PAGE.read_text() == torch_coverage.page(), "run python -m docs.torch_coverage"


@pytest.mark.slow
def test_one_process_is_a_group_of_one():
    code = """
import os, pytest, minigrad.torch as torch
dist, x = torch.distributed, torch.ones(2)
with pytest.raises(ValueError, match="init_process_group"):
    dist.get_rank()
with pytest.raises(NotImplementedError, match="mpiexec -n 2"):
    dist.init_process_group("gloo", world_size=2, rank=0)
dist.init_process_group("gloo")
dist.all_reduce(x, op=dist.ReduceOp.SUM)
dist.all_gather(parts := [torch.zeros(2)], x)
print(dist.get_rank(), dist.get_world_size(), parts)
"""
    assert run_python(code) == "0 1 [tensor([1., 1.])]"
