"""The text of `explain`."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence

from minigrad._compiler.cache import Entry
from minigrad._compiler.plan import Plan


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _describe(plan: Plan, sources: dict[str, int]) -> list[str]:
    fused = sum(len(chain.steps) for chain in plan.fused)
    lines = [
        f"{_count(plan.traced, 'step')} traced, {plan.traced - plan.live} dropped, "
        f"{fused} fused into {_count(len(plan.fused), 'chain')}, {plan.live - fused} replayed"
    ]
    chains: Counter[str] = Counter()
    for chain in plan.fused:
        text = f"fused on {chain.root}: {', '.join(step.name for step in chain.steps)}"
        for direction, loops in (("forward", [chain.loop]), ("backward", list(chain.chain.loops))):
            for source in (source for loop in loops for source in loop.sources()):
                text += f"; {direction} by kernel {sources.setdefault(source, len(sources) + 1)}"
        chains[text] += 1
    return lines + [text if times == 1 else f"{times} times {text}" for text, times in chains.items()]


def explain(name: str, entries: Sequence[Entry], eager: Mapping[str, int]) -> str:
    lines = [f"mg.compile({name}): {_count(len(entries), 'trace')}"]
    sources: dict[str, int] = {}
    for entry in entries:
        lines.append(f"{entry.forms}, {_count(entry.calls, 'call')}")
        details = [f"runs eagerly: {entry.problem}"] if entry.problem else _describe(entry.plan, sources)
        lines += [f"  {line}" for line in details]
    lines += [f"{_count(calls, 'call')} ran eagerly: {reason}" for reason, calls in dict(eager).items()]
    for source, number in sources.items():
        lines += ["", f"Kernel {number}:", textwrap.indent(source, "    ")]
    return "\n".join(lines)
