"""What `fit` returns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from minigrad._base.tables import Table

_MOST_ROWS, _MOST_POINTS = 30, 500


class History(Mapping[str, list[float]]):
    """Columns with a value for each epoch: "epoch", "loss", the metrics, their "val_" forms, "lr", "seconds".

    An interrupted epoch has a row too, with NaN for what was not measured.
    """

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns
        self._rows: list[dict[str, float]] = []
        self._ends: list[int] = []  # the steps taken by the end of each row
        self.step_losses: list[float] = []
        self.best_epoch: int | None = None
        self.best_weights: dict[str, Any] | None = None  # kept if an interrupt left the model without them
        self.status = "finished"  # or "stopped early", or "interrupted"

    def _add(self, row: dict[str, float], losses: list[float]) -> None:
        self._rows.append(row)
        self.step_losses += losses
        self._ends.append(len(self.step_losses))

    def __getitem__(self, name: str) -> list[float]:
        if name not in self._columns:
            raise KeyError(f"History: there is no {name!r}, only {self._columns}")
        return [row.get(name, math.nan) for row in self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def _table(self) -> Table:
        formats = {"epoch": "d", "lr": ".3g", "seconds": ".1f"}
        rows: list[list[str]] = []
        for number, row in enumerate(self._rows, 1):
            if min(number - 1, len(self._rows) - number) < _MOST_ROWS / 2 or number == self.best_epoch:
                rows.append([format(row[c], formats.get(c, "#.4g")) if c in row else "" for c in self])
            elif rows[-1][0] != "...":
                rows.append(["..."] * len(self))
        best = f" The best epoch was {self.best_epoch}." if self.best_epoch else ""
        caption = f"{self.status.capitalize()} after {len(self.step_losses):,} steps.{best}"
        return Table(self._columns, rows, (), caption)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def plot(self, ax: Any = None) -> Any:
        """Draw the training and validation loss on matplotlib axes, new ones by default, and return those."""
        if ax is None:
            try:
                from matplotlib import pyplot
            except ImportError:
                raise ImportError(
                    "History.plot: needs matplotlib, from the `viz` extra: pip install matplotlib"
                ) from None
            _, ax = pyplot.subplots(figsize=(6.4, 3.2), layout="constrained")
        self._draw(ax, [])
        return ax

    def _draw(self, ax: Any, latest: list[float]) -> None:
        """`latest` holds the losses of an epoch that is under way."""
        losses = np.array(self.step_losses + latest)
        # A long run is drawn as the means of runs of steps.
        starts = np.arange(0, len(losses), len(losses) // _MOST_POINTS + 1)
        counts = np.diff(starts, append=len(losses))
        with np.errstate(all="ignore"):
            ax.plot(starts + (counts + 1) / 2, np.add.reduceat(losses, starts) / counts, label="training")
        if "val_loss" in self:
            ax.plot(self._ends, self["val_loss"], marker="o", markersize=4, label="validation")
        if self.best_epoch:
            ax.axvline(self._ends[self.best_epoch - 1], color="grey", linestyle=":", label="best")
        ax.set(xlabel="step", ylabel="loss")
        ax.legend(frameon=False, loc="upper right")
