"""The results of a run, as a table, Markdown, HTML or JSON."""

from __future__ import annotations

import dataclasses
import json
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from minigrad._base.tables import Table, byte_size, duration
from minigrad.opperf._records import ABSENT, FORMAT, PHASES, VERSION, Result, Settings


@dataclass(repr=False)
class Report:
    """A sequence of `Result`s, with the machine that they come from."""

    results: list[Result]
    settings: Settings
    machine: dict[str, Any]
    old_machine: dict[str, Any] | None = None  # that of the run compared with, if any
    interrupted: bool = False

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, index: int) -> Result:
        return self.results[index]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self if result.error is not None]

    @property
    def regressions(self) -> list[Result]:
        return [result for result in self if result.regressed]

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()

    def markdown(self) -> str:
        return self._table().markdown()

    def json(self) -> str:
        def written(result: Result) -> dict[str, Any]:
            fields = dataclasses.asdict(result)
            for name in ("times", "peer_times", "old_times"):
                fields[name] = {phase: times._asdict() for phase, times in fields[name].items()}
            return fields | {"speedup": {phase: result.speedup(phase) for phase in result.peer_times}}

        header = {"format": FORMAT, "version": VERSION, "machine": self.machine}
        run = {"settings": dataclasses.asdict(self.settings), "interrupted": self.interrupted}
        return json.dumps({**header, **run, "results": list(map(written, self))}, indent=1)

    def _table(self) -> Table:
        phases = PHASES if any("backward" in result.times for result in self) else PHASES[:1]
        columns: list[tuple[str, Callable[[Result], str]]] = [
            ("op", lambda r: r.op),
            ("inputs", lambda r: r.inputs),
        ]
        for phase in phases[:2]:
            columns += [
                (f"{phase} p50", _time(phase, "p50")),
                *((p, _time(phase, p)) for p in ("p90", "p99")),
            ]
        columns += [
            ("memory", lambda r: "" if r.peak_memory is None else byte_size(r.peak_memory)),
            ("rate", lambda r: "" if r.rate is None else f"{r.rate:,.1f} {r.rate_unit}"),
            ("of ceiling", lambda r: f"{r.rate / r.ceiling:.0%}" if r.rate and r.ceiling else ""),
        ]
        if "torch" in self.machine:
            names = ("vs torch forward", "backward", "both")
            columns += [(name, _speedup(phase)) for name, phase in zip(names, phases, strict=False)]
        if self.old_machine is not None:
            columns.append(("time vs old", _change))
        columns.append(("kernels", lambda r: "FAILED" if r.error else "; ".join(r.kernels)))
        rows = [[cell(result) for _, cell in columns] for result in self]
        return Table([name for name, _ in columns], rows, (0, 1, len(columns) - 1), "\n".join(self._notes()))

    def _notes(self) -> Iterator[str]:
        machine, layout = self.machine, ", channels-last" * self.settings.channels_last
        yield f"{_hardware(machine)}, {self.settings.dtype}{layout}"
        if ratios := [ratio for result in self if (ratio := result.speedup())]:
            mean, wins = statistics.geometric_mean(ratios), sum(ratio > 1 for ratio in ratios)
            yield (
                f"Against PyTorch {machine['torch']}, where above 1x is faster: geometric mean "
                f"{mean:.2f}x, faster in {wins} of {len(ratios)}"
            )
        for result in self:
            if result.error is not None:
                yield f"FAILED {result.op}({result.inputs}): {' '.join(result.error.split())}"
            elif result.peer_note not in (None, ABSENT):
                yield f"PyTorch was not timed on {result.op}: {result.peer_note}"
        if self.old_machine is not None:
            if _hardware(self.old_machine) != _hardware(machine):
                yield f"The old run was on another machine: {_hardware(self.old_machine)}"
            compared = sum(bool(result.old_times) for result in self)
            yield f"Regressions: {len(self.regressions)}. The old run has {compared} of the {len(self)} cases"
            yield from (f"REGRESSED {r.op}({r.inputs}): {', '.join(r.regressed)}" for r in self.regressions)
        if self.interrupted:
            yield "Interrupted: these are the results so far"


def _hardware(machine: dict[str, Any]) -> str:
    threads = machine.get("threads")
    return str(machine.get("gpu") or f"{machine.get('cpu')}, {threads} thread{'s' * (threads != 1)}")


def _time(phase: str, percentile: str) -> Callable[[Result], str]:
    return lambda r: duration(getattr(r.times[phase], percentile)) if phase in r.times else ""


def _speedup(phase: str) -> Callable[[Result], str]:
    return lambda r: "" if (ratio := r.speedup(phase)) is None else f"{ratio:.2f}x"


def _change(result: Result) -> str:
    phases = [phase for phase in PHASES[:2] if phase in result.times and phase in result.old_times]
    changes = " / ".join(f"{result.times[p].p50 / result.old_times[p].p50 - 1:+.0%}" for p in phases)
    return f"{changes} REGRESSED".strip() if result.regressed else changes
