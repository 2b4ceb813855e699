"""The ops that a function ran, backward passes included, as a graph.

    result, graph = trace(model, x)
    if graph.problem is None:
        other = run(graph, other_x)

The function really runs, once, so `result` is right even where the graph is of no use.

graph                        values and steps
tracer, raw_reads, reasons   recording a call, and noticing what a replay would miss
interpreter, program         running a graph again, on tensors or on raw arrays
speculation                  running a function on stand-in values
subgraph                     steps as one op, whose rule is their traced backward pass
writes                       turning writes into pure steps
"""

from minigrad._graph.graph import Graph, Step, Value, values_in
from minigrad._graph.interpreter import run
from minigrad._graph.subgraph import Subgraph
from minigrad._graph.tracer import Tracer, active_tracer, trace
from minigrad._graph.writes import remove_writes

__all__ = [
    "Graph",
    "Step",
    "Subgraph",
    "Tracer",
    "Value",
    "active_tracer",
    "remove_writes",
    "run",
    "trace",
    "values_in",
]
