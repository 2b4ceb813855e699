"""The back end for small arrays: a stretch of steps, loops and branches included, as one native function.

stretches                 which steps become one op
lowering, rules/          steps as NumPy-like code on staged arrays
arrays, ufuncs,           staged arrays, which build nodes
indexing, loops
pairs                     complex arrays, as two real ones
nodes, windows            the few kinds of node, and views as index arithmetic
schedule, memory          fusing nodes into kernels, and placing their buffers
kernels, module           LLVM's text for a nest of loops, and for the whole program
launch, foreign           being called from Python, and calling SciPy
"""

from minigrad._compiler.native.lowering import LARGEST
from minigrad._compiler.native.stretches import Native, group

__all__ = ["LARGEST", "Native", "group"]
