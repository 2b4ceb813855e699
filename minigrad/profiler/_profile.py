"""A profile, and its reports."""

from __future__ import annotations

import json
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from minigrad._base import dispatch
from minigrad._base.atomic_files import Path, replacing
from minigrad._base.interrupts import guarded_exit
from minigrad._base.tables import Table, byte_size, duration
from minigrad._core.watching import watching
from minigrad.profiler._recorder import Event, Recorder

_OUTSIDE = "(no module)"


@dataclass
class Totals:
    """What one op or module cost over a whole profile, in seconds and bytes."""

    name: str
    calls: int = 0
    forward: float = 0.0
    backward: float = 0.0
    forward_bytes: int = 0
    backward_bytes: int = 0
    saved_bytes: int = 0
    # How often each kernel ran, or the reference and why.
    kernels: Counter[str] = field(default_factory=Counter)

    @property
    def time(self) -> float:
        return self.forward + self.backward

    def _add(self, event: Event) -> None:
        if event.phase == "backward":
            self.backward += event.self_time
            self.backward_bytes += event.allocated
        else:
            self.forward += event.self_time
            self.forward_bytes += event.allocated
        self.saved_bytes += event.saved
        self.kernels.update(map(dispatch.Call.explain, event.kernels))


class Profile:
    """Records the ops of this thread while its `with` block runs. Read it once the block has ended."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None
        self._exits = ExitStack()
        self.wall_time = 0.0

    def __enter__(self) -> Self:
        if self._recorder is not None:
            raise RuntimeError("profile: a profile records one block; call mg.profile() again for another")
        self._recorder = Recorder()
        self._exits.enter_context(watching(self._recorder, without=Recorder))
        self._exits.enter_context(dispatch.settings(log=self._recorder.log))
        return self

    @guarded_exit
    def __exit__(self, *exception: object) -> None:
        self._exits.close()
        self._abandon()

    def _abandon(self) -> None:
        if self._recorder is not None and not self._recorder.stopped:
            self._recorder.stop()
            self.wall_time = time.perf_counter() - self._recorder.origin

    def label(self, name: str) -> AbstractContextManager[object]:
        """Name a stretch of the trace, as in `with p.label("load"):`."""
        if self._recorder is None or self._recorder.stopped:
            raise RuntimeError("profile: label() works only inside the profile's `with` block")
        return self._recorder.timing(str(name), "label", self._recorder.scope)

    @property
    def events(self) -> list[Event]:
        """Every call, in the order that they began."""
        if self._recorder is None or not self._recorder.stopped:
            raise RuntimeError("profile: results are ready after `with mg.profile() as p:` has ended")
        return self._recorder.events

    def ops(self) -> list[Totals]:
        """Each op's own cost, the slowest first."""
        totals: dict[str, Totals] = {}
        for event in self.events:
            if event.phase in ("forward", "backward"):
                row = totals.setdefault(event.name, Totals(event.name))
                row._add(event)
                row.calls += event.phase == "forward"
        return sorted(totals.values(), key=lambda row: -row.time)

    def modules(self) -> list[Totals]:
        """Each module's cost with all that it calls, in the order that they first ran."""
        totals: dict[str, Totals] = {}
        for event in self.events:
            if event.phase == "label":
                continue
            # A module that calls itself is counted once.
            paths = dict.fromkeys(s.path for s in event.scope.lineage()) if event.scope else (_OUTSIDE,)
            for path in paths:
                totals.setdefault(path, Totals(path))._add(event)
            if event.phase == "module":
                totals[event.module].calls += 1
        return list(totals.values())

    def table(self, by: str = "op", limit: int | None = None) -> Table:
        """`ops()` or `modules()` as a table, for a terminal or a notebook."""
        if by not in ("op", "module"):
            raise ValueError(f'profile: by must be "op" or "module", got {by!r}')
        if limit is not None and limit < 0:
            raise ValueError(f"profile: limit must be at least 0, got {limit}")
        totals, in_ops = self.ops() if by == "op" else self.modules(), sum(row.time for row in self.ops())
        header = [by, "calls", "forward", "backward", "share", "results", "saved", "gradients", "kernels"]
        rows = [
            [
                row.name,
                str(row.calls or ""),
                *(duration(seconds) if seconds else "" for seconds in (row.forward, row.backward)),
                f"{row.time / (self.wall_time or 1):.0%}",
                *(
                    byte_size(n) if n else ""
                    for n in (row.forward_bytes, row.saved_bytes, row.backward_bytes)
                ),
                "; ".join(dict.fromkeys(call.partition(": ")[2] for call in row.kernels)),
            ][: None if by == "op" else -1]
            for row in totals[:limit]
        ]
        caption = f"{duration(in_ops)} in ops, of {duration(self.wall_time)} in all"
        if len(rows) < len(totals):
            caption += f"; {len(totals) - len(rows)} more rows"
        return Table(header if by == "op" else header[:-1], rows, (0, 8), caption)

    def _ready(self) -> bool:
        return self._recorder is not None and self._recorder.stopped

    def __repr__(self) -> str:
        return repr(self.table(limit=25)) if self._ready() else "<a profile that has not ended>"

    def _repr_html_(self) -> str | None:
        return self.table(limit=25)._repr_html_() if self._ready() else None

    def export_chrome_trace(self, path: Path) -> None:
        """Write a timeline for ui.perfetto.dev or chrome://tracing. GPU times are in each event's details."""
        text = json.dumps({"traceEvents": list(_trace_events(self.events)), "displayTimeUnit": "ms"})
        with replacing(os.fsdecode(path)) as file:
            file.write(text.encode())


def _trace_events(events: Iterable[Event]) -> Iterable[dict[str, Any]]:
    for event in events:
        details = {
            "module": event.module,
            "inputs": event.inputs,
            "bytes allocated": event.allocated,
            "bytes saved": event.saved,
            "kernels": [call.explain() for call in event.kernels],
            f"microseconds on {event.device}": event.time * 1e6,
        }
        yield {
            "name": event.module if event.phase == "module" else event.name,
            "cat": event.phase,
            "ph": "X",
            "ts": event.start * 1e6,
            "dur": event.host_time * 1e6,
            "pid": 0,
            "tid": 0,
            "args": {key: value for key, value in details.items() if value},
        }


def profile() -> Profile:
    """Time and memory for each op and module, forward and backward, in `with mg.profile() as p:`."""
    return Profile()
