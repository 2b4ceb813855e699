"""The disk cache of machine code."""

import ctypes
from unittest import mock

import pytest

from minigrad._kernels.cpu.llvm import jit
from minigrad._kernels.cpu.runtime import target

SOURCE = "define i64 @answer() {\nret i64 42\n}"


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """Loads the module afresh, and gives how many times it has been compiled."""
    compile_ = mock.Mock(wraps=jit._compile)
    monkeypatch.setattr(jit, "_compile", compile_)
    monkeypatch.setattr(jit, "_folder", lambda: tmp_path / "compiled")

    def load():
        library = jit._load(SOURCE, "key")
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))() == 42
        return compile_.call_count

    return load


def test_code_for_another_cpu_is_never_loaded(compilations, monkeypatch):
    assert [compilations(), compilations()] == [1, 1]
    name, features, host_features = target.CPU
    monkeypatch.setattr(
        target, "CPU", (name, features, host_features + ",")
    )  # other text that means the same
    assert compilations() == 2
    monkeypatch.setattr(target, "CPU", ("generic", "", host_features))
    assert [compilations(), compilations()] == [3, 3]


def test_a_damaged_file_is_compiled_again(compilations, tmp_path):
    compilations()
    (path,) = (tmp_path / "compiled").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert [compilations(), compilations()] == [2, 2]


def test_a_folder_that_cannot_be_written_costs_only_time(compilations, tmp_path):
    (tmp_path / "compiled").touch()
    assert [compilations(), compilations()] == [1, 2]
