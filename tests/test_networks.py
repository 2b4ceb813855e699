"""The networks that benchmarks/models.py times."""

import numpy as np
import pytest

from benchmarks.networks import NETWORKS, Framework
from minigrad._base import dispatch


@pytest.mark.parametrize("name", NETWORKS)
def test_a_seeded_run_passes_the_check_and_repeats(name):
    def run():
        step = NETWORKS[name](Framework("minigrad", tiny=True))
        losses = [step().item() for _ in range(2)]
        # At these learning rates the losses would hide a change in the gradients.
        leaves = [step.inputs] if name == "chain" else step.model.parameters()
        return losses, [(x.numpy().tobytes(), x.grad.numpy().tobytes()) for x in leaves]

    with dispatch.settings(kernels=True, check=True, any_size=True):
        assert run() == run()


@pytest.mark.parametrize("name", NETWORKS)
def test_both_frameworks_run_the_same_network(name, torch):
    ours, theirs = (NETWORKS[name](Framework(side, tiny=True)) for side in ("minigrad", "torch"))
    pairs = [(ours.inputs, theirs.inputs)]
    if name != "chain":
        theirs.model.load_state_dict({k: torch.tensor(v.numpy()) for k, v in ours.model.state_dict().items()})
        pairs = zip(ours.model.parameters(), theirs.model.parameters(), strict=True)
    np.testing.assert_allclose(ours().item(), theirs().item(), rtol=1e-4)
    for mine, other in pairs:
        np.testing.assert_allclose(
            mine.grad.numpy(), other.grad.numpy(), atol=1e-3 * other.grad.abs().max().item()
        )
