"""Readers for the files that MNIST and CIFAR-10 come in. They unpickle nothing and write nothing."""

from __future__ import annotations

import math
import pathlib
from typing import Any, NamedTuple

import numpy as np

from minigrad._base.atomic_files import Path
from minigrad._base.dtypes import Array, Shape
from minigrad.data._streams import CHUNK, MAX_BYTES, read_up_to, require_within, unpacked

_DEPTHS = ("", "*/", "*/*/")
_CIFAR_TRAIN, _CIFAR_TEST = [f"data_batch_{n}.bin" for n in range(1, 6)], ["test_batch.bin"]
_CIFAR_RECORD = 1 + 3 * 32 * 32
_NOT_PICKLES = "The Python version of CIFAR-10 is pickles, which are never opened: get cifar-10-binary.tar.gz"


class Split(NamedTuple):
    """NumPy arrays with one row for each sample."""

    images: Array
    labels: Array


def _read_array(stream: Any, name: object, shape: Shape, dtype: Any, max_bytes: int) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require_within(name, size, max_bytes)
    data = read_up_to(stream, max(size, 0) + 1)
    if len(data) != size or min(shape, default=0) < 1:
        held = "more" if len(data) > size else len(data)
        raise ValueError(f"{name} declares shape {shape} and holds {held} bytes; is it complete?")
    return np.frombuffer(data, dtype)


def read_idx(path: Path, *, max_bytes: int = MAX_BYTES) -> Array:
    """The array of bytes in one MNIST-format file, gzipped or not."""
    with unpacked(pathlib.Path(path).expanduser(), max_bytes) as stream:
        magic = stream.read(4)
        rank = magic[3] if len(magic) == 4 and magic[:3] == b"\0\0\x08" else 0
        if not rank or len(sizes := stream.read(4 * rank)) < 4 * rank:
            raise ValueError(f"{path} is not an MNIST-format file of bytes")
        shape = tuple(np.frombuffer(sizes, ">u4").tolist())
        return _read_array(stream, path, shape, np.uint8, max_bytes).reshape(shape)


def find_idx(folder: pathlib.Path, stem: str, depths: tuple[str, ...] = _DEPTHS) -> pathlib.Path:
    """One MNIST-format file, under any of the names and subfolders that its mirrors use."""
    matches = (path for depth in depths for path in sorted(folder.glob(f"{depth}*{stem}[-.]idx*")))
    found = [path for path in matches if path.is_file() and not path.name.startswith(".")]
    # Kaggle puts a second copy of each file in a folder of the file's name.
    homes = {path.parent.parent if stem in path.parent.name else path.parent for path in found}
    if not found:
        raise FileNotFoundError(f"there is no {stem}-idx*-ubyte file, gzipped or not, in {folder}")
    if len({(home, path.name.partition(stem)[0]) for home in homes for path in found}) > 1:
        raise ValueError(
            f"{folder} holds several datasets; choose the folder of one: {list(map(str, found))}"
        )
    return found[0]


def _paired(images: Array, labels: Array, image_source: object, label_source: object) -> Split:
    if images.ndim != 3:
        raise ValueError(
            f"{image_source} should hold images as (count, height, width), but has shape {images.shape}"
        )
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise ValueError(
            f"{label_source} should hold a row of integers, but has {labels.dtype}{list(labels.shape)}"
        )
    if len(images) != len(labels):
        raise ValueError(
            f"{image_source} has {len(images)} images but {label_source} has {len(labels)} labels"
        )
    return Split(images, labels.astype(np.int64))


def read_idx_pair(images: Path, labels: Path, max_bytes: int = MAX_BYTES) -> Split:
    return _paired(
        read_idx(images, max_bytes=max_bytes), read_idx(labels, max_bytes=max_bytes), images, labels
    )


