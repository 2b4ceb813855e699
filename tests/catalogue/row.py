"""What a row of the catalogue is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import minigrad
from minigrad.opperf._benchmarks import find
from minigrad.opperf._cases.functions import FUNCTIONS
from minigrad.opperf._draw import Call
from tests.catalogue.samples import SAMPLES
from tests.catalogue.samples.draw import Case


class Bad(NamedTuple):
    """A call that must raise `error`, with a message that matches `pattern`."""

    call: Call
    error: type[Exception]
    pattern: str


@dataclass
class Row:
    """One op. `name` is its path from `minigrad`, and `reference` defaults to the same path from `numpy`.

    Where the reference raises, the op must raise the same type. `sample` defaults to what `samples/` has
    under the name, and `function` to what opperf calls. Give a `function` to put results in a canonical form.
    `bench` stands in for `sample` in `benchmarks/array_ops.py`. A row that `draws` has a
    `function` that fixes the random numbers.
    """

    name: str
    sample: Case = None  # type: ignore[assignment]
    reference: Callable[..., Any] | None = None
    function: Callable[..., Any] | None = None
    bad: Sequence[Bad] = ()
    bench: Case | None = None
    draws: bool = False

    def __post_init__(self) -> None:
        short = self.name.replace("nn.functional.", "F.")
        if self.sample is None:
            self.sample = SAMPLES[short]
        self.function = self.function or FUNCTIONS.get(short)

    def _find(self, root: object) -> Any:
        return find(self.name, root)

    @property
    def ours(self) -> Callable[..., Any]:
        return self.function or self._find(minigrad)

    @property
    def unseeded(self) -> Callable[..., Any]:
        """`ours`, with fresh numbers in every call."""
        return self._find(minigrad) if self.draws else self.ours

    @property
    def theirs(self) -> Callable[..., Any]:
        return self.reference or self._find(np)
