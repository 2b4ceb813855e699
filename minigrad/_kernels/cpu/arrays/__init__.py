"""Plain array ops on our threads and into recycled memory, with NumPy's own bits, layout and warnings.

One small interpreter walks the arrays tile by tile, and calls a list of loops on each tile. Arithmetic uses
NumPy's loops, so no formula waits for a compiler, and its intermediate values never leave the cache.

program       cutting arrays into tiles, and the table of calls
interpreter   the kernel that runs that table
numpy_loops   NumPy's inner loops and its floating-point errors
loops         the few loops of our own: copies, casts, `where`, reductions and indexing
functions     vector formulas where NumPy's loop is not one, which differ from it in the last bits
elementwise   planning a list of elementwise steps
formulas      any elementwise function of arrays
moves         copies, `concatenate` and zeros
reductions    sums, maxima, minima and running totals
indexing      gathers and scatter-adds
rows          slow functions of NumPy's, on bands of rows
"""
