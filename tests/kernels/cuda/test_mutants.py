"""Removing any barrier, atomic or bounds check from the shipped kernels makes their checks fail."""

import ctypes
import functools
from importlib import import_module, resources

import pytest

from minigrad._kernels.cuda import launch
from tests.emulator.cuda_c import build
from tests.emulator.cuda_c.raw import KernelFault
from tests.kernels.cuda import mutants

pytestmark = pytest.mark.cuda
plant = functools.cache(mutants.plant)
FILES = sorted(
    file.name for file in resources.files(launch.__package__).iterdir() if file.name.endswith(".cu")
)
MUTANTS = {file: plant(launch.source(file))[1] for file in FILES}
NOTICED = {}


@pytest.fixture
def survives(emulated, monkeypatch):
    compiled = launch._compiled
    monkeypatch.setattr(launch, "_compiled", lambda code, instance: compiled(plant(code)[0], instance))
    monkeypatch.setattr(build, "source_line", lambda *_: None)  # saves a process for each fault
    switch = ctypes.c_int.in_dll(build.runtime(), "active_mutant")

    def run(file, mutant):
        switch.value = mutant
        try:
            import_module(f"tests.kernels.cuda.exercises.{file.removesuffix('.cu')}").exercise()
        except (KernelFault, AssertionError):
            return False
        return True

    return run


@pytest.mark.parametrize("file", FILES)
def test_with_no_fault_switched_on_the_checks_pass(survives, file):
    assert survives(file, 0)


@pytest.mark.parametrize("name", sorted(set().union(*MUTANTS.values())))
def test_the_fault_is_caught(survives, name):
    # A header's mutant is in each file that includes it, and one of them has to notice.
    # The file that noticed the header's last mutant is the likeliest to, so it goes first.
    header = name.partition(":")[0]
    files = sorted(
        (file for file in FILES if name in MUTANTS[file]), key=lambda file: file != NOTICED.get(header)
    )
    NOTICED[header] = next(
        (file for file in files if not survives(file, MUTANTS[file].index(name) + 1)), None
    )
    assert NOTICED[header]


def test_each_kind_of_site_is_found():
    code = """#line 1 "k.cu"
    for (int i = 0; i < n; i++) { if (i >= min(a, b)) continue; }  // but not x < y
    template <typename T> void f(In<Acc<T>> x) { __syncthreads(); atomicAdd(x, 1 << 2); }"""
    assert [name.split(" ", 1)[1] for name in mutants.plant(code)[1]] == [
        "< never",
        "< off by one",
        ">= always",
        ">= never",
        "min gives the first",
        "min gives the second",
        "continue removed",
        "__syncthreads removed",
        "atomicAdd not atomic",
    ]
