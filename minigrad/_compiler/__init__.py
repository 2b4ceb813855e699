"""`mg.compile`.

compiled, cache, keys, surroundings    when a trace holds, and when to make another
plan, passes                           simplifying a graph, cutting it into subgraphs and running it
fusion, formulas, symbols              chains of elementwise ops as formulas, from the ops' own code
loops, cpu, cuda                       formulas as kernels
"""

from minigrad._compiler.compiled import compile

__all__ = ["compile"]
