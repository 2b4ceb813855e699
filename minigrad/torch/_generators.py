"""Seeds, and the state of random streams."""

from __future__ import annotations

import json
import secrets
from typing import Any, Self

import numpy as np

import minigrad as mg
from minigrad.torch._devices import device as Device
from minigrad.torch._tensor import Tensor, wrap

# A state is JSON in a tensor of bytes, padded so that all states have one size.
_STATE_BYTES = 256


class Generator:
    """A stream of random numbers. `native` is its `mg.random.Generator`, which serves every device."""

    native: Any

    def __init__(self, device: Any = "cpu") -> None:
        self.device = Device(device)
        self.manual_seed(67280421310721)  # PyTorch's, so that an unseeded generator repeats too

    def manual_seed(self, seed: int) -> Self:
        self._seed = int(seed) % 2**64
        self._start()
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        text = json.dumps([self._seed, self._position()]).ljust(_STATE_BYTES)
        return wrap(mg.tensor(np.frombuffer(text.encode(), np.uint8)))

    def set_state(self, new_state: Tensor) -> Self:
        try:
            self._seed, position = json.loads(new_state.native.tobytes())
        except (ValueError, TypeError):
            raise RuntimeError(
                "set_state: needs a state from minigrad.torch's get_state; PyTorch's generator is another "
                "algorithm, so seed this one with manual_seed"
            ) from None
        self._move_to(position)
        return self

    def _start(self) -> None:
        self.native = mg.random.default_rng(self._seed)

    def _position(self) -> Any:
        return self.native.bit_generator.state

    def _move_to(self, position: Any) -> None:
        self.native.bit_generator.state = position


class _GlobalGenerator(Generator):
    """The stream behind `mg.random`, which layers draw from too."""

    native = mg.random

    def __init__(self) -> None:
        self.device, self._seed = Device("cpu"), secrets.randbits(63)

    def _start(self) -> None:
        mg.manual_seed(self._seed)

    def _position(self) -> Any:
        return mg.random.get_state()

    def _move_to(self, position: Any) -> None:
        mg.random.set_state(position)


default_generator = _GlobalGenerator()


def source(generator: Generator | None) -> Any:
    """What has the methods of `mg.random.Generator`, for a `generator=` argument."""
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"generator must be a torch.Generator, got {type(generator).__name__}")
    return (generator or default_generator).native
