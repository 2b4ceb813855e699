"""Optimizers, with PyTorch's arguments, defaults and state dicts."""

from minigrad.optim import lr_scheduler, swa_utils
from minigrad.optim._adadelta import Adadelta
from minigrad.optim._adagrad import Adagrad
from minigrad.optim._adam import Adam, AdamW, SparseAdam
from minigrad.optim._adam_variants import Adamax, NAdam, RAdam
from minigrad.optim._lamb import LAMB
from minigrad.optim._lbfgs import LBFGS
from minigrad.optim._muon import Muon
from minigrad.optim._optimizer import Optimizer
from minigrad.optim._rmsprop import RMSprop
from minigrad.optim._sgd import SGD

__all__ = [
    "LAMB",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]
