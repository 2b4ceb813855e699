"""MNIST, Fashion-MNIST and CIFAR-10."""

from __future__ import annotations

import pathlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from minigrad import _ops
from minigrad._base.atomic_files import Path
from minigrad._base.dtypes import Array
from minigrad._core.tensor import Tensor, wrap
from minigrad.data._datasets import Dataset
from minigrad.data._download import fetch
from minigrad.data._readers import Split, find_idx, read_cifar_splits, read_idx_pair
from minigrad.data._transforms import takes_batches


class _Images(Dataset[tuple[Any, Any]]):
    """A sample is a float32 (C, H, W) image from 0 to 1, and its label. `data` keeps the bytes."""

    classes: Sequence[str]
    mirrors: Sequence[str]
    _checksums: Mapping[str, str]

    def __init__(
        self,
        root: Path,
        train: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        download: bool = False,
    ) -> None:
        self.root, self.train = pathlib.Path(root).expanduser(), train
        self.transform, self.target_transform = transform, target_transform
        try:
            self.data, self.targets = map(wrap, self._read(download))
        except FileNotFoundError as error:
            raise RuntimeError(f"{type(self).__name__}: {error}. Pass download=True to fetch it.") from None

    def _read(self, download: bool) -> Split:
        raise NotImplementedError

    def _channels_first(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def _fetch(self, path: pathlib.Path) -> pathlib.Path:
        return fetch(path, self.mirrors, self._checksums[path.name])

    @property
    def class_to_idx(self) -> dict[str, int]:
        """Each class's label."""
        return {name: label for label, name in enumerate(self.classes)}

    def __len__(self) -> int:
        return len(self.data)

    def _images(self, index: Any) -> Any:
        images = _ops.asarray(self._channels_first(_ops.asarray(self.data)[index]), np.float32, "C") / 255
        return images if self.transform is None else self.transform(images)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        label = int(self.targets[index])
        return self._images(index), label if self.target_transform is None else self.target_transform(label)

    def _slice(self, indices: Array) -> Any:
        if self.target_transform is not None or not takes_batches(self.transform):
            return None
        return [self._images(indices), _ops.asarray(self.targets)[indices]]


class MNIST(_Images):
    """Handwritten digits, from MNIST-format files in `root/MNIST/raw` or in `root` itself."""

    classes: Sequence[str] = tuple(
        f"{digit} - {name}"
        for digit, name in enumerate(
            ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
        )
    )
    mirrors: Sequence[str] = (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    )
    _folder = "MNIST"
    _checksums: Mapping[str, str] = {
        "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
    }

    def _read(self, download: bool) -> Split:
        part, raw = "train" if self.train else "t10k", self.root / self._folder / "raw"
        if download:
            images, labels = (
                self._fetch(raw / f"{part}-{kind}-ubyte.gz") for kind in ("images-idx3", "labels-idx1")
            )
        else:
            # No deeper, where another dataset's files have the same names.
            folder = raw if raw.is_dir() else self.root
            images, labels = (find_idx(folder, f"{part}-{kind}", ("",)) for kind in ("images", "labels"))
        return read_idx_pair(images, labels)

    def _channels_first(self, images: Tensor) -> Tensor:
        return images[..., None, :, :]


class FashionMNIST(MNIST):
    """Pictures of clothes, from MNIST-format files in `root/FashionMNIST/raw` or in `root` itself."""

    classes = (
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    )
    mirrors = (
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    )
    _folder = "FashionMNIST"
    _checksums: Mapping[str, str] = {
        "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
        "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
        "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
    }


class CIFAR10(_Images):
    """Small colour photographs, from the binary version in `root`, unpacked or not."""

    classes = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
    mirrors = ("https://www.cs.toronto.edu/~kriz/",)
    _checksums: Mapping[str, str] = {
        "cifar-10-binary.tar.gz": "sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    }

    def _read(self, download: bool) -> Split:
        source = self._fetch(self.root / "cifar-10-binary.tar.gz") if download else self.root
        ((images, labels),) = read_cifar_splits(source, [self.train])
        return Split(images.transpose(0, 2, 3, 1), labels)  # torchvision's `data` is channels-last

    def _channels_first(self, images: Tensor) -> Tensor:
        return _ops.moveaxis(images, -1, -3)
