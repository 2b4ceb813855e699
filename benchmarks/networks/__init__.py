"""Training steps, each written once for minigrad and PyTorch as a user of either would write it.

    step = ALL_NETWORKS["gpt"](Framework("minigrad", tiny=True))
    loss = step()

Both frameworks get the same data. Learning rates are small, since a network that has fitted its one batch
has denormal gradients, which would be timed in place of the kernels.
"""

from .dense import chain, graph, mlp, policy
from .diffusion import unet
from .framework import Framework, Step
from .images import cnn, convnext, lenet, mobilenet, resnet
from .sequences import gpt, llama, lstm, vit

__all__ = ["ALL_NETWORKS", "CONVOLUTIONAL", "NETWORKS", "Framework", "Step", "chain", "resnet"]

# The basic six, for the benchmarks and tests that run each network in many ways.
NETWORKS = {network.__name__: network for network in (chain, mlp, cnn, resnet, lstm, gpt)}
ALL_NETWORKS = NETWORKS | {
    network.__name__: network for network in (policy, graph, lenet, mobilenet, convnext, unet, vit, llama)
}
CONVOLUTIONAL = ("cnn", "resnet", "lenet", "mobilenet", "convnext", "unet")
