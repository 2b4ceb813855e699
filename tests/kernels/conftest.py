import pytest

import minigrad as mg
from minigrad._base import devices, dispatch
from minigrad._kernels.cudnn import library
from tests import emulator
from tests.emulator.cudnn import standing_in


@pytest.fixture
def standin(cuda, monkeypatch):
    """cuDNN switched on, with the stand-in as the library and nothing yet known about it."""
    if not emulator.is_emulated():
        pytest.skip("the stand-in for cuDNN needs an emulated device")
    monkeypatch.setattr(library, "_search", library._search)  # so that undoing a test's own patch ends here
    monkeypatch.setattr("minigrad._base.warn_once._warned", set())
    monkeypatch.setattr(devices, "_fault_words", {})
    monkeypatch.setattr(dispatch, "choices", type(dispatch.choices)())
    with standing_in() as stand_in:
        yield stand_in
    assert not stand_in.misuses, stand_in.misuses[0]


@pytest.fixture
def cudnn(cuda, request):
    """The real library on a real GPU, and otherwise the stand-in."""
    if emulator.is_emulated():
        request.getfixturevalue("standin")
    elif not mg.backends.cudnn.is_available():
        pytest.skip(library.status().missing)
