import pytest

import minigrad as mg
from minigrad._base import dispatch


@pytest.fixture
def interpreted():
    """Fuse everything, however small, and run the formulas without compiling kernels for them."""
    with dispatch.settings(kernels=False, any_size=True):
        yield


@pytest.fixture(params=[False, True], ids=["default", "pure"])
def pure(request):
    return request.param


@pytest.fixture
def jit(pure):
    """`mg.compile`, in each of its modes."""
    return mg.compile(pure=pure)
