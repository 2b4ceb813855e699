"""Learning-rate schedules, with PyTorch's arguments, defaults and state dicts."""

from minigrad.optim.lr_scheduler._base import LRScheduler
from minigrad.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from minigrad.optim.lr_scheduler._cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, OneCycleLR
from minigrad.optim.lr_scheduler._cyclic import CyclicLR
from minigrad.optim.lr_scheduler._factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from minigrad.optim.lr_scheduler._plateau import ReduceLROnPlateau

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
