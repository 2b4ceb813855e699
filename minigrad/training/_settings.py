"""Hyperparameters, which a checkpoint's state dicts would otherwise replace silently."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigrad.optim.lr_scheduler import LambdaLR, MultiplicativeLR

# A setting is named by its part, its key, and for the optimizer the number of its group.
Settings = dict[str, Any]

_SCHEDULED = ("lr", "momentum", "betas")
_NOT_SETTINGS = {
    "params",
    "param_names",
    "_last_lr",
    "_step_count",
    "_is_initial",
    "scale",
    "_growth_tracker",
}


def settings(groups: list[dict[str, Any]], schedule: Any, scaler: Any) -> Settings:
    """The entries of the optimizer's groups, and of the state dicts of a schedule and a scaler."""
    parts = {f"group {number}": group for number, group in enumerate(groups)}
    parts |= {
        "the schedule": {**schedule, "last_epoch": _position(schedule)} if schedule else {},
        "the scaler": scaler or {},
    }
    return {
        f"{key} of {name}": _plain(value)
        for name, part in parts.items()
        for key, value in part.items()
        if key not in _NOT_SETTINGS
    }


def _position(schedule: dict[str, Any]) -> Any:
    """How many steps a schedule has taken. A chain leaves the counting to its parts."""
    return schedule.get("last_epoch", [_position(part) for part in schedule.get("_schedulers", ())])


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def unscheduled(found: Settings) -> Settings:
    """Those that no schedule moves."""
    return {
        name: value
        for name, value in found.items()
        if not name.endswith(" of the schedule") and name.partition(" of ")[0] not in _SCHEDULED
    }


def changes(own: Settings, first: Settings, latest: Settings) -> Settings:
    """New objects have a run's `first` values, and its own have the `latest`. Anything else is a change."""
    return {name: x for name, x in own.items() if name in first and x not in (first[name], latest.get(name))}


def check_functions(schedule: Any) -> None:
    """No state dict holds a `LambdaLR`'s code, so see that a loaded schedule gives the rates that it gave."""
    for part in getattr(schedule, "_schedulers", ()):
        check_functions(part)
    if isinstance(schedule, LambdaLR) and not isinstance(schedule, MultiplicativeLR):
        before, now = schedule.get_last_lr(), schedule.get_lr()
        if not np.allclose(now, before, atol=0):
            raise ValueError(f"the schedule's function gave the rates {before}, and this one gives {now}")


def description(loss_fn: Any) -> str:
    """Its name and options, and a checksum of its code if it is the user's."""
    if isinstance(loss_fn, functools.partial):
        name, options = description(loss_fn.func), loss_fn.keywords
    else:
        named = loss_fn if hasattr(loss_fn, "__name__") else type(loss_fn)
        name, options = (
            f"{named.__module__}.{named.__name__}",
            {} if named is loss_fn else getattr(loss_fn, "__dict__", {}),
        )
        if name.startswith("minigrad."):
            name = f"minigrad.{named.__name__}"
        elif code := getattr(loss_fn, "__code__", None):
            numbers = [x for x in code.co_consts if isinstance(x, int | float)]
            name += f"#{zlib.crc32(repr((code.co_names, numbers)).encode()):08x}"
    shown = {k: x for k, x in options.items() if isinstance(x, int | float | str) and k != "training"}
    return name + "".join(f", {key}={x}" for key, x in sorted(shown.items()) if key[0] != "_")


def call_changes(before: dict[str, str], now: dict[str, str], settled: bool) -> list[str]:
    """Say what differs. A run is `settled` if its losses so far decide its result."""
    before = {"accumulate": "1"} | before  # which older checkpoints do not record
    said = {name: f"{name} was {x} and is {now[name]}" for name, x in before.items() if x != now[name]}
    for name in ("schedule_every", "accumulate"):
        if name in said:
            raise ValueError(said[name])
    # An edit to the user's own function may only log, or fix a crash.
    if said and settled and all(call["loss_fn"].startswith("minigrad.") for call in (before, now)):
        raise ValueError(f"{said['loss_fn']}, but its run is over or has a best epoch by the other loss")
    return list(said.values())
