import pytest

import minigrad as mg


def test_a_wrong_value_or_name_is_refused():
    backend = mg.backends.cuda
    with pytest.raises(TypeError, match="allow_tf32 must be True or False, got 'yes'"):
        backend.matmul.allow_tf32 = "yes"
    with pytest.raises(AttributeError, match="alow_tf32"):
        backend.matmul.alow_tf32 = True
    with pytest.raises(RuntimeError, match="got 'ck'"):
        backend.preferred_blas_library("ck")
    assert backend.matmul.allow_tf32 is False
