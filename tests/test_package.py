"""What gets installed, and what importing it loads."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, run_python


def test_importing_and_small_ops_load_nothing_heavy():
    code = """
import sys, minigrad as mg
mg.nn.functional.relu(mg.tensor([1.0], requires_grad=True)).backward()
heavy = {"llvmlite", "scipy", "cupy", "ml_dtypes", "hypothesis", "tqdm", "numpy.random"}
print(sorted(heavy & set(sys.modules)), mg.ones(1, "bfloat16").dtype == mg.bfloat16)
"""
    assert run_python(code) == "[] True"


def test_the_wheel_is_pure_python_and_complete(tmp_path):
    pytest.importorskip("hatchling", reason="needs hatchling to build the wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("minigrad-*-py3-none-any.whl")
    files = (
        path for path in (ROOT / "minigrad").rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    with zipfile.ZipFile(wheel) as archive:
        assert {path.relative_to(ROOT).as_posix() for path in files} <= set(archive.namelist())
        archive.extractall(tmp_path)
    code = "import minigrad; print(minigrad.__file__)"
    assert run_python(code, {**os.environ, "PYTHONPATH": str(tmp_path)}, tmp_path).startswith(str(tmp_path))
