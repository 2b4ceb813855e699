"""Warnings that point at the user's line, each time or only once."""

from __future__ import annotations

import sys
import warnings

_warned: set[str] = set()


def _is_an_error(message: str, category: type[Warning]) -> bool:
    for action, pattern, filtered, _, _ in warnings.filters:
        if issubclass(category, filtered) and (pattern is None or pattern.match(message)):
            return action == "error"
    return False


def warn_once(
    message: str, category: type[Warning], *, subject: str | None = None, enforce: bool = False
) -> None:
    """Warn at the user's line, once for each message or `subject`.

    With `enforce`, a warning that is filtered as an error is raised every time.
    """
    if not (enforce and _is_an_error(message, category)):
        if (subject or message) in _warned:
            return
        _warned.add(subject or message)
    warn(message, category)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line, however many of our frames lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("minigrad."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)
