"""The networks that benchmarks/models.py times."""

import numpy as np
import pytest

from benchmarks.networks import ALL_NETWORKS, NETWORKS, Framework
from minigrad._base import dispatch

NAMES = [pytest.param(name, marks=() if name in NETWORKS else pytest.mark.slow) for name in ALL_NETWORKS]


@pytest.mark.parametrize("name", NAMES)
def test_a_seeded_run_passes_the_check_and_repeats(name):
    def run():
        step = ALL_NETWORKS[name](Framework("minigrad", tiny=True))
        losses = [step().item() for _ in range(2)]
        # At these learning rates the losses would hide a change in the gradients.
        leaves = [step.inputs] if name == "chain" else step.model.parameters()
        return losses, [(x.numpy().tobytes(), x.grad.numpy().tobytes()) for x in leaves]

    with dispatch.settings(kernels=True, check=True, any_size=True):
        assert run() == run()


@pytest.mark.parametrize("name", NAMES)
def test_both_frameworks_run_the_same_network(name, torch):
    ours, theirs = (ALL_NETWORKS[name](Framework(side, tiny=True)) for side in ("minigrad", "torch"))
    pairs = [(ours.inputs, theirs.inputs)]
    if name != "chain":
        theirs.model.load_state_dict({k: torch.tensor(v.numpy()) for k, v in ours.model.state_dict().items()})
        pairs = list(zip(ours.model.parameters(), theirs.model.parameters(), strict=True))
    np.testing.assert_allclose(ours().item(), theirs().item(), rtol=1e-4)
    largest = max(other.grad.abs().max().item() for _, other in pairs)
    for mine, other in pairs:
        scale = other.grad.abs().max().item()
        if scale < 1e-6 * largest:  # the gradient of a bias ahead of a batch norm is only rounding error
            assert np.abs(mine.grad.numpy()).max() < 1e-6 * largest
        else:
            np.testing.assert_allclose(mine.grad.numpy(), other.grad.numpy(), atol=1e-3 * scale)
