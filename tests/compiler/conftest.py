import pytest

from minigrad._base import dispatch


@pytest.fixture
def interpreted():
    """Fuse everything, however small, and run the formulas without compiling kernels for them."""
    with dispatch.settings(kernels=False, any_size=True):
        yield
