"""The progress bar, and the loss plot that a notebook redraws."""

from __future__ import annotations

import importlib.util
import io
import sys
import time
import warnings
from typing import Any

from tqdm import tqdm

from minigrad._base.tables import printable
from minigrad.training._history import History
from minigrad.training._measuring import Tally

# Seconds between looks at the loss, each of which waits for a GPU, and between plots.
_READ_EVERY, _DRAW_EVERY = 0.5, 2.0
_GREY = "#808080"  # legible on light and dark themes


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _can_plot(asked: bool | None) -> bool:
    if not _in_notebook():
        problem = "needs a notebook; elsewhere, call plot() on the history"
    elif importlib.util.find_spec("matplotlib") is None:
        problem = "needs matplotlib, from the `viz` extra: pip install matplotlib"
    else:
        return True
    if asked:
        warnings.warn(f"fit: the live plot {problem}", stacklevel=4)
    return False


class Display:
    def __init__(self, progress: bool, plot: bool | None, silent: bool) -> None:
        self._progress, self._silent = progress and not silent, silent
        self._plotting = not silent and (progress if plot is None else plot) and _can_plot(plot)
        # The text bar needs no widgets, and stays in a saved notebook. There stderr looks like an error.
        self._file = sys.stdout if _in_notebook() else sys.stderr
        self._bar: Any = None
        self._picture: Any = None
        self._validation: dict[str, float] = {}
        self._next_read = self._next_draw = 0.0

    def say(self, message: str) -> None:
        if not self._silent:
            print(f"fit: {printable(message)}", file=self._file)

    def open(self, done: int, total: int | None) -> None:
        self._bar = tqdm(initial=done, total=total, unit="step", file=self._file, disable=not self._progress)
        self._next_read = time.monotonic() + _READ_EVERY

    def begin_epoch(self, epoch: int, epochs: int) -> None:
        self._bar.set_description(f"epoch {epoch}/{epochs}", refresh=False)

    def step(self, history: History, tally: Tally) -> None:
        self._bar.update()
        if time.monotonic() >= self._next_read:
            self._show(tally.means())
            self._draw(history, tally)
            self._next_read = time.monotonic() + _READ_EVERY

    def end_epoch(self, means: dict[str, float], validation: dict[str, float]) -> None:
        self._validation = validation
        self._show(means)

    def close(self, history: History) -> None:
        if self._bar is not None:
            self._bar.close()
        if history.step_losses:
            self._next_draw = 0.0
            self._draw(history, Tally([]))

    def _show(self, means: dict[str, float]) -> None:
        shown = (f"{printable(name)}={value:#.4g}" for name, value in (means | self._validation).items())
        self._bar.set_postfix_str(", ".join(shown), refresh=False)

    def _draw(self, history: History, tally: Tally) -> None:
        if not self._plotting or time.monotonic() < self._next_draw:
            return
        notebook = importlib.import_module("IPython.display")
        image = notebook.Image(_png(history, [row[0] for row in tally.read()]), retina=True)
        if self._picture is None:
            self._picture = notebook.display(image, display_id=True)
        else:
            self._picture.update(image)
        self._next_draw = time.monotonic() + _DRAW_EVERY


def _png(history: History, latest: list[float]) -> bytes:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    file = io.BytesIO()
    colours: Any = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
    with rc_context(dict.fromkeys(colours, _GREY)):
        figure = Figure(figsize=(6.4, 2.8), layout="constrained")  # not pyplot's, which would show it again
        history._draw(figure.subplots(), latest)
        figure.savefig(file, format="png", dpi=160, transparent=True)
    return file.getvalue()
