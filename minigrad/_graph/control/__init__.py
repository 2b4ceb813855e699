"""`scan`, `cond` and `while_loop`: plain Python when eager, and one op each when traced.

loops, branches                the public functions
choice, arguments              plain or staged, and the trees that both take
weak                           Python's numbers among those
tracing, body_tracer           from a Python function to pure steps
speculation, calls             running that on stand-in values, and a user's `Function` in it
draws, foreign_random          random numbers in those
body, ops, staging             closed graphs, the ops that hold them, and applying those
rules                          `gradients`, `tangents` and `batching`, each of which gives such ops again
assignments                    the rules of the ops that replace a body's writes
"""

from minigrad._graph.control import assignments, rules  # noqa: F401  (they register rules)
from minigrad._graph.control.branches import cond
from minigrad._graph.control.loops import scan, while_loop
from minigrad._graph.control.ops import Cond, Control, Scan, While, pruned

__all__ = ["Cond", "Control", "Scan", "While", "cond", "pruned", "scan", "while_loop"]