def _read_npz(path: pathlib.Path, max_bytes: int) -> list[Split]:
    import tokenize
    import zipfile
    import zlib

    def member(archive: zipfile.ZipFile, key: str) -> Array:
        if f"{key}.npy" not in archive.namelist():
            raise ValueError(f"{path} has no {key}; it holds {archive.namelist()[:8]}")
        require_within(path, archive.getinfo(f"{key}.npy").file_size, max_bytes)
        npy = np.lib.format
        with archive.open(f"{key}.npy") as stream:
            try:
                read_header = (
                    npy.read_array_header_1_0
                    if npy.read_magic(stream) == (1, 0)
                    else npy.read_array_header_2_0
                )
                shape, fortran, dtype = read_header(stream)
            except (ValueError, tokenize.TokenError) as error:
                raise ValueError(f"{key} in {path} is not an array ({error})") from None
            if dtype.kind not in "iuf":
                raise ValueError(f"{key} in {path} has dtype {dtype}; only numbers are read, never pickles")
            return _read_array(stream, f"{key} in {path}", shape, dtype, max_bytes).reshape(
                shape, order="F" if fortran else "C"
            )

    try:
        with zipfile.ZipFile(path) as archive:
            pairs = [(f"x_{part}", f"y_{part}") for part in ("train", "test")]
            return [_paired(member(archive, x), member(archive, y), f"{x} in {path}", y) for x, y in pairs]
    except (zipfile.BadZipFile, EOFError, zlib.error, RuntimeError) as error:
        raise ValueError(f"{path} is not a folder or a complete .npz file ({error})") from None


def read_mnist(path: Path, *, max_bytes: int = MAX_BYTES) -> tuple[Split, Split]:
    """The training and test (images, labels) in a folder of MNIST-format files, or in `mnist.npz`."""
    source = pathlib.Path(path).expanduser()
    if (source / "mnist.npz").is_file() and not any(source.glob("*[-.]idx*")):
        source /= "mnist.npz"
    if source.is_file():
        train, test = _read_npz(source, max_bytes)
    else:
        train, test = (
            read_idx_pair(find_idx(source, f"{part}-images"), find_idx(source, f"{part}-labels"), max_bytes)
            for part in ("train", "t10k")
        )
    if train.images.shape[1:] != test.images.shape[1:]:
        raise ValueError(
            f"{path}: training images are {train.images.shape[1:]}, test ones {test.images.shape[1:]}"
        )
    return train, test


def _cifar_archive(path: pathlib.Path, names: list[str], max_bytes: int) -> dict[str, bytearray]:
    import tarfile

    files: dict[str, bytearray] = {}
    try:
        with unpacked(path, max_bytes) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            total = 0
            for member in archive:
                require_within(path, total := total + member.size, max_bytes)
                name = member.name.rpartition("/")[2]
                if name in files:
                    raise ValueError(f"{path} holds several files named {name}")
                if name in names and member.isfile():  # never a link
                    files[name] = read_up_to(archive.extractfile(member), member.size)
            while stream.read(CHUNK):  # gzip's checksum comes last
                pass
    except tarfile.TarError as error:
        raise ValueError(f"{path} is not a complete tar archive ({error}); download it again") from None
    if missing := [name for name in names if name not in files]:
        raise ValueError(f"{path} has no {missing[0]}. {_NOT_PICKLES}")
    return files


def _cifar_files(source: pathlib.Path, names: list[str], max_bytes: int) -> dict[str, bytearray]:
    if source.is_file():
        return _cifar_archive(source, names, max_bytes)
    for folder in (source, source / "cifar-10-batches-bin"):
        if all((folder / name).is_file() for name in names):
            require_within(folder, sum((folder / name).stat().st_size for name in names), max_bytes)
            return {name: bytearray((folder / name).read_bytes()) for name in names}
    if (archive := source / "cifar-10-binary.tar.gz").is_file():
        return _cifar_archive(archive, names, max_bytes)
    raise FileNotFoundError(f"{source} has neither all of {names} nor their archive. {_NOT_PICKLES}")


def read_cifar_splits(path: Path, trains: list[bool], max_bytes: int = MAX_BYTES) -> list[Split]:
    groups = [_CIFAR_TRAIN if train else _CIFAR_TEST for train in trains]
    files = _cifar_files(
        pathlib.Path(path).expanduser(), [name for group in groups for name in group], max_bytes
    )

    def records(name: str) -> Array:
        data = np.frombuffer(files.pop(name), np.uint8)
        if not data.size or data.size % _CIFAR_RECORD or data[::_CIFAR_RECORD].max() > 9:
            raise ValueError(
                f"{name} in {path} is not records of a label below 10 and 3072 pixels; is it complete?"
            )
        return data.reshape(-1, _CIFAR_RECORD)

    tables = (np.concatenate([records(name) for name in group]) for group in groups)
    return [Split(table[:, 1:].reshape(-1, 3, 32, 32), table[:, 0].astype(np.int64)) for table in tables]


def read_cifar10(path: Path, *, max_bytes: int = MAX_BYTES) -> tuple[Split, Split]:
    """The training and test (images, labels) of binary CIFAR-10, from its folder or its .tar.gz."""
    train, test = read_cifar_splits(path, [True, False], max_bytes)
    return train, test
