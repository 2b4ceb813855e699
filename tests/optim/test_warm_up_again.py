"""A new warm-up on an optimizer that was saved during one."""

import pytest

import minigrad as mg
from minigrad import optim
from minigrad.optim.lr_scheduler import ConstantLR, LinearLR


@pytest.mark.parametrize("kind", [LinearLR, ConstantLR])
@pytest.mark.parametrize(("by_hand", "expected"), [(None, 0.1), (0.5, 0.05)])
def test_its_factor_is_applied_once(kind, by_hand, expected):
    first, second = (optim.SGD([mg.ones(1, requires_grad=True)], 1.0) for _ in range(2))
    kind(first, 0.1).step()
    second.load_state_dict(first.state_dict())
    if by_hand:
        second.param_groups[0]["lr"] = by_hand
    assert kind(second, 0.1).get_last_lr() == pytest.approx([expected])
