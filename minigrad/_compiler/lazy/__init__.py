"""The default mode: the function's Python runs in every call, and its ops run later, together.

tensor     results that have yet to be computed
session    the watcher of one call, which decides whether an op can wait
trie       the sequences of ops that have been seen, so that matching an op is one lookup
shortcuts  the same for a call of a layer's function or a tensor's method
pending    the ops that are waiting, and running them when something needs a result
stretch    one sequence of ops as a function: run op by op at first, and as a plan once that pays
regions    the watcher of a transformed function, whose whole call can wait as one op
transformed, gradients, stand_ins   that op, the one for `create_graph`, and the forms of their results
cache      what a function has learned, and when compiling pays
statistics batch norm's updates on a GPU, which wait too
eligible   which ops can wait

A stretch only ever applies the same ops to the same operands as the eager call would have, so waiting adds no
rules of its own about gradients or memory.
"""
