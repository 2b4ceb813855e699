"""`python -m minigrad doctor` reaches every kernel, and tells the truth about each."""

import functools
import re

import pytest

import minigrad as mg
from minigrad.__main__ import main
from minigrad._base import devices, dispatch
from minigrad._doctor import checks, probes
from tests import emulator
from tests.helpers import run_python

DTYPES = [mg.float32, mg.float16]


@pytest.fixture
def imitations(monkeypatch):
    """The CPU's kernels replaced by their references, which saves compiling. Faults go in the result."""
    load, faults = dispatch._load, {}
    names = {
        entry.target: entry.name for entry in checks.registered("cpu") if entry.family.startswith("cpu.")
    }

    def imitate(target):
        if target not in names or ".widened:" in target:
            return load(target)
        name = names[target]

        def kernel(*arrays, **options):
            return faults.get(name, lambda y: y)(
                dispatch._plainly(dispatch.references[name], arrays, options)
            )

        if name in dispatch.planned:
            return lambda *_, **options: functools.partial(kernel, **options)
        return None if faults.get(name, kernel) is None else kernel

    monkeypatch.setattr(dispatch, "_load", imitate)
    return faults


@pytest.fixture
def only(monkeypatch):
    return lambda *names: monkeypatch.setattr(checks, "PROBES", {name: probes.PROBES[name] for name in names})


def assert_all_well(device):
    findings = checks.check(device, DTYPES)
    assert (findings.failed, findings.errors, findings.warnings) == ({}, [], [])
    missed = {entry.family for entry in set(checks.registered(device)) - findings.ran}
    assert missed == ({"cublaslt.products"} if device == "cuda" and emulator.is_standin() else set())


def test_every_cpu_and_sparse_kernel_is_reached(imitations):
    assert_all_well("cpu")


@pytest.mark.cupy
def test_cublaslt_is_reached_and_passes(only):
    only("linear", "linear and GELU", "matmul")
    findings = checks.check("cuda", DTYPES)
    assert (findings.failed, findings.errors, findings.warnings) == ({}, [], [])
    assert {entry for entry in checks.registered("cuda") if "cublaslt" in entry.family} <= findings.ran


def test_every_gpu_kernel_is_reached_and_passes(cudnn):
    assert_all_well("cuda")


def test_those_are_the_whole_table():
    assert {o.device for listed in dispatch.table.values() for o in listed} == {"cpu", "sparse", "cuda"}


@pytest.mark.slow
def test_the_cpus_real_kernels_pass(capsys):
    assert main(["doctor", "--device", "cpu", "--dtype", "float32"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"ok +cpu.normalization.softmax: softmax", text) and "not reached" not in text


def crash(_):
    raise ZeroDivisionError("planted")


def test_faults_are_named_and_hide_nothing_after_them(imitations, only, capsys):
    imitations.update(softmax=lambda y: y * 1.01, softmax_backward=lambda y: -y, silu=crash, mish=None)
    only("softmax", "silu", "mish", "relu")
    assert main(["doctor", "--device", "cpu", "--dtype", "float32"]) == 1
    text = " ".join(capsys.readouterr().out.split())
    for expected in (
        r"FAILED softmax \(cpu.normalization.softmax\), in softmax, float32: .*? disagrees",
        r"FAILED softmax_backward \(cpu.normalization.softmax\)",
        r"FAILED mish \(cpu.pointwise.smooth\), it did not import",
        r"FAILED after silu \(cpu.pointwise.smooth\), in silu, float32: ZeroDivisionError: planted",
        r"ok cpu.pointwise.relu: relu, relu_backward",
        r" 4 FAILED\.$",
    ):
        assert re.search(expected, text)
    assert all(dispatch.table[name] for name in imitations)


@pytest.mark.parametrize("fault", ["lies", "crashes"])
def test_a_faulty_gpu_kernel_is_named_on_each_gpu(emulated, only, monkeypatch, capsys, fault):
    from minigrad._kernels.cuda import softmax

    monkeypatch.setattr(softmax, "_forward", lambda *_: crash(_) if fault == "crashes" else None)
    only("softmax")
    assert main(["doctor", "--device", "cuda:0", "cuda:1", "--dtype", "float32"]) == 1
    text = capsys.readouterr().out
    assert text.count("FAILED  softmax (cuda.softmax)") == text.count("cuda.softmax: softmax_backward") == 2


def test_without_a_driver(emulated, imitations, only, monkeypatch, capsys):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(devices.cupy().cuda.runtime, "getDeviceCount", no_driver)
    only("relu")
    assert main(["doctor"]) == 0
    assert "cudaErrorInsufficientDriver" in capsys.readouterr().out
    assert main(["doctor", "--device", "cuda"]) == 2


def test_a_wrong_device(capsys):
    assert main(["doctor", "--device", "tpu"]) == 2
    assert "got 'tpu'" in capsys.readouterr().err


def test_it_needs_no_cupy_llvmlite_pytest_or_hypothesis():
    code = """import sys
sys.modules.update(dict.fromkeys(["cupy", "llvmlite", "pytest", "hypothesis"]))
from minigrad.__main__ import main
sys.exit(main(["doctor", "--dtype", "float32"]))"""
    text = run_python(code)
    assert re.search(r"cupy +not installed", text) and "without llvmlite, the references run" in text
