"""Datasets, batching and image transforms, under PyTorch's and torchvision's names."""

from minigrad.data._collate import default_collate
from minigrad.data._datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from minigrad.data._loader import DataLoader
from minigrad.data._readers import read_cifar10, read_idx, read_mnist
from minigrad.data._samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from minigrad.data._transforms import Compose, Normalize, RandomCrop, RandomHorizontalFlip
from minigrad.data._vision import CIFAR10, MNIST, FashionMNIST
from minigrad.data._worker_info import get_worker_info
from minigrad.distributed import DistributedSampler

__all__ = [
    "CIFAR10",
    "MNIST",
    "BatchSampler",
    "ChainDataset",
    "Compose",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "FashionMNIST",
    "IterableDataset",
    "Normalize",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "get_worker_info",
    "random_split",
    "read_cifar10",
    "read_idx",
    "read_mnist",
]
