"""The disk cache of machine code, and what is shown while it is filled."""

import ctypes
import io
import sys
from unittest import mock

import pytest

from minigrad._kernels.cpu.llvm import cache, progress, target
from minigrad._kernels.cpu.runtime import loader


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MINIGRAD_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture
def compilations(monkeypatch):
    """Loads a module afresh, and gives how many have been compiled."""
    monkeypatch.setattr(loader, "_compile", mock.Mock(wraps=loader._compile))

    def load(answer=42):
        library = loader.load(f"define i64 @answer() {{\nret i64 {answer}\n}}", optimize=True)
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address("answer"))() == answer
        return loader._compile.call_count

    return load


def test_code_for_another_source_or_cpu_is_never_loaded(compilations, monkeypatch):
    assert [compilations(), compilations(), compilations(43)] == [1, 1, 2]
    monkeypatch.setattr(target, "CPU", ("generic", ""))
    assert [compilations(), compilations()] == [3, 3]


def test_a_damaged_file_is_compiled_again(compilations, folder):
    compilations()
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert [compilations(), compilations()] == [2, 2]
    path.unlink()
    path.mkdir()  # it can be neither read nor replaced
    assert [compilations(), compilations()] == [3, 4]


def test_only_a_whole_file_under_its_own_name_loads(folder):
    cache.save("key", b"code")
    (path,) = folder.iterdir()
    whole = path.read_bytes()
    assert cache.load("key") == b"code"
    path.with_stem("other").write_bytes(whole)
    assert cache.load("other") is None
    for at, byte in enumerate(whole):
        for damaged in whole[:at], whole[:at] + bytes([byte ^ 1 << at % 8]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            assert cache.load("key") is None


def test_a_folder_that_cannot_be_written_costs_only_time(compilations, folder):
    folder.touch()
    assert [compilations(), compilations()] == [1, 2]


def test_a_full_cache_loses_only_its_own_files(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 4)
    folder.mkdir()
    (folder / "notes.txt").touch()
    for key in "abcdefg":
        cache.save(key, b"code")
    assert cache.load("g") and len(list(folder.glob("*.mgo"))) <= 4 and (folder / "notes.txt").exists()


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_wait_is_explained_in_a_terminal(compilations, monkeypatch, terminal):
    shown = io.StringIO()
    shown.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", shown)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "_seconds", 0.0)
    compilations()
    assert not shown.getvalue()
    monkeypatch.setattr(progress, "_seconds", 2.0)
    compilations(43)
    assert ("compiling CPU kernel" in shown.getvalue()) == terminal
