"""The back end for large arrays: many steps as one kernel.

symbols, formulas      an elementwise step as a formula, from its op's own code
indices, moves         slices, rolls and joins as changes of index
reductions             the sums and extrema that a kernel does as it goes
stages, lowering       which values are stored, and their formulas
schedule, groups       which of those share a kernel, and when it runs
fused_op, kernel       a kernel as an op, with its steps as its reference
epilogues              a kernel inside the matrix product before it
cpu, tiles, nests      a kernel's machine code
chains, loops, cuda    the GPU's kernels, for elementwise steps and their sums
"""
