"""Where a run of `fit` has got to, and its checkpoint."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad._base.atomic_files import Path
from minigrad._base.devices import to_host
from minigrad._core.tensor import Tensor, raw
from minigrad._serialization import load, save
from minigrad.training import _settings
from minigrad.training._history import History
from minigrad.training._measuring import Tally
from minigrad.training._process_group import ProcessGroup
from minigrad.training._resumable_loader import ResumableLoader
from minigrad.training._settings import Settings

_VERSION_KEY, _VERSION = "minigrad.fit", 2
_TUNED = ("schedule", "scaler")


class Diverged(Exception):
    """The weights are not worth saving."""


class Run:
    """`parts` have state dicts: the model, the optimizer and so on. `goal` says what makes an epoch best.

    `call` describes the other arguments of `fit` that a checkpoint must know.
    """

    def __init__(
        self,
        parts: dict[str, Any],
        data: ResumableLoader,
        names: list[str],
        validated: list[str],
        goal: str,
        world: ProcessGroup,
        call: dict[str, str],
    ) -> None:
        self.parts = {name: part for name, part in parts.items() if part is not None}
        self.history = History(["epoch", *names, *validated, "lr", "seconds"])
        self.best_score = math.inf  # lower is better
        self.best_weights: dict[str, Tensor] | None = None
        self._names, self.data, self.world, self._call = names, data, world, call
        # What a resumed run must have too.
        kinds = [type(part).__name__ for name, part in self.parts.items() if name != "model"]
        self._setup = [*kinds, *names, *validated, goal, *[f"{world.size} ranks"] * (world.size > 1)]
        self.next_epoch()

    @property
    def epochs_done(self) -> int:
        return len(self.history._rows)

    def next_epoch(self) -> None:
        self.tally, self.seconds = Tally(self._names), 0.0
        self.lr = float(self.parts["optimizer"].param_groups[0]["lr"])
        # From here the loader gives the same batches again, so a run can resume in mid-epoch.
        self.random_at_start = self.data.random_state()

    def record_epoch(self, validation: dict[str, float]) -> None:
        row = {"epoch": self.epochs_done + 1, **self.tally.means(), **validation}
        self.history._add({**row, "lr": self.lr, "seconds": self.seconds}, [r[0] for r in self.tally.rows])

    def record_start(self) -> None:
        """Note what a checkpoint must know of how the run began."""
        self.data.record_start()
        self._first_settings = self._settings()
        self._never_finite = self._not_finite()  # a mask, say

    def _settings(self) -> Settings:
        states = (self.parts[name].state_dict() if name in self.parts else None for name in _TUNED)
        return _settings.settings(self.parts["optimizer"].param_groups, *states)

    def _not_finite(self) -> list[str]:
        state = self.parts["model"].state_dict(keep_vars=True)
        return [name for name, x in state.items() if isinstance(x, Tensor) and not _is_finite(x)]

    def save(self, path: Path) -> None:
        not_finite = [name for name in self._not_finite() if name not in self._never_finite]
        present = self.data.random_state() if self.tally else self.random_at_start
        ranks = self.world.gather(
            (not_finite, [present, self.random_at_start], self.data.checkpoint_record())
        )
        not_finite, randoms, datas = map(list, zip(*ranks, strict=True))
        if names := max(not_finite):
            lower = "lower the learning rate, set max_grad_norm or check the data, and resume"
            if "schedule" in self.parts:
                lower = (
                    "set max_grad_norm or check the data, and resume. A schedule's rate cannot change: to "
                    'lower it, call model.load_state_dict(mg.load(file)["model"]) and name another file'
                )
            raise Diverged(
                f"training has diverged: {names[0]} holds NaN or infinity. {os.fspath(path)} keeps the last "
                f"finite weights; {lower}"
            )
        if self.world.rank == 0:
            save(self._state(randoms, datas), path)
        self.world.gather(None)  # so that no rank goes on to read the file before this

    def _state(self, randoms: list[Any], datas: list[Any]) -> dict[str, Any]:
        history = self.history
        return {
            _VERSION_KEY: _VERSION,
            **{name: part.state_dict() for name, part in self.parts.items()},
            "setup": self._setup,
            "call": self._call,
            "settings": self._first_settings,
            "data": datas,
            "random": randoms,
            "history": [history._rows, history._ends, history.step_losses],
            "epoch": [self.tally.read(), self.seconds, self.lr],
            "best": {"epoch": history.best_epoch, "score": self.best_score, "model": self.best_weights},
        }

    def resume(self, path: Path, goes_on: Callable[[int, int | None], bool]) -> list[str]:
        """Take over a checkpoint, and say which settings differ. If it is another run's, nothing changes."""
        state, problem = load(path), None
        try:
            if not isinstance(state, dict) or state.get(_VERSION_KEY) not in (1, _VERSION):
                raise ValueError("it is not a checkpoint that this version of fit wrote")
            if state["setup"] != self._setup:
                raise ValueError(f"its run had {state['setup']}, and this one has {self._setup}")
            if state[_VERSION_KEY] == 1:
                _upgrade(state)
            changes, said = self._changes(state)
            over = not goes_on(len(state["history"][0]), state["best"]["epoch"])
            if changes and ("schedule" in self.parts or any(" of group " not in name for name in changes)):
                raise ValueError(f"{said[0]:.300}, which cannot change under a schedule or a scaler")
            if changes and over:
                raise ValueError(f"{said[0]}, but its run is over; raise epochs or patience to go on")
            said += _settings.call_changes(
                state["call"], self._call, over or state["best"]["epoch"] is not None
            )
            self.data.resume(state["data"][self.world.rank], not state["history"][0], bool(state["epoch"][0]))
        except (KeyError, ValueError) as error:
            problem = str(error)
        if problem := next(filter(None, self.world.gather(problem)), None):
            raise _refusal(path, problem)
        try:
            self._load_parts(state, changes)
        except (KeyError, RuntimeError, ValueError) as error:
            raise _refusal(path, str(error)) from None
        history, best = self.history, state["best"]
        history._rows, history._ends, history.step_losses = state["history"]
        self.tally.rows, self.seconds, self.lr = state["epoch"]
        if not self.tally:
            self.lr = float(self.parts["optimizer"].param_groups[0]["lr"])
        history.best_epoch, self.best_score, self.best_weights = best["epoch"], best["score"], best["model"]
        self._first_settings |= state["settings"] | changes
        present, self.random_at_start = state["random"][self.world.rank]
        self.data.set_random_state(present)
        return said

    def _changes(self, state: dict[str, Any]) -> tuple[Settings, list[str]]:
        own, first, latest = self._settings(), state["settings"], _saved_settings(state)
        position = "last_epoch of the schedule"
        if position in first and own[position] != first[position]:
            first = latest  # these are the run's own objects, so a first value is one that was put back
            if own[position] != latest[position]:  # they went on after the save
                groups, rates = self.parts["optimizer"].param_groups, self.parts["schedule"].get_last_lr()
                by_hand = (f"lr of group {n}" for n, rate in enumerate(rates) if groups[n]["lr"] != rate)
                own = _settings.unscheduled(own) | {name: own[name] for name in by_hand}
        changes = _settings.changes(own, first, latest)
        return changes, [f"{name} was {first[name]} and is {now}" for name, now in changes.items()]

    def _load_parts(self, state: dict[str, Any], changes: Settings) -> None:
        before = {name: part.state_dict() for name, part in self.parts.items()}
        try:
            for name, part in self.parts.items():
                part.load_state_dict(state[name])
            if "schedule" in self.parts:
                _settings.check_functions(self.parts["schedule"])
                for name in ("schedule", "optimizer"):  # asking for rates may have moved these
                    self.parts[name].load_state_dict(state[name])
        except BaseException:
            for name, part in self.parts.items():
                part.load_state_dict(before[name])
            raise
        for number, group in enumerate(self.parts["optimizer"].param_groups):
            own = before["optimizer"]["param_groups"][number]
            group.update({key: own[key] for key in own if f"{key} of group {number}" in changes})


