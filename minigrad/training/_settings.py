"""Hyperparameters, which a checkpoint's state dicts would otherwise replace without a word."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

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
