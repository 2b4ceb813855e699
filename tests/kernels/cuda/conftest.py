import pytest

from minigrad._base import devices
from tests import emulator


@pytest.fixture
def gpu(monkeypatch):
    """For tests that launch kernels, on a real GPU if there is one. A fault they set stays with them."""
    if reason := emulator.missing_tool():
        pytest.skip(reason)
    monkeypatch.setattr(devices, "_fault_words", {})
