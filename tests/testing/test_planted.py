"""At its defaults the kit catches every planted bug, and passes every awkward function that is right.

`MINIGRAD_SEEDS=20 pytest -m slow tests/testing` runs every case under 20 seeds. Otherwise each bug gets one
seed, and each right function a few examples of each kind.
"""

import pytest

from minigrad.testing import GradcheckError, InconclusiveError
from tests.testing.planted import BUGS, RIGHT, SEEDS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", BUGS)
def test_a_bug_is_caught(name, monkeypatch):
    # Shrinking takes most of the time, and starts only once the bug is caught.
    monkeypatch.setattr("minigrad.testing._property._PHASES", ["generate"])
    for seed in SEEDS:
        with pytest.raises(GradcheckError) as failure:
            BUGS[name].check(seed)
        assert not isinstance(failure.value, InconclusiveError)


@pytest.mark.parametrize("name", RIGHT)
def test_right_code_passes(name):
    for seed in SEEDS:
        RIGHT[name].check(seed, max_examples=25 if len(SEEDS) > 1 else 3)
