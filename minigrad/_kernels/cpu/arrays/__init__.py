"""Plain array ops on our threads and into recycled memory, with NumPy's own bits, layout and warnings.

One small interpreter walks the arrays tile by tile, and calls a list of loops on each tile. Arithmetic uses
NumPy's loops, so no formula waits for a compiler, and its intermediate values never leave the cache.

program       the interpreter, and the cutting of arrays into tiles
numpy_loops   NumPy's inner loops and its floating-point errors
loops         the few loops of our own: copies, casts, `where`, reductions and indexing
formulas      any elementwise function of arrays
moves         copies, `concatenate` and zeros
reductions    sums, maxima and minima
indexing      gathers and scatter-adds
"""