def _is_finite(x: Tensor) -> bool:
    return bool(np.isfinite(to_host(raw(x) if x.stype == "dense" else x._array.values)).all())


def _saved_settings(state: dict[str, Any]) -> Settings:
    return _settings.settings(state["optimizer"]["param_groups"], *map(state.get, _TUNED))


def _upgrade(state: dict[str, Any]) -> None:
    """Version 1 knew nothing of the data, weighted by samples, and of the first settings kept only a rate."""
    rows, (tally, _, rate) = state["history"][0], state["epoch"]
    tally[:] = [[*values, *[size] * len(values)] for size, *values in tally]
    state["random"] = [[[*streams, {}] for streams in rank] for rank in state["random"]]
    state["data"] = [{"facts": {}, "first batch": None}] * len(state["random"])
    latest, state["call"] = _saved_settings(state), {}
    state["settings"] = _settings.unscheduled(latest) if "schedule" in state else latest
    state["settings"]["lr of group 0"] = rows[0]["lr"] if rows else rate


def _refusal(path: Path, problem: str) -> ValueError:
    return ValueError(
        f"fit: cannot resume from {os.fspath(path)}: {problem}. To start afresh, name another file; "
        'to start from its weights, first call model.load_state_dict(mg.load(file)["model"]).'
    )
