"""The ops that a function ran, as a graph. `mg.compile` and ONNX export are built on it.

    result, graph = trace(model, x)
    if graph.problem is None:
        for step in graph.live_steps():
            step.name, step.args, step.options, step.results

The function really runs, once, so `result` is right even where the graph is of no use.
"""

from minigrad._graph.graph import Graph, Step, Value, values_in
from minigrad._graph.interpreter import run
from minigrad._graph.tracer import Tracer, active_tracer, trace

__all__ = ["Graph", "Step", "Tracer", "Value", "active_tracer", "run", "trace", "values_in"]
